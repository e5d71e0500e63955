"""Classifies an utterance: a stop, an answer to a question, a local command, or a request for an agent."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from rapidfuzz.fuzz import partial_ratio

from roomside.audio.frames import UtteranceFrame
from roomside.daemon.intents.agent_names import AgentNameMatcher
from roomside.daemon.intents.commands import Command
from roomside.daemon.intents.phrases import Phrases, Words, split_words

MAX_PHRASE_WORD_COUNT = 16
MIN_ECHO_SIMILARITY_PERCENT = 88
_SHORT_ANSWER_LISTS = ("stop", "no", "yes", "affirmation", "polite", "aside")


class Intent(Enum):
    NONE = auto()
    """A cough, a filler, or the device's own echo."""
    TRANSCRIPTION_FAILED = auto()
    STOP = auto()
    YES = auto()
    NO = auto()
    """A no, or any uncertainty."""
    DETAILS = auto()
    CLOSING = auto()
    AGENT_NAME = auto()
    """An agent's name and nothing else."""
    COMMAND = auto()
    REQUEST = auto()


@dataclass(frozen=True)
class Classification:
    intent: Intent
    agent: str | None = None
    """The agent that the utterance addresses by name."""
    command: Command | None = None
    is_backchannel: bool = False
    """A listener's "yeah" or "okay", which does not claim the turn."""
    starts_with_no: bool = False


def classify_intent(words: Words, phrases: Phrases, *, is_question: bool = False) -> Intent:
    """Classify `words`, which contain no fillers, by the word lists alone."""
    if not words:
        return Intent.NONE
    if len(words) > MAX_PHRASE_WORD_COUNT:
        return Intent.REQUEST
    if phrases.consists_of(words, *_SHORT_ANSWER_LISTS):
        if phrases.contains_entry(words, "stop"):
            return Intent.REQUEST if phrases.contains_entry(words, "negation") else Intent.STOP
        if phrases.contains_entry(words, "no"):
            return Intent.NO
        if phrases.contains_entry(words, "yes"):
            return Intent.NO if is_question else Intent.YES
    for list_name, intent in (("details", Intent.DETAILS), ("closing", Intent.CLOSING)):
        if phrases.consists_of(words, list_name, "polite", "aside") and phrases.contains_entry(
            words, list_name
        ):
            return intent
    return Intent.REQUEST


class UtteranceClassifier:
    """Classifies a room's utterances.

    Args:
        wake_words: Their names ("Jarvis") are ignored at the end of a short answer.
        match_command: Returns the local command for a text and the agent that it addresses, if any.
    """

    def __init__(
        self,
        phrases: Phrases,
        name_matcher: AgentNameMatcher,
        wake_words: Sequence[str],
        match_command: Callable[[str, str | None], Command | None],
    ) -> None:
        self._phrases = phrases
        self._name_matcher = name_matcher
        self._wake_names = {words[-1] for wake_word in wake_words if (words := split_words(wake_word))}
        self._match_command = match_command

    def classify_utterance(self, utterance: UtteranceFrame, played_text: str) -> Classification:
        """`played_text` is what the loudspeaker has recently played."""
        if utterance.transcription_failed:
            return Classification(Intent.TRANSCRIPTION_FAILED)
        phrases, mention = self._phrases, self._name_matcher.match_name(utterance.text)
        agent, text = (mention.agent, mention.remaining_text) if mention else (None, utterance.text)
        words = phrases.remove_fillers(split_words(text))
        if len(words) > 1 and words[-1] in self._wake_names:
            words = words[:-1]
        intent = classify_intent(words, phrases, is_question="?" in text)
        if self._is_echo_transcript(utterance, intent, played_text):
            return Classification(Intent.NONE)
        if intent is Intent.NONE:
            return Classification(Intent.AGENT_NAME if agent else Intent.NONE, agent)
        if intent is Intent.REQUEST and (command := self._match_command(text, agent)):
            return Classification(Intent.COMMAND, agent, command)
        is_backchannel = (
            not agent and len(words) <= MAX_PHRASE_WORD_COUNT and phrases.consists_of(words, "aside")
        )
        return Classification(intent, agent, None, is_backchannel, phrases.starts_with_entry(words, "no"))

    def _is_echo_transcript(self, utterance: UtteranceFrame, intent: Intent, played_text: str) -> bool:
        """Detect echo that passed the canceller, as it can when the device moves or the card underruns."""
        words = split_words(utterance.text)
        if utterance.suspected_echo:
            return not set(words).isdisjoint(split_words(played_text))
        if not utterance.over_playback or intent is Intent.STOP or len(words) < 2:
            return False
        sentences = re.split(r"(?<=[.!?])\s+", played_text)
        played_words = split_words(" ".join(s for s in sentences if not self._is_choice(words, s)))
        is_similar = partial_ratio(" ".join(words), " ".join(played_words)) >= MIN_ECHO_SIMILARITY_PERCENT
        return len(words) <= len(played_words) and is_similar

    def _is_choice(self, words: Words, sentence: str) -> bool:
        """Return whether `sentence` asks for one of several alternatives, which `words` may repeat."""
        return (
            sentence.rstrip().endswith("?")
            and self._phrases.contains_entry(split_words(sentence), "alternative")
            and not self._phrases.contains_entry(words, "alternative")
        )
