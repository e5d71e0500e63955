"""Terminal output and multiple-choice prompts."""

import unicodedata
from collections.abc import Sequence

import typer

from roomside.daemon.logs import escape_control_characters, redact_secrets


def print_line(text: str) -> None:
    typer.echo(escape_control_characters(redact_secrets(text)))


def prompt_for_choices(
    question: str, labels: Sequence[str], default_indexes: Sequence[int], *, allow_multiple: bool = True
) -> list[int]:
    """List `labels` and return the indexes chosen, by number or by name, separated by commas."""
    for number, label in enumerate(labels, 1):
        print_line(f"  {number}. {label}")
    default = ", ".join(str(index + 1) for index in default_indexes)
    while True:
        indexes = parse_choices(typer.prompt(question, default), labels)
        if indexes and (allow_multiple or len(indexes) == 1):
            return indexes
        suffix = ", or several separated by commas" if allow_multiple else ""
        print_line(f"Give a name or a number from 1 to {len(labels)}{suffix}.")


def prompt_for_choice(question: str, labels: Sequence[str], default_index: int = 0) -> int:
    return prompt_for_choices(question, labels, [default_index], allow_multiple=False)[0]


def parse_choices(answer: str, labels: Sequence[str]) -> list[int] | None:
    """Return the distinct indexes that `answer` selects, or None if any part is unknown or ambiguous."""
    for parts in ([answer], answer.split(","), answer.replace(",", " ").split()):
        indexes = [_match_label(part, labels) for part in parts]
        if None not in indexes:
            return [index for index in dict.fromkeys(indexes) if index is not None]
    return None


def _match_label(text: str, labels: Sequence[str]) -> int | None:
    text = _fold_text(text)
    numbers = [str(number) for number in range(1, len(labels) + 1)]
    if text.removesuffix(".") in numbers:
        return numbers.index(text.removesuffix("."))
    if text.isdecimal() or not text:
        return None
    folded_labels = [_fold_text(label) for label in labels]
    matches = [index for index, label in enumerate(folded_labels) if label == text] or [
        index for index, label in enumerate(folded_labels) if label.startswith(text)
    ]
    return matches[0] if len(matches) == 1 else None


def _fold_text(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold().replace("’", "'").strip()
