"""Reads a Hugging Face Whisper checkpoint without torch."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from roomside.audio.stt.local import FloatArray


class Checkpoint:
    def __init__(self, directory: Path) -> None:
        self.config = json.loads((directory / "config.json").read_bytes())
        self.generation_config = json.loads((directory / "generation_config.json").read_bytes())
        self._file: Any = safe_open(directory / "model.safetensors", "numpy")

    def __getitem__(self, name: str) -> FloatArray:
        return np.asarray(self._file.get_tensor(f"model.{name}"), np.float32)

    def fuse_projections(self, *names: str) -> tuple[FloatArray, FloatArray]:
        """Concatenate the weights and biases of projections with one input. Key projections have no bias."""
        weights = [self[f"{name}.weight"] for name in names]
        biases = [
            np.zeros(len(weight), np.float32) if name.endswith("k_proj") else self[f"{name}.bias"]
            for name, weight in zip(names, weights, strict=True)
        ]
        return np.concatenate(weights), np.concatenate(biases)
