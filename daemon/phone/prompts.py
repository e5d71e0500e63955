"""Speech on a call that has no room yet."""

import asyncio
from contextlib import aclosing

import numpy as np

from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE, Pcm, Synthesizer
from roomside.audio.text.clause_tokenizer import ClauseTokenizer
from roomside.audio.text.pronunciations import PronunciationLexicon
from roomside.daemon.config.schema import Config

PAUSE_SAMPLES = OUTPUT_SAMPLE_RATE * 3 // 10
"""Follows each clause. It outlasts the transport's queue, so a hang-up does not cut off the last word."""
MAX_BUFFERED_SAMPLES = 5 * OUTPUT_SAMPLE_RATE


class PromptPlayer:
    """Audio callbacks that play synthesized text and discard everything that the caller says."""

    def __init__(self, synthesizer: Synthesizer, config: Config) -> None:
        self._synthesizer = synthesizer
        self._config = config
        self._pending: Pcm = np.zeros(0, np.int16)
        self._rendered = asyncio.Event()

    async def speak_text(self, text: str) -> None:
        """Return once `text` has been played."""
        lexicon = PronunciationLexicon(self._config.tts.pronunciations)
        tokenizer = ClauseTokenizer(self._config.language, lexicon)
        tokenizer.push_text(text)
        tokenizer.end_text()
        for clause in tokenizer.pop_all_clauses():
            async with aclosing(self._synthesizer.synthesize(clause)) as stream:
                chunks = [pcm async for pcm in stream]
            self._pending = np.concatenate([self._pending, *chunks, np.zeros(PAUSE_SAMPLES, np.int16)])
            await self._wait_for_playback(MAX_BUFFERED_SAMPLES)
        await self._wait_for_playback(0)

    def render(self, sample_count: int) -> Pcm:
        pcm, self._pending = self._pending[:sample_count], self._pending[sample_count:]
        self._rendered.set()
        return np.pad(pcm, (0, sample_count - len(pcm)))

    def push_render_audio(self, pcm: Pcm) -> None:
        pass

    def push_capture_audio(self, pcm: Pcm) -> None:
        pass

    async def _wait_for_playback(self, remaining_sample_count: int) -> None:
        while len(self._pending) > remaining_sample_count:
            self._rendered.clear()
            await self._rendered.wait()
