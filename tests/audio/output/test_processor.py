"""The contract of the speech actions and playback events, with a ToneSynthesizer."""

import asyncio

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roomside.audio.enums import Earcon
from roomside.audio.frames import (
    CancelSpeechFrame,
    EarconFrame,
    PauseSpeechFrame,
    PlaybackFinishedFrame,
    PlaybackStartedFrame,
    PlaySpeechFrame,
    SynthesizeSpeechFrame,
)
from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE
from roomside.audio.output.earcons import generate_earcon
from roomside.audio.output.speech_handle import SpeechHandle, SpeechOutcome
from tests.support.speech_output import BLOCK_SAMPLES, drain_event_loop, open_speech_output, wait_until
from tests.support.tone_synthesizer import WORD_PCM, ToneSynthesizer

TEN_WORDS = "one two six ten red hat cat dog sun end."
STARTED_THEN_FINISHED = [PlaybackStartedFrame, PlaybackFinishedFrame]


@pytest.fixture
def synthesizer():
    return ToneSynthesizer()


@pytest.fixture
async def harness(synthesizer):
    async with open_speech_output(synthesizer) as harness:
        yield harness
    assert synthesizer.open_generator_count == 0


def measure_audible_seconds(pcm):
    blocks = pcm[: len(pcm) // BLOCK_SAMPLES * BLOCK_SAMPLES].reshape(-1, BLOCK_SAMPLES)
    return (np.abs(blocks).max(axis=1) > 1000).sum() / 50


def create_streaming_speech(text):
    speech = SpeechHandle()
    speech.push_text(text)
    return speech


async def test_synthesized_speech_is_silent_until_played(harness, synthesizer):
    speech = SpeechHandle("Hello **there**.", voice="john")
    await harness.send(SynthesizeSpeechFrame(speech))
    assert not (await harness.render_seconds(0.2)).any()
    assert synthesizer.requests == [("Hello there.", "john")]
    assert not harness.events

    await harness.send(PlaySpeechFrame(speech))
    assert np.abs(harness.output.render(BLOCK_SAMPLES)).max() > 9000, "leading silence is trimmed"
    assert harness.output.is_speech_playing
    await harness.render_until_finished(speech)
    assert harness.get_event_types(speech) == STARTED_THEN_FINISHED
    assert (speech.played_text, speech.outcome) == ("Hello there.", SpeechOutcome.COMPLETED)
    assert not harness.output.is_speech_playing
    assert harness.clear_count == 0


async def test_pause_and_cancel_do_not_start_synthesis(harness, synthesizer):
    speech = SpeechHandle("Stale words.")
    await harness.send(PauseSpeechFrame(speech))
    await drain_event_loop()
    await harness.send(CancelSpeechFrame(speech), PlaySpeechFrame(speech), CancelSpeechFrame(speech))
    assert not (await harness.render_seconds(0.2)).any()
    assert harness.get_event_types(speech) == [PlaybackFinishedFrame]
    assert (speech.played_text, speech.outcome) == ("", SpeechOutcome.CANCELLED)
    assert synthesizer.requests == []


async def test_cancel_fades_out_at_once_and_reports_played_text(harness):
    speech = SpeechHandle(TEN_WORDS)
    await harness.send(PlaySpeechFrame(speech))
    before = await harness.render_seconds(0.82)
    await harness.send(CancelSpeechFrame(speech))
    assert not harness.output.is_speech_playing
    after = await harness.render_seconds(0.2)
    assert not after[OUTPUT_SAMPLE_RATE // 100 :].any()
    assert np.abs(np.diff(np.concatenate([before, after]))).max() <= 1.1 * np.abs(np.diff(WORD_PCM)).max()
    assert (speech.played_text, speech.outcome) == ("one two six ten", SpeechOutcome.CANCELLED)
    assert harness.clear_count == 1


async def test_played_text_excludes_audio_that_the_transport_discarded(harness):
    speech = SpeechHandle(TEN_WORDS)
    await harness.send(PlaySpeechFrame(speech))
    await harness.render_seconds(1.42)
    harness.unplayed_sample_count = OUTPUT_SAMPLE_RATE
    await harness.send(CancelSpeechFrame(speech))
    assert speech.played_text == "one two"


@pytest.mark.parametrize("unplayed_seconds", [0, 1])
async def test_paused_speech_resumes_before_the_last_played_sample(harness, unplayed_seconds):
    speech = SpeechHandle(f"{TEN_WORDS[:-1]} {TEN_WORDS}")
    await harness.send(PlaySpeechFrame(speech))
    await harness.render_seconds(2.2)
    harness.unplayed_sample_count = unplayed_seconds * OUTPUT_SAMPLE_RATE
    await harness.send(PauseSpeechFrame(speech))
    assert measure_audible_seconds((await harness.render_seconds(1))[BLOCK_SAMPLES:]) == 0
    resumed_seconds = measure_audible_seconds(await harness.play_speech(speech))
    assert 0.28 <= resumed_seconds - (1.8 + unplayed_seconds) <= 0.82
    assert harness.get_event_types(speech) == STARTED_THEN_FINISHED
    assert speech.played_text == speech.text


async def test_repeatedly_paused_speech_completes(harness):
    speech = SpeechHandle(TEN_WORDS)
    for _ in range(40):
        await harness.send(PlaySpeechFrame(speech))
        await harness.render_seconds(0.2)
        await harness.send(PauseSpeechFrame(speech))
    assert speech.outcome is SpeechOutcome.COMPLETED


async def test_speech_without_speakable_text_completes_at_once(harness):
    speech = SpeechHandle("🎉 ***")
    await harness.send(SynthesizeSpeechFrame(speech))
    await wait_until(lambda: harness.events)
    assert (speech.played_text, speech.outcome) == ("", SpeechOutcome.COMPLETED)


async def test_speeches_play_in_order_without_overlap(harness):
    first, second = SpeechHandle("Hi there."), SpeechHandle("Hi there.")
    await harness.send(PlaySpeechFrame(first), PlaySpeechFrame(second))
    pcm = await harness.render_seconds(1)
    assert np.abs(pcm).max() <= 10_000
    assert measure_audible_seconds(pcm) == pytest.approx(0.8, abs=0.05)
    assert [event.speech for event in harness.events] == [first, first, second, second]


async def test_failure_during_playback_plays_buffered_audio_and_spares_the_next_speech(harness):
    first, second = SpeechHandle("So far. broken"), SpeechHandle("Fine.")
    await harness.play_speech(first)
    await harness.play_speech(second)
    assert (first.played_text, first.outcome) == ("So far.", SpeechOutcome.FAILED)
    assert (second.played_text, second.outcome) == ("Fine.", SpeechOutcome.COMPLETED)


async def test_failure_before_playback_finishes_the_speech_at_once(harness):
    speech = create_streaming_speech("So far. broken words. ")
    await harness.send(SynthesizeSpeechFrame(speech))
    await wait_until(lambda: harness.events)
    assert harness.get_event_types(speech) == [PlaybackFinishedFrame]
    assert (speech.played_text, speech.outcome) == ("", SpeechOutcome.FAILED)


@pytest.mark.parametrize("later_text", ["Then more words. And more. ", "Then blocked. ", "Then", ""])
async def test_truncation_stops_at_the_end_of_the_playing_clause(harness, later_text):
    speech = create_streaming_speech(f"Let me check that. {later_text}")
    await harness.send(PlaySpeechFrame(speech))
    before = await harness.render_seconds(0.3)
    speech.truncate_at_clause_end()
    after = await harness.render_seconds(1.5)
    assert measure_audible_seconds(np.concatenate([before, after])) == pytest.approx(0.8, abs=0.03)
    assert (speech.played_text, speech.outcome) == ("Let me check that.", SpeechOutcome.COMPLETED)
    assert harness.clear_count == 0


async def test_truncation_lets_synthesis_of_the_playing_clause_finish(harness, synthesizer):
    synthesizer.seconds_per_word = 0.001
    speech = SpeechHandle(f"{TEN_WORDS} Second sentence.")
    await harness.send(PlaySpeechFrame(speech))
    await wait_until(lambda: harness.output.render(BLOCK_SAMPLES).any())
    speech.truncate_at_clause_end()
    await harness.render_until_finished(speech)
    assert speech.played_text == TEN_WORDS


@pytest.mark.parametrize("action", [SynthesizeSpeechFrame, PlaySpeechFrame])
async def test_truncation_before_the_first_sample_completes_at_once(harness, action):
    speech = create_streaming_speech("Let me check that. ")
    await harness.send(action(speech))
    await drain_event_loop()
    speech.truncate_at_clause_end()
    assert (speech.played_text, speech.outcome) == ("", SpeechOutcome.COMPLETED)
    assert not (await harness.render_seconds(0.1)).any()


async def test_synthesis_stays_a_bounded_distance_ahead_of_playback(harness, synthesizer):
    await harness.send(PlaySpeechFrame(create_streaming_speech("word " * 100_000)))
    assert measure_audible_seconds(await harness.render_seconds(20)) > 19.5
    assert sum(len(text.split()) for text, _ in synthesizer.requests) / 5 < 20 + 4 + 10


async def test_speculative_clause_is_synthesized_before_the_text_ends(harness, synthesizer):
    speech = create_streaming_speech("It is noon.")
    await harness.send(PlaySpeechFrame(speech))
    assert not (await harness.render_seconds(0.1)).any()
    assert synthesizer.requests == [("It is noon.", None)]
    speech.end_text()
    pcm = await harness.render_until_finished(speech)
    assert measure_audible_seconds(pcm) == pytest.approx(0.6, abs=0.03)
    assert len(synthesizer.requests) == 1


async def test_speculative_clause_is_discarded_when_text_changes(harness):
    speech = create_streaming_speech("Only $4.")
    await harness.send(PlaySpeechFrame(speech))
    await harness.render_seconds(0.1)
    speech.push_text("50.")
    speech.end_text()
    await harness.render_until_finished(speech)
    assert speech.played_text == "Only 4 dollars and 50 cents."


async def test_room_volume_scales_speech_and_earcons(harness):
    harness.output.volume = 0.5
    assert np.abs(await harness.play_speech("Hello.")).max() == pytest.approx(2500, abs=5)
    harness.output.volume = 0
    await harness.send(EarconFrame(Earcon.ALARM))
    assert not (await harness.render_seconds(0.2)).any()


async def test_speech_and_earcon_volumes_override_only_their_own_audio(harness):
    harness.output.volume = 0
    pcm = await harness.play_speech(SpeechHandle("Hello.", volume=0.5))
    assert np.abs(pcm).max() == pytest.approx(2500, abs=5)
    await harness.send(PlaySpeechFrame(SpeechHandle(TEN_WORDS)), EarconFrame(Earcon.ALARM, volume=1))
    assert np.array_equal(await harness.render_seconds(1), generate_earcon(Earcon.ALARM))


@pytest.mark.parametrize("earcon", Earcon)
async def test_earcon_plays_once_without_clicks_and_is_not_speech(harness, earcon):
    expected = generate_earcon(earcon)
    await harness.send(EarconFrame(earcon))
    first_block = harness.output.render(BLOCK_SAMPLES)
    assert not harness.output.is_speech_playing
    played = np.concatenate([first_block, harness.output.render(2 * OUTPUT_SAMPLE_RATE)])
    assert np.array_equal(played[: len(expected)], expected)
    assert not played[len(expected) :].any()
    assert max(abs(expected[0]), abs(expected[-1])) < 30 < 2000 < expected.max()


def test_ready_earcon_has_energy_in_every_speech_band():
    pcm = generate_earcon(Earcon.READY)
    power = np.abs(np.fft.rfft(pcm)) ** 2
    bands, _ = np.histogram(
        np.fft.rfftfreq(len(pcm), 1 / OUTPUT_SAMPLE_RATE), range(100, 7600, 200), weights=power
    )
    assert bands.min() > bands.max() / 1000


OPERATIONS = st.sampled_from(
    [
        *("Hi. ", "so ", "Ok.", "🎉", "broken. ", 0.02, 0.3),
        *(SynthesizeSpeechFrame, PlaySpeechFrame, PlaySpeechFrame, PauseSpeechFrame, CancelSpeechFrame),
        *(SpeechHandle.end_text, SpeechHandle.truncate_at_clause_end),
    ]
)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 2), OPERATIONS), min_size=8, max_size=30))
def test_each_speech_finishes_exactly_once_under_any_operation_order(steps):
    async def run():
        synthesizer, speeches = ToneSynthesizer(), [SpeechHandle() for _ in range(3)]
        async with open_speech_output(synthesizer) as harness:
            for index, operation in steps:
                match operation:
                    case str():
                        speeches[index].push_text(operation)
                    case float():
                        await harness.render_seconds(operation)
                    case type():
                        await harness.send(operation(speeches[index]))
                    case _:
                        operation(speeches[index])
            await harness.send(*map(CancelSpeechFrame, speeches))
            await wait_until(lambda: all(map(harness.is_finished, speeches)))
            assert not (await harness.render_seconds(0.1))[BLOCK_SAMPLES:].any()
            for speech in speeches:
                assert harness.get_event_types(speech) in ([PlaybackFinishedFrame], STARTED_THEN_FINISHED)
            assert synthesizer.open_generator_count == 0

    asyncio.run(run())


async def test_paced_text_starts_after_a_few_words_and_plays_without_a_gap(harness):
    words = [
        "The",
        "weather",
        "in",
        "Lisbon",
        "will",
        "stay",
        "warm",
        "and",
        "dry",
        "for",
        "the",
        "rest",
        "of",
        "the",
        "week",
        "with",
        "a",
        "light",
        "breeze",
        "coming",
        "in",
        "from",
        "the",
        "ocean",
        "during",
        "the",
        "afternoon",
        "and",
        "a",
        "small",
        "chance",
        "of",
        "fog",
        "near",
        "the",
        "river",
        "before",
        "the",
        "sun",
        "comes",
        "up.",
    ]
    speech, blocks, words_before_audio = SpeechHandle(), [], None
    await harness.send(PlaySpeechFrame(speech))
    for word_count, word in enumerate(words, 1):
        speech.push_text(f"{word} ")
        blocks.append(await harness.render_seconds(1 / 25))
        if blocks[-1].any():
            words_before_audio = words_before_audio or word_count
        if words_before_audio:
            assert harness.output.is_speech_playing, f"underrun at word {word_count}"
    speech.end_text()
    await harness.render_until_finished(speech)
    assert words_before_audio == 5
    assert speech.played_text.replace(",", "").split() == words


async def test_verbatim_speech_is_not_normalized_and_other_speech_uses_pronunciations(synthesizer):
    async with open_speech_output(synthesizer, pronunciations={"Siobhan": "shiv awn"}) as harness:
        await harness.play_speech(SpeechHandle("Siobhan 5 km 12-34?", is_verbatim=True))
        await harness.play_speech("Siobhan 5 km 12-34?")
    assert [text for text, _ in synthesizer.requests] == [
        "Siobhan 5 km 12-34?",
        "shiv awn 5 kilometers 12 to 34?",
    ]


async def test_long_markup_is_processed_in_slices_that_yield_to_the_event_loop(harness, synthesizer):
    speech, iteration_count = SpeechHandle("*_ " * 66_000 + "Done."), 0
    await harness.send(SynthesizeSpeechFrame(speech))
    while not synthesizer.requests:
        iteration_count += 1
        await asyncio.sleep(0)
    assert iteration_count > 100
