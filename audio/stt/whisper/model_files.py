"""Locates, downloads and converts Whisper models."""

import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from roomside.audio import model_cache
from roomside.audio.interfaces import SpeechError

FORMAT_VERSIONS = {"onnx": 3, "ctranslate2": 2}
SILENCE_FILE, VOCABULARY_FILE = "silence.npy", "tokens.txt"
_MODEL_SIZES = ("tiny", "base", "small", "medium")
_CHECKPOINT_FILES = ("config.json", "generation_config.json", "tokenizer.json", "model.safetensors")
_CTRANSLATE2_FILES = ("config.json", "tokenizer.json", "model.bin")


@dataclass(frozen=True)
class OnnxModelFiles:
    model_directory: Path
    extras_directory: Path
    """Contains VOCABULARY_FILE and SILENCE_FILE, the encoding of the silent end of a full window."""


def is_openai_checkpoint(name: str | None) -> bool:
    return _resolve_model_name(name, "en").startswith("openai/")


def install_onnx_model(name: str | None, language: str) -> OnnxModelFiles:
    """Convert one of OpenAI's checkpoints to ONNX, unless the result is cached."""
    name = _resolve_model_name(name, language)
    directory = _convert_checkpoint(name, "onnx")
    write_extras = partial(_run_preparation_step, "extras", directory)
    extras_directory = model_cache.build_derived_model(
        f"{name}-onnx-extras", FORMAT_VERSIONS["onnx"], write_extras
    )
    return OnnxModelFiles(directory, extras_directory)


def install_ctranslate2_model(name: str | None, language: str) -> Path:
    """Return the directory of a CTranslate2 model: a converted checkpoint, a local path or a download."""
    name = _resolve_model_name(name, language)
    if is_openai_checkpoint(name):
        return _convert_checkpoint(name, "ctranslate2")
    if name.startswith(("/", "~", ".")):
        return _validate_ctranslate2_model(name, Path(name).expanduser())
    return model_cache.build_derived_model(
        name, FORMAT_VERSIONS["ctranslate2"], partial(_download_ctranslate2_model, name)
    )


def is_default_model_installed(language: str) -> bool:
    name = _resolve_model_name(None, language)
    return model_cache.get_derived_directory(f"{name}-onnx-extras", FORMAT_VERSIONS["onnx"]).is_dir()


def _resolve_model_name(name: str | None, language: str) -> str:
    name = name or "base"
    if name in _MODEL_SIZES and language == "en":
        name += ".en"
    return f"openai/whisper-{name}" if name.removesuffix(".en") in _MODEL_SIZES else name


def _convert_checkpoint(name: str, model_format: str) -> Path:
    return model_cache.build_derived_model(
        f"{name}-{model_format}",
        FORMAT_VERSIONS[model_format],
        lambda target: _run_preparation_step(
            model_format, model_cache.fetch_files(name, _CHECKPOINT_FILES), target
        ),
    )


def _validate_ctranslate2_model(name: str, directory: Path) -> Path:
    if missing := [file for file in _CTRANSLATE2_FILES if not (directory / file).is_file()]:
        raise SpeechError(f"stt.model: {name} is not a CTranslate2 model: it lacks {', '.join(missing)}")
    return directory


def _download_ctranslate2_model(name: str, target: Path) -> None:
    """`name` is a repository, or faster-whisper's alias for one."""
    from faster_whisper.utils import download_model

    try:
        download_model(name, output_dir=str(target))
    except Exception as error:  # the hub's errors have no common base class
        cause = str(error).strip().partition("\n")[0]
        raise SpeechError(f"stt.model: cannot download {name!r}: {cause}") from error
    _validate_ctranslate2_model(name, target)


def _run_preparation_step(step: str, source: Path, target: Path) -> None:
    """Run in a child process, because each step needs several times the daemon's memory."""
    command = [sys.executable, "-m", f"{__package__}.prepare", step, str(source), str(target)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2] or "the process was killed, probably out of memory"
        raise SpeechError(f"cannot prepare the Whisper model in {source}: {cause}")
