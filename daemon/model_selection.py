"""Selects the Whisper size that fits this machine, when `stt.model` names none."""

import logging
import math
import os
from dataclasses import dataclass

from roomside.audio import model_cache
from roomside.audio.cpu_limits import get_available_cores
from roomside.audio.interfaces import SpeechError
from roomside.audio.stt.whisper.model_files import FORMAT_VERSIONS, install_onnx_model
from roomside.daemon import cpu_speed
from roomside.daemon.config.schema import Config

log = logging.getLogger(__name__)

DEFAULT_MODEL, LIGHT_MODEL = "base", "tiny"
MAX_DEFAULT_MODEL_SECONDS = 2.0
"""`tiny` halves the time but makes far more word errors, so it is selected only above this."""
MAX_SMALL_MODEL_SECONDS = 0.5
MIN_SMALL_MODEL_MEMORY_BYTES = 3 * 2**30
"""Converting `small` needs 1.6 GB."""
_SMALL_TO_BASE_COST_RATIO = 3.7
_EXTRA_CORE_EFFICIENCY = 0.5
_MAX_USED_CORES = 4


@dataclass(frozen=True)
class ModelSelection:
    sentence_cpu_seconds: float
    available_cores: float
    memory_bytes: int
    is_light_model_installed: bool

    @property
    def sentence_seconds(self) -> float:
        """The estimated time in which DEFAULT_MODEL transcribes a sentence."""
        cores = min(self.available_cores, _MAX_USED_CORES)
        return self.sentence_cpu_seconds / min(cores, 1 + (cores - 1) * _EXTRA_CORE_EFFICIENCY)

    @property
    def is_slow(self) -> bool:
        return self.sentence_seconds > MAX_DEFAULT_MODEL_SECONDS

    @property
    def model(self) -> str:
        return LIGHT_MODEL if self.is_slow and self.is_light_model_installed else DEFAULT_MODEL

    @property
    def reason(self) -> str:
        return (
            f"{DEFAULT_MODEL} needs about {self.sentence_seconds:.2f} s for a sentence on "
            f"{self.available_cores:.3g} CPU core(s), and the limit is {MAX_DEFAULT_MODEL_SECONDS:g} s"
        )

    @property
    def suggestion(self) -> str:
        """What the user can do to get a better fit. Empty if there is nothing."""
        if self.is_slow and not self.is_light_model_installed:
            return f"Run `roomside models pull` to install {LIGHT_MODEL}, which is twice as fast."
        small_seconds = self.sentence_seconds * _SMALL_TO_BASE_COST_RATIO
        if small_seconds <= MAX_SMALL_MODEL_SECONDS and self.memory_bytes >= MIN_SMALL_MODEL_MEMORY_BYTES:
            return (
                f'This host can afford stt.model = "small" (small.en in English): fewer word errors, about '
                f"{small_seconds:.2f} s for a sentence, and 260 MB more memory. Run `roomside models pull` "
                "after setting it."
            )
        return ""


def is_model_selected_by_speed(config: Config) -> bool:
    return config.stt.provider == "whisper" and config.stt.model is None


def install_light_model(config: Config) -> None:
    """A failure is only logged, because the daemon also runs without this model."""
    try:
        install_onnx_model(LIGHT_MODEL, config.language)
    except SpeechError as error:
        log.warning("The model for slow boards is not installed: %s", error)


def select_model(config: Config) -> ModelSelection:
    """Blocks, and raises SpeechError.

    A cached speed is trusted only if it is fast enough. Otherwise the CPU is measured again and the faster
    result is kept, so one start on an overheated board does not select the light model for good.
    """
    language = config.language
    light_name = f"openai/whisper-{LIGHT_MODEL}{'.en' if language == 'en' else ''}-onnx-extras"

    def create_selection(cpu_seconds: float) -> ModelSelection:
        return ModelSelection(
            cpu_seconds,
            get_available_cores(),
            os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
            model_cache.get_derived_directory(light_name, FORMAT_VERSIONS["onnx"]).is_dir(),
        )

    cached = create_selection(cpu_speed.read_cached_cpu_seconds(config.state_dir) or math.inf)
    if not cached.is_slow:
        return cached
    cpu_seconds = cpu_speed.measure_sentence_cpu_seconds(language)
    if cpu_seconds >= cached.sentence_cpu_seconds:
        return cached
    cpu_speed.write_cached_cpu_seconds(config.state_dir, cpu_seconds)
    return create_selection(cpu_seconds)
