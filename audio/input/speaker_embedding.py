"""Speaker embeddings from a WeSpeaker or 3D-Speaker ONNX model."""

from pathlib import Path

import kaldi_native_fbank
import numpy as np
from numpy.typing import NDArray

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, Pcm, SpeechError
from roomside.audio.stt.runtime import create_onnx_session

_MEL_COUNT = 80
_WESPEAKER_INPUT = "feats"


class SpeakerEmbedder:
    """The model maps (1, frames, 80) mean-normalised Kaldi filterbank features to (1, dimensions)."""

    def __init__(self, model_path: Path) -> None:
        self._options = kaldi_native_fbank.FbankOptions()
        self._options.frame_opts.dither = 0
        self._options.mel_opts.num_bins = _MEL_COUNT
        try:
            self._session = create_onnx_session(model_path, threads=1)
            self._input_name = self._session.get_inputs()[0].name
            is_wespeaker = self._input_name == _WESPEAKER_INPUT
            self._options.frame_opts.window_type = "hamming" if is_wespeaker else "povey"
            self.compute_embedding(np.random.default_rng(0).integers(-999, 999, INPUT_SAMPLE_RATE, np.int16))
        except Exception as error:  # onnxruntime's errors have no common base class
            raise SpeechError(
                f"speakers.model: {model_path} is not a WeSpeaker or 3D-Speaker ONNX model: {error}"
            ) from error

    def compute_embedding(self, pcm: Pcm) -> NDArray[np.float32]:
        """Return a unit vector."""
        filterbank = kaldi_native_fbank.OnlineFbank(self._options)
        filterbank.accept_waveform(INPUT_SAMPLE_RATE, pcm.astype(np.float32).tolist())
        filterbank.input_finished()
        features = np.stack([filterbank.get_frame(index) for index in range(filterbank.num_frames_ready)])
        features -= features.mean(axis=0)
        embedding: NDArray[np.float32] = self._session.run(None, {self._input_name: features[None]})[
            0
        ].ravel()
        return embedding / np.linalg.norm(embedding)
