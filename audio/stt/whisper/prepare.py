"""The one-time preparation of a downloaded Whisper model: `python -m ...prepare STEP SOURCE TARGET`."""

import shutil
import sys
from pathlib import Path

import numpy as np

from roomside.audio.stt.whisper.model import encode_silence
from roomside.audio.stt.whisper.model_files import SILENCE_FILE, VOCABULARY_FILE
from roomside.audio.stt.whisper.runtime import WhisperRuntime
from roomside.audio.stt.whisper.tokenizer import read_vocabulary


def main(step: str, source: Path, target: Path) -> None:
    """`step` is "onnx" or "ctranslate2" for a checkpoint, and "extras" for a model in ONNX format."""
    if step == "extras":
        np.save(target / SILENCE_FILE, encode_silence(WhisperRuntime(source, threads=1)))
        (target / VOCABULARY_FILE).write_text("\n".join(read_vocabulary(source)), "utf-8")
        return
    if step == "onnx":
        from roomside.audio.stt.whisper.to_onnx import convert_checkpoint
    else:
        from roomside.audio.stt.whisper.to_ctranslate2 import convert_checkpoint
    convert_checkpoint(source, target)
    shutil.copyfile(source / "tokenizer.json", target / "tokenizer.json")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
