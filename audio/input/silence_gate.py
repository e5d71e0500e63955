"""Withholds the steady noise of a quiet room from the wake word models, which saves most of the idle CPU."""

import math
from collections import deque

import numpy as np

from roomside.audio.input.blocks import BLOCK_SAMPLES, seconds_to_blocks
from roomside.audio.interfaces import Pcm

MAX_SILENCE_DB = -50.0
"""Louder noise is always passed on, because it could mask the level of a word."""
ACTIVITY_MARGIN_DB = 3.0
PRE_ROLL_BLOCKS = seconds_to_blocks(0.5)
HANGOVER_BLOCKS = seconds_to_blocks(3)
"""Long enough for the models and their noise estimate to settle on the silence."""

_MAX_SILENCE_ENERGY = BLOCK_SAMPLES * 32768**2 * 10 ** (MAX_SILENCE_DB / 10)
_MIN_ENERGY = float(BLOCK_SAMPLES)
_ACTIVITY_RATIO = 10 ** (ACTIVITY_MARGIN_DB / 10)
_FLOOR_RISE_RATIO = 1.005


class SilenceGate:
    """Tracks the energy of the signal and of its first difference, which mains hum does not mask."""

    def __init__(self) -> None:
        self._floor_energies = [math.inf, math.inf]
        self._silent_block_count = 0
        self._withheld_blocks: deque[Pcm] = deque(maxlen=PRE_ROLL_BLOCKS)

    def filter_block(self, block: Pcm) -> list[Pcm]:
        """Return the blocks to process now: none in silence, and at an onset also those just before it."""
        self._silent_block_count = self._silent_block_count + 1 if self._is_silent(block) else 0
        self._withheld_blocks.append(block)
        if self._silent_block_count > HANGOVER_BLOCKS:
            return []
        blocks = list(self._withheld_blocks)
        self._withheld_blocks.clear()
        return blocks

    def _is_silent(self, block: Pcm) -> bool:
        samples = block.astype(np.float32)
        differences = samples[1:] - samples[:-1]
        energies = [float(each @ each) + _MIN_ENERGY for each in (samples, differences)]
        self._floor_energies = [
            min(energy, floor * _FLOOR_RISE_RATIO)
            for energy, floor in zip(energies, self._floor_energies, strict=True)
        ]
        return energies[0] < _MAX_SILENCE_ENERGY and all(
            energy < floor * _ACTIVITY_RATIO
            for energy, floor in zip(energies, self._floor_energies, strict=True)
        )
