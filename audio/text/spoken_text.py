"""The words that Roomside speaks for a text. Needs no model, daemon or Pipecat."""

from collections.abc import Mapping

from roomside.audio.text.clause_tokenizer import ClauseTokenizer
from roomside.audio.text.pronunciations import PronunciationLexicon


def get_spoken_text(text: str, language: str = "en", pronunciations: Mapping[str, str] | None = None) -> str:
    """Return the clauses that the synthesizer receives for `text`, joined with spaces."""
    tokenizer = ClauseTokenizer(language, PronunciationLexicon(pronunciations or {}))
    tokenizer.push_text(text)
    tokenizer.end_text()
    return " ".join(tokenizer.pop_all_clauses())
