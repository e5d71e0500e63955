"""Buffering and pre-emption with a slow synthesizer, in virtual time."""

import asyncio

import pytest

from roomside.audio.frames import PauseSpeechFrame, PlaySpeechFrame
from roomside.audio.inference_priority import prioritize_transcription
from roomside.audio.output.speech_handle import SpeechHandle, SpeechOutcome
from tests.support.speech_output import BLOCK_SAMPLES, open_speech_output
from tests.support.tone_synthesizer import ToneSynthesizer
from tests.support.virtual_time import run_in_virtual_time

WORD_SECONDS, BLOCK_SECONDS = 0.2, 0.02
SENTENCE = " ".join(["go"] * 19) + " on. "
REPLY_30_SECONDS = SENTENCE * 7


async def render_in_real_time(harness, speech, max_seconds=200):
    """Return, for each block until `speech` finishes, whether it was speech."""
    states = []
    while speech.outcome is None and len(states) * BLOCK_SECONDS < max_seconds:
        block = harness.output.render(BLOCK_SAMPLES)
        states.append(harness.output.is_speech_playing or bool(block.any()))
        await asyncio.sleep(BLOCK_SECONDS)
    return states


def has_gap(states):
    return " " in "".join("x" if is_playing else " " for is_playing in states).strip()


@pytest.mark.parametrize(
    ("real_time_factor", "sentence_count", "max_start_seconds"),
    [(0.15, 7, 0.05), (0.6, 7, 0.5), (1.1, 7, 9), (2.1, 3, 18)],
)
@run_in_virtual_time
async def test_reply_has_no_gap_with_slow_synthesis(real_time_factor, sentence_count, max_start_seconds):
    async with open_speech_output(ToneSynthesizer(real_time_factor * WORD_SECONDS)) as harness:
        speech = SpeechHandle(SENTENCE * sentence_count)
        await harness.send(PlaySpeechFrame(speech))
        states = await render_in_real_time(harness, speech)
    assert speech.outcome is SpeechOutcome.COMPLETED
    assert not has_gap(states)
    assert states.index(True) * BLOCK_SECONDS <= max_start_seconds


@run_in_virtual_time
async def test_very_slow_reply_starts_before_the_room_times_out():
    async with open_speech_output(ToneSynthesizer(3 * WORD_SECONDS)) as harness:
        speech = SpeechHandle(REPLY_30_SECONDS)
        await harness.send(PlaySpeechFrame(speech))
        assert any(await render_in_real_time(harness, speech, 25))


@run_in_virtual_time
async def test_transcription_suspends_synthesis_of_a_paused_speech():
    synthesizer = ToneSynthesizer(0.6 * WORD_SECONDS)
    async with open_speech_output(synthesizer) as harness:
        speech = SpeechHandle(REPLY_30_SECONDS)
        await harness.send(PlaySpeechFrame(speech))
        await render_in_real_time(harness, speech, 1)
        await harness.send(PauseSpeechFrame(speech))
        with prioritize_transcription():
            word_count = synthesizer.word_count
            await asyncio.sleep(3)
            assert synthesizer.word_count <= word_count + 1
        await asyncio.sleep(1)
        assert synthesizer.word_count > word_count + 5


@pytest.mark.parametrize(("real_time_factor", "max_start_seconds"), [(0.15, 0.05), (0.6, 6)])
@run_in_virtual_time
async def test_continuous_transcription_neither_starves_nor_interrupts_playback(
    real_time_factor, max_start_seconds
):
    async with open_speech_output(ToneSynthesizer(real_time_factor * WORD_SECONDS)) as harness:
        speech = SpeechHandle(SENTENCE * 3)
        with prioritize_transcription():
            await harness.send(PlaySpeechFrame(speech))
            states = await render_in_real_time(harness, speech)
    assert speech.outcome is SpeechOutcome.COMPLETED
    assert not has_gap(states)
    assert states.index(True) * BLOCK_SECONDS <= max_start_seconds
