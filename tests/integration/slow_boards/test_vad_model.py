from importlib.resources import files

import numpy as np

from roomside.audio.input.vad import MODEL_PATH
from roomside.audio.stt.runtime import create_onnx_session
from tests.support.speech import synthesize_speech


def test_extracted_model_matches_pipecats():
    extracted = create_onnx_session(MODEL_PATH, 1)
    original = create_onnx_session(str(files("pipecat") / "audio/vad/data/silero_vad.onnx"), 1)
    samples = np.pad(synthesize_speech("What is the weather like today?") / np.float32(32768), 8000)
    state = expected_state = np.zeros((2, 1, 128), np.float32)
    probabilities = []
    for window in np.lib.stride_tricks.sliding_window_view(samples, 576)[::512, None]:
        actual, state = extracted.run(None, {"input": window, "state": state})
        expected, expected_state = original.run(
            None, {"input": window, "state": expected_state, "sr": np.array(16000)}
        )
        np.testing.assert_allclose(actual, expected, atol=1e-4, err_msg="run scripts/extract_vad_model.py")
        probabilities.append(actual.item())
    assert min(probabilities) < 0.1 and max(probabilities) > 0.9
