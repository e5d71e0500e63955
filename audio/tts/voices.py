"""Piper voices: the default for each language, and the download and conversion of a voice's files."""

import hashlib
import re
import subprocess
import sys
from pathlib import Path

from roomside.audio import model_cache
from roomside.audio.interfaces import SpeechError

VOICE_REPOSITORY = "rhasspy/piper-voices"
_SPLIT_FORMAT_VERSION = 2
_VOICE_NAME = re.compile(
    r"(?P<locale>(?P<family>[a-z]{2,3})_[A-Z]{2})-(?P<name>\w+)-(?P<quality>x_low|low|medium|high)"
)

DEFAULT_VOICES = {
    "ar": "ar_JO-kareem-medium",
    "ca": "ca_ES-upc_ona-medium",
    "cs": "cs_CZ-jirka-medium",
    "da": "da_DK-talesyntese-medium",
    "de": "de_DE-thorsten-medium",
    "el": "el_GR-rapunzelina-low",
    "en": "en_US-ljspeech-medium",
    "es": "es_ES-davefx-medium",
    "fi": "fi_FI-harri-medium",
    "fr": "fr_FR-siwis-medium",
    "hu": "hu_HU-anna-medium",
    "it": "it_IT-paola-medium",
    "nl": "nl_BE-nathalie-medium",
    "no": "no_NO-talesyntese-medium",
    "pl": "pl_PL-gosia-medium",
    "pt": "pt_BR-faber-medium",
    "ro": "ro_RO-mihai-medium",
    "ru": "ru_RU-irina-medium",
    "sk": "sk_SK-lili-medium",
    "sv": "sv_SE-nst-medium",
    "tr": "tr_TR-dfki-medium",
    "uk": "uk_UA-ukrainian_tts-medium",
    "vi": "vi_VN-vais1000-medium",
    "zh": "zh_CN-huayan-medium",
}


def get_default_voice(language: str) -> str:
    try:
        return DEFAULT_VOICES[language]
    except KeyError:
        raise SpeechError(f"there is no default voice for the language {language!r}: set tts.voice") from None


def get_repository_paths(name: str) -> list[str]:
    """Return the paths of the voice's model and config in VOICE_REPOSITORY."""
    if not (parts := _VOICE_NAME.fullmatch(name)):
        raise SpeechError(f"the voice {name!r} is neither a name like en_US-john-medium nor an .onnx file")
    model = "{family}/{locale}/{name}/{quality}/".format_map(parts.groupdict()) + f"{name}.onnx"
    return [model, f"{model}.json"]


def get_model_file(name: str) -> Path:
    """Return the voice's `.onnx` file, downloading it if necessary. Its config is that path plus `.json`."""
    if not name.endswith(".onnx"):
        files = get_repository_paths(name)
        return model_cache.fetch_files(VOICE_REPOSITORY, files) / files[0]
    path = Path(name).expanduser()
    for required_path in (path, Path(f"{path}.json")):
        if not required_path.is_file():
            raise SpeechError(f"the voice file {required_path} does not exist")
    return path


def is_voice_installed(voice: str) -> bool:
    return model_cache.get_derived_directory(
        _get_cache_key(voice.partition("#")[0]), _SPLIT_FORMAT_VERSION
    ).is_dir()


def prepare_voice(voice: str) -> Path:
    """Return the directory of the voice's split graph, downloading and splitting it if necessary."""
    name = voice.partition("#")[0]

    def run_split_graph(output_directory: Path) -> None:
        command = [
            sys.executable,
            "-m",
            "roomside.audio.tts.split_graph",
            str(get_model_file(name)),
            str(output_directory),
        ]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            cause = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
            raise SpeechError(f"cannot use {name} as a Piper voice: {cause}")

    return model_cache.build_derived_model(_get_cache_key(name), _SPLIT_FORMAT_VERSION, run_split_graph)


def _get_cache_key(name: str) -> str:
    if not name.endswith(".onnx"):
        get_repository_paths(name)
        return f"piper-{name}"
    path = get_model_file(name).absolute()
    file_stats = [(file.stat().st_size, file.stat().st_mtime_ns) for file in (path, Path(f"{path}.json"))]
    return f"piper-file-{hashlib.sha256(repr((str(path), file_stats)).encode()).hexdigest()[:16]}"
