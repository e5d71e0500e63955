"""Synthetic users: stock Piper voices other than the assistant's, with synthesis noise disabled."""

import functools
import hashlib
import json
import os
import wave

import numpy as np
import soxr

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, SpeechError
from roomside.audio.tts.voices import get_model_file
from tests.support import tools

VOICES = {
    "john": "en_US-john-medium",
    "kristin": "en_US-kristin-medium",
    "norman": "en_US-norman-medium",
    "bryce": "en_US-bryce-medium",
    "assistant": "en_US-ljspeech-medium",
}


def synthesize_speech(text, voice="john", speed=1.0):
    """`text` as int16 samples at 16 kHz, peaking at half of full scale. Deterministic."""
    key = hashlib.sha256(repr((text, voice, speed)).encode()).hexdigest()[:24]
    path = tools.CACHE_DIRECTORY / "speech-v1" / f"{key}.npy"
    if not path.exists():
        from piper_tts import SynthesisConfig

        piper = _load_voice(VOICES.get(voice, voice))
        config = SynthesisConfig(noise_scale=0, noise_w_scale=0, length_scale=1 / speed)
        samples = np.concatenate([chunk.audio_float_array for chunk in piper.synthesize(text, config)])
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(f".{os.getpid()}.npy")
        np.save(
            temporary_path,
            (soxr.resample(samples, piper.config.sample_rate, INPUT_SAMPLE_RATE) * 16384).astype(np.int16),
        )
        temporary_path.replace(path)
    return np.load(path)


def create_silence(seconds):
    return np.zeros(round(seconds * INPUT_SAMPLE_RATE), np.int16)


def write_wav(path, pcm, rate=INPUT_SAMPLE_RATE):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    return path


@functools.lru_cache(maxsize=2)
def _load_voice(name):
    import onnxruntime
    from piper_tts import PiperConfig, PiperVoice

    try:
        model = get_model_file(name)
    except SpeechError as error:
        tools.skip_or_fail(str(error))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    config = PiperConfig.from_dict(json.loads(model.with_suffix(".onnx.json").read_text()))
    return PiperVoice(onnxruntime.InferenceSession(model, options), config)
