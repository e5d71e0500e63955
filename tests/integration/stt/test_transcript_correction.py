"""Near misses, scored by the real Whisper."""

import pytest

from roomside.audio.input.events import TranscriptionRequested
from roomside.audio.input.near_miss import NearMiss
from roomside.audio.input.transcript_correction import correct_transcript
from roomside.audio.stt import load_transcriber
from roomside.audio.stt.settings import SttSettings
from roomside.daemon.intents.near_misses import LOG_PRIOR
from tests.support.speech import synthesize_speech


@pytest.fixture(scope="module")
def transcriber():
    return load_transcriber(SttSettings(), "en")


async def correct_text(transcriber, spoken, transcript, near_misses, hints=()):
    request = TranscriptionRequested(0, synthesize_speech(spoken), hints)
    return await correct_transcript(
        transcript, request, transcriber, lambda *_: [NearMiss(text, LOG_PRIOR) for text in near_misses]
    )


async def test_near_miss_that_fits_the_audio_best_replaces_the_transcript(transcriber):
    near_misses = ["Remove the timer.", "Resume the timer.", "Pause the timer."]
    assert (
        await correct_text(transcriber, "Resume the timer.", "Assume the timer.", near_misses)
        == near_misses[1]
    )


@pytest.mark.parametrize("text", ["Cancel the dinner.", "Cancel the order.", "Cancel the plumber."])
async def test_similar_request_that_was_heard_correctly_is_kept(transcriber, text):
    assert await correct_text(transcriber, text, text, ["Cancel the timer.", "Cancel the alarm."]) == text


async def test_wake_phrase_is_kept_before_the_correction(transcriber):
    spoken, transcript = "Alexa, resume the timer.", "Alexa, assume the timer."
    text = await correct_text(transcriber, spoken, transcript, ["Resume the timer."], ("Alexa",))
    assert text == "Alexa, Resume the timer."
