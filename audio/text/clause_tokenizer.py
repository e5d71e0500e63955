"""Converts a reply that arrives in arbitrary tokens to normalized clauses.

Every decision is made on whole words, so the clauses do not depend on how the text was split.
"""

import copy
import re
import sys
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from roomside.audio.text import english_normalizer, markup
from roomside.audio.text.block_filter import BlockFilter
from roomside.audio.text.english.arithmetic import SPOKEN_SYMBOLS
from roomside.audio.text.english.rules import FUNCTION_WORDS, TextContext
from roomside.audio.text.pronunciations import PronunciationLexicon

MAX_WORD_CHARACTERS = 200
MIN_EARLY_CLAUSE_WORDS = 3

_SLICE_CHARACTERS = 500  # bounds the work of one `pop_clause`
_MIN_EARLY_CLAUSE_CHARACTERS = 12  # enough audio to cover the synthesis of the next clause
_MIN_WORDS_WITHOUT_PHRASE_BOUNDARY = 7

# A word ends at white space, or at the punctuation of scripts that are written without spaces.
_TOKEN = re.compile(r"\n|[^\s。！？，；]*[。！？，；]|\S+")
_WORD_END = re.compile(r"[\s。！？，；]")
_LINE_PREFIX = re.compile(r"#{1,6}|>+|[-*+•–]|\[[xX]?\]?|\]|\[\^?\w+\]:")
_LIST_ITEM_NUMBER = re.compile(r"[*_]*(\d{1,3})[.)][*_]*")
_LINK_TARGET = re.compile(r"\]\((?:[^()]|\([^()]*\))*+(\)|$|\([^()]*$)")
_ENCLOSING_CHARACTERS = "*_`~\"'“”‘’()[]«»"
_INITIALS = re.compile(r"(?:[^\W\d]{1,2}\.){2,}|[^\W\dI]\.")
_COMMA = re.compile(r"(?<!\d)(?<!&amp|nbsp|quot)[,;:，；]$")  # not the one in "January 5, 2027"
_CONJUNCTIONS = frozenset(
    ("and", "but", "or", "so", "because", "which", "while", "when", "with", "that", "if")
)
_PHRASE_STARTERS = _CONJUNCTIONS | frozenset(
    """about after against although are as at before between by can could during for from
    had has have in into is may might must near on should since than though through to under
    unless until was were where who will within without would""".split()  # noqa: SIM905
)
_DETERMINERS = frozenset(("a", "an", "the", "my", "your", "our", "their", "some"))
_PHRASE_MEDIAL_WORDS = FUNCTION_WORDS - frozenset(
    "ago away here later now outside soon there them today tomorrow tonight yesterday".split()  # noqa: SIM905
)


class _LengthLimits(NamedTuple):
    """The clause lengths, in characters, from which a sentence is split at each kind of position."""

    at_comma: int
    before_conjunction: int
    between_plain_words: int
    anywhere: int


# The time to the first audio grows with the length of the first clause.
_FIRST_CLAUSE_LIMITS = _LengthLimits(8, 24, 90, 140)
_LATER_CLAUSE_LIMITS = _LengthLimits(90, 160, 220, 280)


class EarlyClause(str):
    """A clause whose final comma is not in the text, and only shapes its intonation."""


class ClauseTokenizer:
    """`push_text` only stores text; the `pop` methods process it, a bounded amount at a time.

    Args:
        is_verbatim: Only split the text: remove no markup, and apply no normalization rule or pronunciation.
    """

    def __init__(
        self, language: str = "en", lexicon: PronunciationLexicon | None = None, *, is_verbatim: bool = False
    ) -> None:
        self._is_english = language == "en"
        self._lexicon = lexicon or PronunciationLexicon({})
        self._is_verbatim = is_verbatim
        self._max_word_length = sys.maxsize if is_verbatim else MAX_WORD_CHARACTERS
        self._block_filter = BlockFilter(english_normalizer.CODE_BLOCK_NOTICE if self._is_english else "")
        self._unread_slices: deque[str] = deque()
        self._is_text_complete = False
        self._partial_word = ""
        self._words: list[str] = []
        self._clause_length = 0
        self._clauses: deque[str] = deque()
        self._limits = _FIRST_CLAUSE_LIMITS
        self._context = TextContext()
        self._is_line_start = True
        self._is_in_link_title = False

    @property
    def has_unread_text(self) -> bool:
        return bool(self._unread_slices)

    @property
    def is_exhausted(self) -> bool:
        return self._is_text_complete and not self._unread_slices and not self._clauses

    @property
    def pending_character_count(self) -> int:
        """The length of the text that has been pushed but not yet returned."""
        return sum(map(len, self._unread_slices)) + self._clause_length + sum(map(len, self._clauses))

    def push_text(self, text: str) -> None:
        if text and self._unread_slices and len(self._unread_slices[-1]) < _SLICE_CHARACTERS:
            text = self._unread_slices.pop() + text
        self._unread_slices.extend(
            text[start : start + _SLICE_CHARACTERS] for start in range(0, len(text), _SLICE_CHARACTERS)
        )

    def end_text(self) -> None:
        if not self._is_text_complete:
            self._is_text_complete = True
            self.push_text("\n")

    def pop_clause(self) -> str | None:
        """Return the next complete clause, or None. After None, call again if `has_unread_text`."""
        if self._unread_slices and not self._clauses:
            text = self._unread_slices.popleft()
            is_final = self._is_text_complete and not self._unread_slices
            if not self._is_verbatim:
                text = self._block_filter.filter_text(text, is_final=is_final)
            for token in self._split_tokens(text + "\n" if is_final else text):
                self._read_token(token)
        return self._clauses.popleft() if self._clauses else None

    def pop_all_clauses(self) -> Iterator[str]:
        """Yield every clause that is complete so far."""
        while self._clauses or self._unread_slices:
            if clause := self.pop_clause():
                yield clause

    def pop_early_clause(self) -> str | None:
        """Return the incomplete clause up to its last phrase boundary, for playback that cannot wait.

        The words are the same as without the early split.
        """
        if self._clauses or self._unread_slices:
            return None
        candidates = [
            index
            for index in range(MIN_EARLY_CLAUSE_WORDS, len(self._words))
            if len(" ".join(self._words[:index])) >= _MIN_EARLY_CLAUSE_CHARACTERS
            and self._is_early_boundary(self._words[:index], self._words[index])
        ]
        if not candidates:
            return None
        self._words, remaining_words = self._words[: candidates[-1]], self._words[candidates[-1] :]
        has_own_comma = self._words[-1].endswith(",")
        self._end_clause(",")
        self._words, self._clause_length = remaining_words, sum(len(word) + 1 for word in remaining_words)
        clause = self.pop_clause()
        return clause if has_own_comma or clause is None else EarlyClause(clause)

    def peek_speculative_clause(self) -> str | None:
        """Return the clause that `end_text` would produce, if the text so far looks like a whole sentence."""
        if self._unread_slices or not self._partial_word.rstrip(_ENCLOSING_CHARACTERS).endswith(
            (".", "!", "?")
        ):
            return None
        tokenizer = copy.deepcopy(self)
        tokenizer.end_text()
        return tokenizer.pop_clause()

    def _split_tokens(self, text: str) -> Iterator[str]:
        """Yield whole words and newlines. A very long word, such as a URL or base64, is truncated."""
        last_end = _WORD_END.search(text[::-1])
        complete_length = len(text) - last_end.start() if last_end else 0
        if complete_length:
            for token in _TOKEN.findall(self._partial_word + text[:complete_length]):
                yield token[: self._max_word_length]
            self._partial_word = ""
        self._partial_word = (self._partial_word + text[complete_length:])[: self._max_word_length]

    def _read_token(self, token: str) -> None:
        if token == "\n":
            self._end_clause(".")
            self._is_line_start, self._is_in_link_title = True, False
        elif word := token if self._is_verbatim else self._strip_line_markup(token):
            self._append_word(word)

    def _strip_line_markup(self, word: str) -> str:
        """Remove the Markdown that depends on the position in the line: list prefixes and link targets."""
        if self._is_line_start:
            if _LINE_PREFIX.fullmatch(word):
                return ""
            self._is_line_start = False
            if number := _LIST_ITEM_NUMBER.fullmatch(word):
                return f"{number[1]},"
        if self._is_in_link_title:  # as in [text](url "title")
            _, closing_parenthesis, word = word.partition(")")
            self._is_in_link_title = not closing_parenthesis
        elif targets := list(_LINK_TARGET.finditer(word)):
            self._is_in_link_title = targets[-1][1] != ")" and len(word) < MAX_WORD_CHARACTERS
            word = _LINK_TARGET.sub("]", word)
        return word

    def _append_word(self, word: str) -> None:
        limit = self._limits.before_conjunction if word in _CONJUNCTIONS else self._limits.between_plain_words
        if self._clause_length >= self._limits.anywhere or (
            self._clause_length >= limit and self._can_split_between(self._words, word)
        ):
            self._end_clause(",")
        self._words.append(word)
        self._clause_length += len(word) + 1
        bare_word = word.strip(_ENCLOSING_CHARACTERS)
        if self._is_sentence_end(bare_word):
            self._end_clause(".")
        elif (
            self._clause_length > self._limits.at_comma
            and _COMMA.search(bare_word)
            and not _needs_following_text(self._words)
        ):
            self._end_clause(",")

    def _can_split_between(self, words: list[str], next_word: str) -> bool:
        """Whether no markup, normalization rule or pronunciation spans the position after `words`."""
        return (
            next_word.isalpha()
            and words[-1].isalpha()
            and (next_word in _PHRASE_STARTERS or not any(re.search(r"\d", word) for word in words[-3:]))
            and not self._lexicon.has_word_pair(words[-1], next_word)
            and not _needs_following_text(words)
        )

    def _is_early_boundary(self, words: list[str], next_word: str) -> bool:
        """A phrase boundary is between a content word and a preposition, conjunction or auxiliary verb."""
        if words[-1].endswith(",") and _COMMA.search(words[-1]):
            return not _needs_following_text(words)
        is_boundary = len(words) >= _MIN_WORDS_WITHOUT_PHRASE_BOUNDARY
        if self._is_english:
            is_in_noun_phrase = words[-2].lower() in FUNCTION_WORDS or not next_word.islower()
            is_boundary = words[-1].lower() not in _PHRASE_MEDIAL_WORDS and (
                next_word in _PHRASE_STARTERS
                or (next_word in _DETERMINERS and len(words) > MIN_EARLY_CLAUSE_WORDS)
                or (is_boundary and not is_in_noun_phrase)
            )
        return is_boundary and self._can_split_between(words, next_word)

    def _is_sentence_end(self, word: str) -> bool:
        if not word.endswith("."):
            is_factorial = word.endswith("!") and word[:-1].isdigit()
            return word.endswith(("!", "?", "…", "。", "！", "？", "।", "؟")) and not is_factorial
        if word == "No.":
            return len(self._words) == 1 and not self._context.sentence_prefix  # unlike "world No. 1"
        stem = word[:-1].lstrip("0123456789")
        if stem in english_normalizer.NON_FINAL_ABBREVIATIONS or _INITIALS.fullmatch(word):
            return False
        if stem in ("in", "min", "hr", "hrs", "a.m", "p.m") and re.search(r"\d", "".join(self._words[-2:])):
            return False
        return self._is_english or not word[:-1].isdigit()  # "3. Januar" contains an ordinal

    def _end_clause(self, terminator: str) -> None:
        text, self._words, self._clause_length = " ".join(self._words), [], 0
        if self._is_verbatim:
            text = " ".join(markup.replace_control_characters(text).split())
            clause = text and markup.terminate_clause(text, terminator)
        else:
            clause = self._normalize_clause(text, terminator)
        if clause:
            self._clauses.append(clause)
            self._limits = _LATER_CLAUSE_LIMITS

    def _normalize_clause(self, text: str, terminator: str) -> str:
        if not re.search(r"[^\W_]|[★⭐]", text):
            if terminator == ".":
                self._context = english_normalizer.advance_context(self._context, "", is_sentence_end=True)
            return ""
        text = markup.strip_markup(text, SPOKEN_SYMBOLS if self._is_english else frozenset())
        text = self._lexicon.replace_words(text)
        if self._is_english:
            context = self._context
            self._context = english_normalizer.advance_context(
                context, text, is_sentence_end=terminator == "."
            )
            text = english_normalizer.normalize_english(text, context)
        return markup.normalize_punctuation(text, terminator)


def _needs_following_text(words: list[str]) -> bool:
    """Whether `words` end inside brackets or emphasis, or contain a score that later words may explain."""
    text = " ".join(words)
    return bool(re.search(r"[(\[][^)\]]*$|(?<!\S)[*_][^\s*_][^*_]*$|\d[-–]\d", text))
