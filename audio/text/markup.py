"""Removes from one clause what is not speech: Markdown, URLs, citations, stage directions and emoji."""

import html
import re
import unicodedata

_URL = re.compile(
    r"<?\b(?:https?://(?:[^\s/@]*@)?(?:www\.)?|www\.)([\w-]+(?:\.[\w-]+)*)(?:\S*[^\s.,;:!?)*_\"'])?>?"
)
_CITATION = re.compile(
    r"(?P<space> ?)\^?(?:\[(?:\^\w{1,12}|[1-9]\d{0,2}(?:(?:, ?|[-–])\d{1,3})*"
    r"|(?i:citation needed|(?:source|ref|cite|doc|web)(?:[:_ ][^\[\]]{1,60}|\d+)?))\] ?)+(?<! )(?!\w)"
)
_VALUE_INTRODUCER = re.compile(
    r"(?:\b(?:press|choose|pick|select|option|type|enter|index|item|is|are|was|or|and|to|of|in|returns?|array|list"
    r"|range|interval)|[=:]|(?<!\w)\w)$",
    re.IGNORECASE,
)
_ACTION = (
    r"(?:sigh|laugh|chuckl|giggl|smil|grin|smirk|nod|wink|shrug|gasp|groan|cough|yawn|whisper|paus|blush|sniff"
    r"|chortl|snort|beam|frown|hum)(?:s|e|es|[a-z]?ing|ter)?|waves|thinks|thinking"
    r"|clear(?:s|ing) (?:\w+ )?throat|applause|silence"
    r"|(?:takes a )?deep breath|rolls (?:\w+ )?eyes|leans \w+|tilts head|raises (?:an )?eyebrows?"
)
_ACTION_MARKUP = re.compile(
    rf"(?P<opener>[(\[]|(?<![\w*])[*_])(?:(?:[a-z]+ly|long|short|brief|dramatic|soft|nervous) )?(?:{_ACTION})"
    r"(?P<rest>(?:,? [a-z]+){0,6})\.?(?:[)\]]|[*_](?![\w*]))",
    re.IGNORECASE,
)
_LATEX_COMMANDS = {
    "times": "×", "cdot": "×", "div": "÷", "pm": "±", "approx": "≈", "leq": "≤", "le": "≤", "geq": "≥",
    "ge": "≥", "neq": "≠", "pi": "π", "infty": "∞", "sqrt": "√", "circ": "°", "text": "", "mathrm": "",
    "boxed": "", "left": "", "right": "",
}  # fmt: skip
_SUBSTITUTIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\$\$?(?=\S)([^$]*[\\^=][^$]*|[a-z])(?<=\S)\$\$?(?![\d.]\d|\w)", r"\1"),  # LaTeX delimiters
        (r"\\[()\[\]]", ""),
        (r"\^(?=\\circ)", ""),
        (r"\^\{(?:(\d)|([^{}]*))\}", lambda match: f"^{match[1] or f'({match[2]})'}"),
        (rf"\\({'|'.join(_LATEX_COMMANDS)})(?![a-z])(?:\{{([^{{}}]*)\}})?",
         lambda match: _LATEX_COMMANDS[match[1]] + (match[2] or "")),
        (r"\\d?frac\{(\d+)\}\{(\d+)\}", r" \1/\2"),
        (r"\\d?frac\{([^{}]*)\}\{([^{}]*)\}",
         lambda match: f"{match[1]}{', all' if re.search(r'.[-+±]', match[1]) else ''} ÷ {match[2]}"),
        (r"(?<=[a-z]{2})\((e?s)\)", r"\1"),  # ticket(s)
        (r"(?<=\d) ?\*\* ?(?=-?\d)", "^"),
        (r"(?<=\d)(?:\]\[|``)(?=\d)", " "),
        (r"~~|!(?=\[)|[`\[\]]|\\(?=\W)", ""),
        (r"(?<!\S):[a-z][a-z_]+:(?![^\s.,!?])|(?<!\S)[:;]-?[()DP](?!\S)", ""),  # :tada: and :-)
        # A heart, unlike "keep the count <3".
        (r"(?:^|(?<=[!.] )|(?<=\bit )|(?<=\btoo )|(?<=you )|(?<=much )|(?<=hanks ))<3(?=[.!]*$)", ""),
        (r"\b([Pp]ress|[Dd]ial) \*(?=[\s.,]|\d+\b(?![^*]*\*))", r"\1 star "),
        (r"(?<=[\w)]) \* (?=[\w(])|(?<=\d)\*(?=[\d(])", " × "),
        (r"\*+|(?<!\w)_+|_+(?!\w)", ""),
        (r"(?<![\w)%°])[–−](?=\d)", "-"),
    )
]  # fmt: skip
_SEPARATOR = re.compile(r"\s[-–]+\s|—|--+|[|(){}•·【】]")
_UNSPOKEN_SYMBOL = re.compile(r"[*_#<>^~\\\"“”«»]")
_UNSPOKEN_CATEGORIES = frozenset(("So", "Sk", "Cc", "Cs", "Co", "Cn", "Me"))
_DASH_VARIANTS = str.maketrans("‐‑‒﹣－➖", "--–---")
_STYLED_FORMS = ("<font>", "<wide>", "<circle>", "<sub>", "<square>")
_PUNCTUATION = ".!?,;:…。！？，；।؟"


def strip_markup(clause: str, spoken_symbols: frozenset[str] = frozenset()) -> str:
    """Return `clause` without markup or pictographs, except `spoken_symbols`, and with single spaces."""
    text = html.unescape(_URL.sub(r"\1", clause)).translate(_DASH_VARIANTS)
    text = "".join(_fold_character(character, spoken_symbols) for character in text)
    text = _CITATION.sub(_remove_citation, _ACTION_MARKUP.sub(_remove_action_markup, text))
    for pattern, replacement in _SUBSTITUTIONS:
        text = pattern.sub(replacement, text)
    return " ".join(text.split())


def normalize_punctuation(clause: str, default_terminator: str) -> str:
    """Convert brackets and dashes to commas, and end with punctuation. Returns "" if no word remains."""
    text = _SEPARATOR.sub(", ", _UNSPOKEN_SYMBOL.sub(" ", clause))
    text = re.sub(r" (?=[.!?,;:](?!\w))", "", " ".join(text.split()))
    text = re.sub(r",+(?=[.!?,;:])|(?<=[!?;:]),+", "", text).lstrip(" ,;:").rstrip(" ,")
    return terminate_clause(text, default_terminator) if any(map(str.isalnum, text)) else ""


def terminate_clause(clause: str, default_terminator: str) -> str:
    return clause if clause.rstrip("'’")[-1:] in _PUNCTUATION else clause + default_terminator


def replace_control_characters(text: str) -> str:
    """Replace control characters and lone surrogates, which no synthesizer accepts, with spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text)


def _remove_citation(match: re.Match[str]) -> str:
    """Keep bracketed numbers that are the sentence's content, as in "press [1]"."""
    before, after = match.string[: match.start()], match.string[match.end() :]
    if re.search("[a-z^]", match[0], re.IGNORECASE):
        return ""
    is_at_boundary = re.match(r"[.,;:!?]|$| [A-Z]", after) or (before and not match["space"])
    return "" if is_at_boundary and not _VALUE_INTRODUCER.search(before[-12:]) else match[0]


def _remove_action_markup(match: re.Match[str]) -> str:
    """Inside a sentence, the same form is emphasis or an aside, as in "she *laughs* a lot"."""
    before, after = match.string[: match.start()].rstrip(), match.string[match.end() :]
    is_between_sentences = (not before or before[-1] in _PUNCTUATION) and not re.match(
        r" ?[a-z]|[.!?:]", after
    )
    is_action = bool(re.search(r"[a-z]s\b|ter\b", match[0])) and not match["rest"]
    is_trailing = not after.strip(".! ") and is_action and not re.search(r"\b(?:s?he|it)$", before)
    return " " if is_between_sentences or is_trailing or (is_action and match["opener"] in "([") else match[0]


def _fold_character(character: str, spoken_symbols: frozenset[str]) -> str:
    """Map styled letters and digits to plain ones, and characters with no pronunciation to a space or ""."""
    if " " <= character <= "~" or character == "°" or character in spoken_symbols:
        return character
    is_styled = unicodedata.decomposition(character).startswith(_STYLED_FORMS) or character in "℃℉ﬀﬁﬂﬃﬄΩK"
    if is_styled and character not in _PUNCTUATION:
        return unicodedata.normalize("NFKC", character)
    category = unicodedata.category(character)
    if category == "Nd":
        return str(unicodedata.digit(character))
    # Joiners, soft hyphens, variation selectors, and the combining strokes that imitate text styles.
    if category == "Cf" or "\ufe00" <= character <= "\ufe0f" or "\u0332" <= character <= "\u0336":
        return ""
    return " " if category in _UNSPOKEN_CATEGORIES else character
