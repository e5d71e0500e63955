"""Replaces a misrecognised command or filler with a near miss that fits the audio almost as well."""

from collections.abc import Sequence

from roomside.audio.input.events import TranscriptionRequested
from roomside.audio.input.near_miss import ListNearMisses
from roomside.audio.input.wake_phrase import strip_wake_phrase
from roomside.audio.stt.local import LocalTranscriber

MIN_WORD_LOG_PROBABILITY = -1.5
"""Bounds the transcript's score, or any near miss would replace a transcript that fits the audio badly."""


async def correct_transcript(
    text: str,
    request: TranscriptionRequested,
    transcriber: LocalTranscriber,
    list_near_misses: ListNearMisses,
    room_hints: Sequence[str] = (),
) -> str:
    """Return `text` or one of its near misses. The only hint of `request` is a leading wake phrase."""
    command_text = strip_wake_phrase(text, request.hints[0], was_detected=True) if request.hints else text
    if not command_text or not (near_misses := list_near_misses(command_text, request.over_playback)):
        return text
    candidates = [text[: -len(command_text)] + near_miss.text for near_miss in near_misses]
    hints = (*room_hints, *request.hints)  # a name that they primed would score badly without them
    if not (scores := await transcriber.score_transcripts(request.pcm, [text, *candidates], hints)):
        return text
    score, candidate, near_miss = max(zip(scores[1:], candidates, near_misses, strict=True))
    reference_score = max(scores[0], MIN_WORD_LOG_PROBABILITY * (len(text.split()) + 2))
    return candidate if score + near_miss.log_prior > reference_score else text
