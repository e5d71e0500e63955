"""Builds a language's hassil grammar from the package's templates, ours, and the `[phrases.hear]` lists."""

import re
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hassil.intents import Intents
from home_assistant_intents import get_intents

from roomside.daemon.intents.alarm_time import Vocabulary
from roomside.daemon.intents.near_misses import Keywords
from roomside.daemon.intents.phrases import Phrases
from roomside.daemon.timers.limits import MAX_SECONDS

PACKAGE_INTENTS = (
    *("HassStartTimer", "HassTimerStatus", "HassIncreaseTimer", "HassDecreaseTimer", "HassPauseTimer"),
    *("HassUnpauseTimer", "HassCancelTimer", "HassCancelAllTimers"),
    *("HassGetCurrentTime", "HassGetCurrentDate", "HassBroadcast"),
)
_PACKAGE_LANGUAGES = {"no": "nb", "zh": "zh-CN"}
_INTENTS_BY_WORD_LIST = {
    "louder": ("VolumeUp", ""),
    "quieter": ("VolumeDown", ""),
    "volume": ("SetVolume", "{volume} [{scale}]"),
    "cancel_timer": ("HassCancelTimer", "[{timer_name:name}]"),
    "cancel_timers": ("HassCancelAllTimers", "[{article}] [{article}] [{article}]"),
}
"""The intent that each list's patterns express, and the template that replaces their `*`."""

type Templates = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Grammar:
    intents: Intents
    time_words: Vocabulary
    responses: dict[str, dict[str, str]]
    """The package's reply templates, by intent and response key."""
    keywords: Keywords


def load_grammar(phrases: Phrases) -> Grammar:
    """The first call for a language takes a fraction of a second, and later calls are cached."""
    templates = tuple(
        (intent, " ".join(replacement if word == "*" else word for word in entry))
        for list_name, (intent, replacement) in _INTENTS_BY_WORD_LIST.items()
        for entry in phrases.get_entries(list_name)
    )
    polite, percent, articles = (
        tuple(map(" ".join, phrases.get_entries(name))) for name in ("polite", "percent", "article")
    )
    return _build_grammar(phrases.language, templates, polite, percent, articles)


@cache
def _build_grammar(
    language: str,
    templates: Templates,
    polite: tuple[str, ...],
    percent: tuple[str, ...],
    articles: tuple[str, ...],
) -> Grammar:
    package: dict[str, Any] = get_intents(_PACKAGE_LANGUAGES.get(language, language)) or {"language": "en"}
    own = tomllib.loads(Path(__file__).with_name("sentences.toml").read_text("utf-8")).get(language, {})
    blocks_by_intent: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for name in PACKAGE_INTENTS:
        for block in package.get("intents", {}).get(name, {}).get("data", ()):
            if sentences := [each for each in block["sentences"] if _is_used(each, language)]:
                blocks_by_intent[name].append(block | {"sentences": sentences})
    for name, sentences in own.get("intents", {}).items():
        blocks_by_intent[name].append({"sentences": sentences})
    for name, template in templates:
        blocks_by_intent[name].append({"sentences": [template]})
    wildcard, has_number_words = {"wildcard": True}, language != "en"
    scales = [{"in": each, "out": 100} for each in percent] + [
        {"in": "out of 10", "out": 10},
        {"in": "out of 100", "out": 100},
    ]
    levels = {"(max|maximum|full)": 100, "half": 50, "(min|minimum)": 0}
    lists = package.get("lists", {}) | {
        "when": wildcard,
        "timer_name": wildcard,
        "volume": {"range": {"from": 0, "to": 100, "words": has_number_words}},
        "volume_level": {"values": [{"in": words, "out": level} for words, level in levels.items()]},
        "scale": {"values": scales},
        "article": {"values": list(articles)},
    }
    if language == "en":
        lists["timer_seconds"] = {"range": {"from": 1, "to": MAX_SECONDS, "words": False}}
    intents = Intents.from_dict(
        {
            "language": package["language"],
            "settings": package.get("settings", {}),
            "intents": {name: {"data": blocks} for name, blocks in blocks_by_intent.items()},
            "lists": lists,
            "expansion_rules": package.get("expansion_rules", {}) | own.get("expansion_rules", {}),
            "skip_words": [*package.get("skip_words", ()), *own.get("skip_words", ()), *polite],
        }
    )
    for intent in intents.intents.values():
        for block in intent.data:
            for sentence in block.sentences:  # Otherwise the first utterance would wait for this.
                sentence.get_required_clauses(intents.expansion_rules | block.expansion_rules)
    responses = package.get("responses", {}).get("intents", {})
    time_words = defaultdict(list, own.get("time_words", {}))
    sources = [*blocks_by_intent.values(), own, templates, polite, package.get("skip_words")]
    vocabulary = frozenset(re.findall(r"[^\W\d_]+(?:'[^\W\d_]+)*", str(sources).casefold()))
    subjects, others, named = (
        own.get("keywords", {}).get(key, ()) for key in ("subjects", "others", "named")
    )
    keywords = Keywords(subjects, others, named, vocabulary)
    return Grammar(intents, time_words, {name: responses.get(name, {}) for name in PACKAGE_INTENTS}, keywords)


def _is_used(template: str, language: str) -> bool:
    """Delayed commands need an agent. English has only seconds, as its durations are rewritten."""
    unused = (
        ("timer_command", "timer_hours", "timer_minutes", "timer_half")
        if language == "en"
        else ("timer_command",)
    )
    return not any(name in template for name in unused)
