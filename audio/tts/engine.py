"""Runs one Piper voice in chunks, so that the first audio is ready long before the whole sentence."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import soxr
from numpy.typing import NDArray
from piper_tts import PhonemeType, PiperConfig, PiperVoice

from roomside.audio.cpu_limits import get_inference_thread_count
from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE, Pcm, SpeechError
from roomside.audio.tts.character_input import adapt_text_to_alphabet
from roomside.audio.tts.voices import prepare_voice

type FloatArray = NDArray[np.float32]

# A frame is about 12 ms. Each chunk is computed while the previous one plays, so sizes grow gradually.
_FIRST_CHUNK_FRAMES, _CHUNK_GROWTH_FACTOR, _MAX_CHUNK_FRAMES = 16, 1.5, 64
# The context that each stage needs on both sides of a chunk to avoid boundary artifacts.
_FLOW_CONTEXT_FRAMES, _DECODER_CONTEXT_FRAMES = 20, 12
_MAX_PHONEME_COUNT = 400  # the encoder's memory is quadratic in this
_TARGET_RMS_AMPLITUDE = 0.12
_LIMITER_KNEE_AMPLITUDE = 0.8


class StreamingPiperVoice:
    """Loads and warms up `voice`: a name or a file, with `#speaker` if it has several. Blocks."""

    def __init__(self, voice: str, speed: float = 1.0) -> None:
        directory = prepare_voice(voice)
        try:
            config = PiperConfig.from_dict(json.loads((directory / "config.json").read_bytes()))
        except (ValueError, KeyError) as error:
            raise SpeechError(f"the .json file of the voice {voice} is not Piper's: {error!r}") from error
        self._encoder, self._flow, self._decoder = (
            _OnnxSubgraph(directory / f"{name}.onnx") for name in ("encoder", "flow", "decoder")
        )
        self._piper = PiperVoice(self._encoder.session, config)
        self._speaker_inputs = _get_speaker_inputs(voice, config)
        self._scales = np.array([config.noise_scale, config.length_scale / speed, config.noise_w_scale], "f")
        # Stock Piper normalizes each sentence by its peak, which a stream cannot know: use a fixed gain.
        calibration_audio = np.concatenate(list(self.generate_waveform("1 2 3 4", is_deterministic=True)))
        self._gain = _TARGET_RMS_AMPLITUDE / max(float(np.sqrt(np.mean(calibration_audio**2))), 0.01)

    def synthesize_chunks(self, text: str) -> Iterator[Pcm]:
        """Yield audio at OUTPUT_SAMPLE_RATE. Each iteration does a bounded amount of work."""
        resampler = soxr.ResampleStream(self._piper.config.sample_rate, OUTPUT_SAMPLE_RATE, 1)
        for chunk in self.generate_waveform(text):
            yield _apply_soft_limiter(resampler.resample_chunk(chunk * self._gain))
        yield _apply_soft_limiter(resampler.resample_chunk(np.zeros(0, np.float32), last=True))

    def generate_waveform(self, text: str, is_deterministic: bool = False) -> Iterator[FloatArray]:
        """Yield the model's output at its own sample rate. `is_deterministic` sets the noise scales to 0."""
        scales = self._scales * np.array([0, 1, 0], "f") if is_deterministic else self._scales
        config = self._piper.config
        if config.phoneme_type == PhonemeType.TEXT:
            text = adapt_text_to_alphabet(text, config.phoneme_id_map.keys(), config.espeak_voice)
        for sentence in self._piper.phonemize(text.replace("[", " ")):  # [[ would start raw phonemes
            for start in range(0, len(sentence), _MAX_PHONEME_COUNT):
                ids = self._piper.phonemes_to_ids(sentence[start : start + _MAX_PHONEME_COUNT])
                yield from self._decode_chunks(
                    *self._encoder(np.array([ids]), np.array([len(ids)]), scales, *self._speaker_inputs)
                )

    def _decode_chunks(
        self, prior: FloatArray, mask: FloatArray, *speaker: FloatArray
    ) -> Iterator[FloatArray]:
        frame_count = prior.shape[2]
        latent = np.empty_like(prior)
        start, latent_end, chunk_size = 0, 0, _FIRST_CHUNK_FRAMES
        while start < frame_count:
            end = start + chunk_size
            if end + _DECODER_CONTEXT_FRAMES >= frame_count:
                end = frame_count
            required_end = min(frame_count, end + _DECODER_CONTEXT_FRAMES)
            if latent_end < required_end:
                if chunk_size == _MAX_CHUNK_FRAMES:  # a run of the flow has a large fixed cost
                    required_end += 2 * _MAX_CHUNK_FRAMES
                left, right = max(0, latent_end - _FLOW_CONTEXT_FRAMES), required_end + _FLOW_CONTEXT_FRAMES
                required_end = frame_count if right >= frame_count else required_end
                (flow_output,) = self._flow(prior[..., left:right], mask[..., left:right], *speaker)
                latent[..., latent_end:required_end] = flow_output[
                    ..., latent_end - left : required_end - left
                ]
                latent_end = required_end
            left = max(0, start - _DECODER_CONTEXT_FRAMES)
            window = latent[..., left : end + _DECODER_CONTEXT_FRAMES]
            (samples,) = self._decoder(window, *speaker)
            yield samples.reshape(window.shape[2], -1)[start - left : end - left].ravel()
            start, chunk_size = end, min(int(chunk_size * _CHUNK_GROWTH_FACTOR), _MAX_CHUNK_FRAMES)


class _OnnxSubgraph:
    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        # split_graph has already optimized the graph.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
        options.enable_mem_pattern = False
        options.intra_op_num_threads = get_inference_thread_count()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's exceptions have no common base class
            raise SpeechError(
                f"the voice in {path.parent} is corrupt; delete that directory: {error}"
            ) from error
        self._input_names = [value.name for value in self.session.get_inputs()]

    def __call__(self, *inputs: NDArray[np.generic]) -> list[FloatArray]:
        return list(self.session.run(None, dict(zip(self._input_names, inputs, strict=True))))


def _get_speaker_inputs(voice: str, config: PiperConfig) -> list[NDArray[np.int64]]:
    speaker_name = voice.partition("#")[2]
    if speaker_name and speaker_name not in config.speaker_id_map:
        known_names = ", ".join(list(config.speaker_id_map)[:20]) or "it has only one"
        raise SpeechError(f"the voice {voice} has no such speaker ({known_names})")
    speaker_id = config.speaker_id_map.get(speaker_name, config.default_speaker_id)
    return [np.array([speaker_id])] if config.num_speakers > 1 else []


def _apply_soft_limiter(samples: FloatArray) -> Pcm:
    """Convert to 16 bits, compressing peaks above the knee instead of clipping them."""
    linear_part = np.clip(samples, -_LIMITER_KNEE_AMPLITUDE, _LIMITER_KNEE_AMPLITUDE)
    headroom = 1 - _LIMITER_KNEE_AMPLITUDE
    return np.asarray(
        (linear_part + headroom * np.tanh((samples - linear_part) / headroom)) * 32767, np.int16
    )
