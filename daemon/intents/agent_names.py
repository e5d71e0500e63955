"""Finds the agent that an utterance addresses by name. An ambiguous name matches none."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rapidfuzz.fuzz import ratio

from roomside.daemon.intents.phrases import Phrases, Words, split_words

MIN_SIMILARITY_PERCENT = 80
"""Of a misrecognized name: "Frida" matches "Frita"."""
MIN_FUZZY_NAME_LENGTH = 5


@dataclass(frozen=True)
class AgentMention:
    agent: str
    remaining_text: str


def _strip_accents(words: Words) -> Words:
    decomposed = (unicodedata.normalize("NFD", word) for word in words)
    return tuple("".join(c for c in word if not unicodedata.combining(c)) for word in decomposed)


class AgentNameMatcher:
    def __init__(self, aliases_by_agent: Mapping[str, Sequence[str]], phrases: Phrases) -> None:
        self._phrases = phrases
        names = [
            (words, agent)
            for agent, aliases in aliases_by_agent.items()
            for name in (agent, *aliases)
            if (words := _strip_accents(split_words(name)))
        ]
        self._names = sorted(names, key=lambda entry: -len(entry[0]))

    def match_name(self, text: str) -> AgentMention | None:
        """Match a name at the start, after "ask", or after a comma at the end. A mention does not match."""
        clauses = [clause for clause in re.split(r"(?<=[,.!?:;])\s+", text) if split_words(clause)]
        while clauses and not self._remove_greeting(clauses[0]):
            clauses.pop(0)
        if not (clauses and self._names):
            return None
        first = self._remove_greeting(clauses[0])
        if agent := self._find_similar_agent(first):
            return AgentMention(agent, " ".join(clauses[1:]))
        if match := self._match_leading_name(first) or self._match_delegation(first):
            return AgentMention(match[0], " ".join([*match[1], *clauses[1:]]))
        is_vocative = len(clauses) > 1 and clauses[-2].endswith(",")
        if is_vocative and (agent := self._find_similar_agent(split_words(clauses[-1]))):
            return AgentMention(agent, " ".join(clauses[:-1]))
        return None

    def _split_name(self, words: Words) -> tuple[str, Words, Words] | None:
        """Return the agent, its name and the remaining words, if `words` starts with a name."""
        unaccented = _strip_accents(words)
        matches = ((agent, name) for name, agent in self._names if unaccented[: len(name)] == name)
        return next(((agent, name, words[len(name) :]) for agent, name in matches), None)

    def _match_leading_name(self, words: Words) -> tuple[str, Words] | None:
        """With no comma after it, a name that is also a common word must precede the start of a request."""
        if (match := self._split_name(words)) is None:
            return None
        agent, name, rest = match
        if self._phrases.starts_with_entry(rest, "after_mention"):
            return None
        is_common_word = name in self._phrases.get_entries("common_word_name")
        if is_common_word and not self._phrases.starts_with_entry(rest, "request_start"):
            return None
        return agent, rest

    def _match_delegation(self, words: Words) -> tuple[str, Words] | None:
        for prefix in self._phrases.get_entries("ask_agent"):
            if words[: len(prefix)] == prefix and (match := self._split_name(words[len(prefix) :])):
                return match[0], match[2]
        return None

    def _remove_greeting(self, clause: str) -> Words:
        words = split_words(clause)
        is_greeting = (self._phrases.consists_of((word,), "greeting", "filler") for word in words)
        return words[next((index for index, found in enumerate(is_greeting) if not found), len(words)) :]

    def _find_similar_agent(self, words: Words) -> str | None:
        spelling = "".join(_strip_accents(words))
        agents = {agent for name, agent in self._names if "".join(name) == spelling}
        if not agents and len(spelling) >= MIN_FUZZY_NAME_LENGTH:
            agents = {
                agent
                for name, agent in self._names
                if ratio("".join(name), spelling) >= MIN_SIMILARITY_PERCENT
            }
        return agents.pop() if len(agents) == 1 else None
