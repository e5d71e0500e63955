"""Converts the text of one speech to audio, clause by clause, a bounded distance ahead of playback."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing

import numpy as np

from roomside.audio.inference_priority import is_transcription_active
from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE, Pcm, SpeechError, Synthesizer
from roomside.audio.output.buffering_policy import MAX_BUFFERING_SECONDS, BufferingPolicy
from roomside.audio.output.mixer import AudioMixer
from roomside.audio.output.playout_buffer import (
    DEFAULT_HIGH_WATERMARK_SAMPLES,
    LOW_WATERMARK_SAMPLES,
    SAMPLES_PER_CHARACTER,
    PlayoutBuffer,
)
from roomside.audio.output.speech_handle import SpeechHandle
from roomside.audio.text.clause_tokenizer import ClauseTokenizer, EarlyClause
from roomside.audio.tts.scheduler import buffered_seconds

log = logging.getLogger(__name__)

MAX_CLAUSE_SECONDS = 300

_PREEMPTION_POLL_SECONDS = 0.02
_PREEMPTION_RESERVE_SAMPLES = 2 * OUTPUT_SAMPLE_RATE
_MAX_START_PREEMPTION_SECONDS = 5.0  # so that continuous background speech cannot starve a reply
_AUDIBLE_AMPLITUDE = 200
_PRE_ROLL_SAMPLES = OUTPUT_SAMPLE_RATE // 100  # retained before the first audible sample, for soft onsets
_SENTENCE_PAUSE_SAMPLES, _CLAUSE_PAUSE_SAMPLES = OUTPUT_SAMPLE_RATE // 5, OUTPUT_SAMPLE_RATE // 20


class SynthesisStream:
    """Reads the text of `speech` and fills `buffer`."""

    def __init__(
        self,
        speech: SpeechHandle,
        tokenizer: ClauseTokenizer,
        synthesizer: Synthesizer,
        mixer: AudioMixer,
        policy: BufferingPolicy,
    ) -> None:
        self.buffer = PlayoutBuffer(speech.volume)
        self.has_failed = False
        self._speech = speech
        self._tokenizer = tokenizer
        self._synthesizer = synthesizer
        self._mixer = mixer
        self._policy = policy
        self._required_sample_count = 0
        self._buffering_started_at = 0.0
        self._pause_sample_count = 0
        self._speculation: _ClauseSynthesis | None = None

    async def run(self) -> None:
        """Fill the buffer until the text is exhausted, the speech is truncated or synthesis fails."""
        try:
            while not self._tokenizer.is_exhausted and not self._speech.is_truncated:
                self._speech.changed.clear()
                self._read_text()
                if clause := self._pop_clause():
                    await self._synthesize_clause(clause)
                elif self._tokenizer.has_unread_text and not self._is_buffer_full:
                    await asyncio.sleep(0)  # a long run of markup must not block the event loop
                elif not self._tokenizer.is_exhausted:
                    self.buffer.is_buffering = False  # waiting would add no audio
                    await self._start_speculation()
                    await self._speech.changed.wait()
        except Exception as error:
            self.has_failed = True
            log.error(
                "text to speech failed",
                extra={"cause": str(error)},
                exc_info=not isinstance(error, SpeechError),
            )
        finally:
            if self._speculation:
                await self._speculation.aclose()
        self.buffer.is_complete, self.buffer.is_buffering = True, False

    def _read_text(self) -> None:
        self._tokenizer.push_text(self._speech.read_text())
        if self._speech.is_text_complete:
            self._tokenizer.end_text()

    @property
    def _is_buffer_full(self) -> bool:
        return self.buffer.buffered_sample_count >= self.buffer.high_watermark

    @property
    def _buffering_seconds(self) -> float:
        return asyncio.get_running_loop().time() - self._buffering_started_at

    def _pop_clause(self) -> str | None:
        if self._is_buffer_full:
            return None
        clause = self._tokenizer.pop_clause()
        if not clause and self.buffer.buffered_sample_count < LOW_WATERMARK_SAMPLES:
            return self._tokenizer.pop_early_clause()
        return clause

    async def _start_speculation(self) -> None:
        """Start on a first sentence that looks complete: only the end of the text can confirm that it is."""
        text = None if self.buffer.write_position else self._tokenizer.peek_speculative_clause()
        if text:
            self._speculation = await self._start_clause(text)

    async def _start_clause(self, text: str) -> _ClauseSynthesis:
        """Return the speculative synthesis if it is for `text`, otherwise discard it and start another."""
        if self._speculation:
            if self._speculation.text == text:
                return self._speculation
            await self._speculation.aclose()
        buffered_seconds.set(self.buffer.buffered_sample_count / OUTPUT_SAMPLE_RATE)
        return _ClauseSynthesis(text, self._generate_chunks(text))

    async def _generate_chunks(self, text: str) -> AsyncGenerator[Pcm]:
        """Yield the synthesizer's chunks and measure its speed. Waits while transcription has priority."""
        clock = asyncio.get_running_loop().time
        async with aclosing(self._synthesizer.synthesize(text, self._speech.voice)) as chunks:
            while True:
                while is_transcription_active() and self._can_preempt():
                    await asyncio.sleep(_PREEMPTION_POLL_SECONDS)
                requested_at = clock()
                if (pcm := await anext(chunks, None)) is None:
                    return
                self._policy.record_chunk(clock() - requested_at, len(pcm))
                yield pcm

    def _can_preempt(self) -> bool:
        """Whether synthesis can wait without delaying a first chunk or causing an underrun."""
        if not self._mixer.is_queued(self.buffer):
            return self.buffer.write_position > 0
        if self.buffer.is_buffering:
            return self._buffering_seconds < _MAX_START_PREEMPTION_SECONDS
        return self.buffer.buffered_sample_count > self._required_sample_count + _PREEMPTION_RESERVE_SAMPLES

    def _append_chunk(self, pcm: Pcm, estimated_clause_end: int) -> None:
        """Append `pcm`. An empty buffer then withholds its audio until it has enough to avoid an underrun."""
        self._read_text()
        remaining_sample_count = self._tokenizer.pending_character_count * SAMPLES_PER_CHARACTER + max(
            0, estimated_clause_end - self.buffer.write_position - len(pcm)
        )
        self._required_sample_count = self._policy.get_required_sample_count(remaining_sample_count)
        with self._mixer.lock:
            if not self.buffer.buffered_sample_count:
                self.buffer.is_buffering, self._buffering_started_at = True, asyncio.get_running_loop().time()
            self.buffer.append(pcm)
            self.buffer.is_buffering = (
                self.buffer.is_buffering
                and self.buffer.buffered_sample_count < self._required_sample_count
                and self._buffering_seconds < MAX_BUFFERING_SECONDS
            )
            self.buffer.high_watermark = DEFAULT_HIGH_WATERMARK_SAMPLES + self._required_sample_count

    async def _synthesize_clause(self, text: str) -> None:
        synthesis, self._speculation = await self._start_clause(text), None
        async with aclosing(synthesis):
            first_chunk = await synthesis.first_chunk
            if first_chunk is None or self._speech.is_truncated:
                return
            with self._mixer.lock:
                if self.buffer.buffered_sample_count:  # after an underrun, the pause has already occurred
                    self.buffer.append(np.zeros(self._pause_sample_count, np.int16))
                self.buffer.begin_clause(text.removesuffix(",") if isinstance(text, EarlyClause) else text)
            max_write_position = self.buffer.write_position + MAX_CLAUSE_SECONDS * OUTPUT_SAMPLE_RATE
            estimated_end = self.buffer.write_position + len(text) * SAMPLES_PER_CHARACTER
            self._append_chunk(first_chunk, estimated_end)
            async for pcm in synthesis.chunks:
                if self.buffer.is_complete:  # truncated before this clause
                    return
                self._append_chunk(pcm, estimated_end)
                if self.buffer.write_position > max_write_position:
                    raise SpeechError(f"the synthesizer produced over {MAX_CLAUSE_SECONDS} s for one clause")
        with self._mixer.lock:
            if not self.buffer.is_complete:
                self.buffer.end_clause()
        is_sentence_end = not text.endswith((",", "，"))
        self._pause_sample_count = _SENTENCE_PAUSE_SAMPLES if is_sentence_end else _CLAUSE_PAUSE_SAMPLES


class _ClauseSynthesis:
    """A clause whose first audible chunk is computed in the background. `chunks` yields the remainder."""

    def __init__(self, text: str, chunks: AsyncGenerator[Pcm]) -> None:
        self.text = text
        self.chunks = chunks
        self.first_chunk = asyncio.create_task(self._skip_leading_silence())

    async def _skip_leading_silence(self) -> Pcm | None:
        async for pcm in self.chunks:
            if len(audible := np.flatnonzero((pcm > _AUDIBLE_AMPLITUDE) | (pcm < -_AUDIBLE_AMPLITUDE))):
                return pcm[max(0, audible[0] - _PRE_ROLL_SAMPLES) :]
        return None

    async def aclose(self) -> None:
        self.first_chunk.cancel()
        await asyncio.gather(self.first_chunk, return_exceptions=True)
        await self.chunks.aclose()
