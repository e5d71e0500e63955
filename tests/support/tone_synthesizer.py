"""A fake Synthesizer that renders each word as 200 ms of a steady tone."""

import asyncio

import numpy as np

from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE, SpeechError

WORD_PCM = (
    10_000 * np.sin(np.arange(OUTPUT_SAMPLE_RATE // 5) * 2 * np.pi * 215 / OUTPUT_SAMPLE_RATE)
).astype(np.int16)


class ToneSynthesizer:
    """Raises SpeechError at the word "broken", and never returns from the word "blocked"."""

    def __init__(self, seconds_per_word=0.0):
        self.requests = []
        self.open_generator_count = 0
        self.word_count = 0
        self.seconds_per_word = seconds_per_word

    async def synthesize(self, text, voice=None):
        self.requests.append((text, voice))
        self.open_generator_count += 1
        try:
            yield np.zeros(300, np.int16)
            for word in text.split():
                if word.startswith("broken"):
                    raise SpeechError("no voice")
                if word.startswith("blocked"):
                    await asyncio.Event().wait()
                if self.seconds_per_word:
                    await asyncio.sleep(self.seconds_per_word)
                self.word_count += 1
                yield WORD_PCM
        finally:
            self.open_generator_count -= 1

    def get_health_issue(self):
        return None
