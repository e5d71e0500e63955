"""The table of the phrases that the daemon speaks, and of the word lists that it acts on."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from string import Formatter
from typing import Any, Self

from pydantic import Field, model_validator

from roomside.daemon.conversation.settings import Section

type Words = tuple[str, ...]

_AGENT_ID = re.compile(r"agent-[\w-]{36,}")


@cache
def load_built_in_tables() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def split_words(text: str) -> Words:
    """Split `text` into case-folded words without punctuation. A `*` is kept, for patterns."""
    normalized = unicodedata.normalize("NFC", text).casefold().replace("’", "'")
    return tuple(re.findall(r"[^\W_]+(?:'[^\W_]+)*|\*", normalized))


def list_placeholders(template: str) -> set[str]:
    return {name for _, name, _, _ in Formatter().parse(template) if name is not None}


class PhraseSettings(Section):
    say: dict[str, str] = Field({}, description="Phrases to replace, by key.")
    hear: dict[str, tuple[str, ...]] = Field({}, description="Entries to add, by word list.")

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        english = load_built_in_tables()["en"]
        for table, keys in (("say", self.say), ("hear", self.hear)):
            for key in keys.keys() - english[table].keys():
                closest = get_close_matches(key, english[table], 1, 0)[0]
                raise ValueError(f"{table}.{key} is unknown; did you mean {table}.{closest}?")
        for key, template in self.say.items():
            if list_placeholders(template) != (expected := list_placeholders(english["say"][key])):
                placeholders = " ".join(f"{{{name}}}" for name in sorted(expected)) or "no braces"
                raise ValueError(f"say.{key} must contain {placeholders}")
        return self


class Phrases:
    """The table of one language, with the config's `overrides`. A language with no table uses English."""

    def __init__(self, language: str = "en", overrides: PhraseSettings | None = None) -> None:
        self.language = language
        self.has_own_table = language in load_built_in_tables()
        overrides = overrides or PhraseSettings()
        table = load_built_in_tables().get(language, load_built_in_tables()["en"])
        self._templates: Mapping[str, str] = {**table["say"], **overrides.say}
        self._word_lists = {
            name: [
                words for entry in (*entries, *overrides.hear.get(name, ())) if (words := split_words(entry))
            ]
            for name, entries in table["hear"].items()
        }

    def format_phrase(self, key: str, **values: object) -> str:
        """An `agent` that is known only by its id is not spoken as that id."""
        if _AGENT_ID.fullmatch(str(values.get("agent"))):
            values["agent"] = self._templates["unnamed_agent"]
        return self._templates[key].format(**values)

    def get_entries(self, *list_names: str) -> Sequence[Words]:
        return [entry for name in list_names for entry in self._word_lists[name]]

    def consists_of(self, words: Words, *list_names: str) -> bool:
        """Return whether `words` is a concatenation of entries of the named lists."""
        entries = self.get_entries(*list_names)
        boundaries = {0}
        for start in range(len(words)):
            if start in boundaries:
                boundaries.update(
                    start + len(entry) for entry in entries if words[start : start + len(entry)] == entry
                )
        return len(words) in boundaries

    def starts_with_entry(self, words: Words, *list_names: str) -> bool:
        return any(words[: len(entry)] == entry for entry in self.get_entries(*list_names))

    def contains_entry(self, words: Words, list_name: str) -> bool:
        text = f" {' '.join(words)} "
        return any(f" {' '.join(entry)} " in text for entry in self._word_lists[list_name])

    def remove_entries(self, words: Words, *list_names: str) -> Words:
        text = f" {' '.join(words)} "
        for entry in self.get_entries(*list_names):
            text = re.sub(rf"(?<= ){re.escape(' '.join(entry))} ", "", text)
        return tuple(text.split())

    def remove_fillers(self, words: Words) -> Words:
        """Remove fillers, whatever their elongation ("ummm", "mm-hmm")."""
        fillers = {_collapse_repeats("".join(entry)) for entry in self._word_lists["filler"]}
        return tuple(word for word in words if word != "*" and _collapse_repeats(word) not in fillers)


def _collapse_repeats(word: str) -> str:
    return re.sub(r"(.)\1+", r"\1", word)
