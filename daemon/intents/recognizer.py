"""Recognizes a local command in a whole utterance."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from hassil.intents import TextSlotList
from hassil.recognize import RecognizeResult, recognize_all

from roomside.audio.input.near_miss import NearMiss
from roomside.daemon.intents import commands
from roomside.daemon.intents.alarm_time import AlarmTime, parse_alarm_time
from roomside.daemon.intents.commands import ChangeItems, Command, ItemAction, ItemSelector
from roomside.daemon.intents.english_quantities import normalize_quantities
from roomside.daemon.intents.grammar import load_grammar
from roomside.daemon.intents.near_misses import list_near_misses
from roomside.daemon.intents.phrases import Phrases, split_words

MAX_UTTERANCE_CHARACTERS = 400
MAX_NAME_WORD_COUNT = 4
VOLUME_STEP_PERCENT = 15

_ITEM_INTENTS: dict[str, tuple[ItemAction, Any]] = {
    "HassTimerStatus": (ItemAction.REPORT, "timer"),
    "AnyTimerStatus": (ItemAction.REPORT, None),
    "HassIncreaseTimer": (ItemAction.EXTEND, "timer"),
    "AnyIncreaseTimer": (ItemAction.EXTEND, None),
    "HassDecreaseTimer": (ItemAction.EXTEND, "timer"),
    "HassPauseTimer": (ItemAction.PAUSE, "timer"),
    "HassUnpauseTimer": (ItemAction.RESUME, "timer"),
    "HassCancelTimer": (ItemAction.CANCEL, "timer"),
    "HassCancelAllTimers": (ItemAction.CANCEL, "timer"),
    "ListAlarms": (ItemAction.REPORT, "alarm"),
    "CancelAlarm": (ItemAction.CANCEL, "alarm"),
    "CancelAllAlarms": (ItemAction.CANCEL, "alarm"),
    "SkipAlarm": (ItemAction.SKIP, "alarm"),
    "Snooze": (ItemAction.SNOOZE, None),
}


@dataclass(frozen=True)
class Recognition:
    command: Command
    slot_texts: dict[str, str]
    response_template: str | None
    """The package's reply to this sentence, in Jinja syntax."""


class CommandRecognizer:
    def __init__(self, phrases: Phrases) -> None:
        self._phrases = phrases
        self._grammar = load_grammar(phrases)

    def normalize_text(self, text: str) -> str:
        """Return `text` in lower case, with no punctuation except inside numbers and words."""
        text = (
            unicodedata.normalize("NFKC", text)
            .lower()
            .replace("’", "'")
            .replace("⁄", "/")
            .replace("%", " percent")
        )
        text = re.sub(
            r"(?<=\d)\s*([ap])\.?\s?m\b\.?|(?<![\w'])([ap])\.m\b\.?", lambda m: f" {m[1] or m[2]}m", text
        )
        text = " ".join(re.findall(r"\d+(?:[.:/]\d+)+|[^\W_]+(?:'[^\W_]+)*", text))
        return normalize_quantities(text) if self._phrases.language == "en" else text

    def recognize_command(self, text: str, room_names: Collection[str] = ()) -> Recognition | None:
        """Of several readings of `text`, choose the one with the least text in wildcard slots."""
        if len(text) > MAX_UTTERANCE_CHARACTERS:
            return None
        rooms = TextSlotList.from_tuples(
            ((self.normalize_text(name), name) for name in room_names), allow_template=False
        )
        normalized = self.normalize_text(text)
        results = list(recognize_all(normalized, self._grammar.intents, {"area": rooms}))
        for result in sorted(results, key=_count_wildcard_characters):
            if command := next(self._build_commands(result, text), None):
                slot_texts = {name: entity.text.strip() for name, entity in result.entities.items()}
                template = self._grammar.responses.get(result.intent.name, {}).get(result.response or "")
                return Recognition(command, slot_texts, template)
        return None

    def list_near_misses(
        self,
        text: str,
        room_names: Collection[str],
        item_names: Collection[str],
        is_plausible: Callable[[Command], bool],
    ) -> list[NearMiss]:
        """Return the plausible commands that `text` resembles, or nothing if it is one itself."""

        def match_command(variant: str) -> Command | None:
            recognition = self.recognize_command(variant, room_names)
            return recognition.command if recognition and is_plausible(recognition.command) else None

        keywords = self._grammar.keywords
        if not keywords.subjects or len(text) > MAX_UTTERANCE_CHARACTERS:
            return []
        return list_near_misses(text, keywords.add_names(room_names, item_names), match_command)

    def clean_name(self, text: str) -> str | None:
        """Return `text` with no leading article. None if it is more than a name, such as a second request."""
        words = self._phrases.remove_entries(tuple(text.split()), "polite")
        while words and self._phrases.starts_with_entry(words, "article"):
            words = words[1:]
        is_name = len(words) <= MAX_NAME_WORD_COUNT and not self._phrases.contains_entry(words, "not_in_name")
        if self._phrases.starts_with_entry(words[-1:], "article"):  # a verb, as in "forget the timer for ..."
            return None
        return " ".join(words) if is_name and not re.search(r"\d seconds", text) else None

    def _build_commands(self, result: RecognizeResult, text: str) -> Iterator[Command]:
        """Yield the command of `result`, or nothing if one of its slots is not understood."""
        intent, slots = result.intent.name, {name: entity.value for name, entity in result.entities.items()}
        seconds, name = _sum_seconds(slots, ""), self.clean_name(slots.get("name", ""))
        when: AlarmTime | None = None
        if "when" in slots:
            when = parse_alarm_time(
                slots["when"], self._grammar.time_words, prefers_morning=intent == "SetWakeAlarm"
            )
        if name is None or ("when" in slots and when is None) or "conversation_command" in slots:
            return
        match intent:
            case "HassStartTimer" | "StartAlarmTimer" if seconds:
                yield commands.StartTimer(seconds, name)
            case "SetAlarm" | "SetWakeAlarm" if when and when.hours:
                if not (name and parse_alarm_time(name, self._grammar.time_words)):
                    yield commands.SetAlarm(when, name)
            case "HassGetCurrentTime" | "HassGetCurrentDate":
                yield commands.ReportClock("time" if intent == "HassGetCurrentTime" else "date")
            case "HassBroadcast":
                yield commands.Broadcast(self._find_original_text(slots["message"], text), slots.get("area"))
            case "RepeatSpeech":
                yield commands.RepeatSpeech()
            case "Mute":
                yield commands.MuteMicrophone(seconds)
            case "SetVolume":
                yield commands.SetVolume(_get_volume_percent(slots))
            case "VolumeUp" | "VolumeDown":
                step = _get_volume_percent(slots) if "volume" in slots else VOLUME_STEP_PERCENT
                yield commands.SetVolume(step if intent == "VolumeUp" else -step, is_relative=True)
            case _ if intent in _ITEM_INTENTS:
                action, kind = _ITEM_INTENTS[intent]
                duration_seconds = _sum_seconds(slots, "start_") or None
                selector = ItemSelector(
                    kind, name or None, slots.get("area"), duration_seconds, when, "All" in intent
                )
                yield ChangeItems(action, selector, -seconds if intent == "HassDecreaseTimer" else seconds)

    def _find_original_text(self, message: str, text: str) -> str:
        """Return the user's own spelling of `message`, which is a normalized part of `text`."""
        words = text.split()
        suffixes = (" ".join(words[start:]) for start in range(len(words)))
        expected = message.split()[:1]
        candidates = [suffix for suffix in suffixes if self.normalize_text(suffix).split()[:1] == expected]
        min_word_count = len(message.split())
        complete = [
            each for each in candidates if len(split_words(self.normalize_text(each))) >= min_word_count
        ]
        return complete[-1] if complete else message


def _count_wildcard_characters(result: RecognizeResult) -> int:
    """A name counts for more than a time, so "the 7 am alarm" is read as a time."""
    wildcards = (entity for entity in result.entities_list if entity.is_wildcard)
    return sum(len(entity.text) * (1 if entity.name == "when" else 10) for entity in wildcards)


def _sum_seconds(slots: dict[str, Any], prefix: str) -> float:
    units = (("hours", 3600), ("minutes", 60), ("seconds", 1))
    return sum(float(slots.get(prefix + unit, 0)) * unit_seconds for unit, unit_seconds in units)


def _get_volume_percent(slots: dict[str, Any]) -> int:
    """With no scale, a number up to 10 is on a scale of 10."""
    scale = slots.get("scale", 10 if slots["volume"] <= 10 else 100)
    return int(slots["volume"] * 100 // scale)
