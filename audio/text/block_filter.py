"""Removes from a text stream what spans words and is never spoken: reasoning, tool calls, code and tags.

The output does not depend on how the input is split. Text that may start a construct is withheld until the
construct is identified, for at most MAX_LOOKAHEAD_CHARACTERS.
"""

import re
from typing import NamedTuple

MAX_LOOKAHEAD_CHARACTERS = 300

_MAX_TERMINATOR_CHARACTERS = 40
_TRIGGER = re.compile(r"[<{\[【`~\ue200]")
_TAG = re.compile(
    r"<(?P<closing>/)?(?P<name>[A-Za-z][\w:-]{0,30})"
    r"(?P<attributes>=[\w.-]+|(?:\s+[\w:-]+=(?:\"[^\"]*\"|'[^']*'|[^\s\"'>]+))*)\s*(?P<empty>/)?>"
)
_SPECIAL_TOKEN = re.compile(r"<[|｜][^\s<>]{1,40}[|｜]>")
_REASONING_TAG = re.compile(
    r"(?:\w+:)?(?:think|thinking|thoughts?|reasoning|reflection|scratchpad|analysis|(?:inner|internal)[_-]\w+"
    r"|system[_-]\w+|script|style)"
)
_TOOL_TAG = re.compile(
    r"(?:\w+:)?(?:(?:tool|function)(?:[_-]?(?:calls?|use|code|results?|response))?|invoke)"
)
_INLINE_TAGS = frozenset("a b i u s em strong code span mark small sub sup del ins kbd".split())  # noqa: SIM905
_LINE_BREAK_TAGS = frozenset("p li tr h1 h2 h3 h4 h5 h6".split())  # noqa: SIM905
_OTHER_KNOWN_TAGS = frozenset(
    """br hr pre div ul ol img td th table thead tbody blockquote details summary speak emphasis answer
    response final final_answer output result message end_of_turn eos""".split()  # noqa: SIM905
)
_JSON_START = re.compile(r'\{\s*"([\w-]+)"\s*:')
_JSON_START_PREFIX = re.compile(r'\{\s*(?:"[\w-]*(?:"\s*)?)?')
_TOOL_CALL_KEY = re.compile(r"name|type|id|action|arguments|parameters|(?:tool|function|recipient)\w*")


class _Block(NamedTuple):
    """Text is discarded up to and including a match of the pattern `terminator`."""

    terminator: str
    is_code: bool = False


_DELIMITED_BLOCKS = {
    "<!--": _Block("-->"),
    "[THINK]": _Block(r"\[/THINK\]"),
    "[TOOL_CALLS]": _Block(r"\n|</s>", is_code=True),
    "[INST]": _Block(""),
    "[/INST]": _Block(""),
    "\ue200": _Block("\ue201"),  # ChatGPT's citations
    "<|im_start|>": _Block(r"\n"),
    "<start_of_turn>": _Block(r"\n"),
    "<|start_header_id|>": _Block(r"<\|end_header_id\|>"),
    "<|begin_of_thought|>": _Block(r"<\|end_of_thought\|>"),
    "<|start|>": _Block(r"(?:final|assistant)<\|message\|>"),
    "<|channel|>": _Block(r"final<\|message\|>"),
    "<|python_tag|>": _Block(r"<\|eo[mt]_id\|>", is_code=True),
    "<｜tool▁calls▁begin｜>": _Block("<｜tool▁calls▁end｜>", is_code=True),
}


class BlockFilter:
    """Replaces each run of code blocks and tool calls with `code_notice`, on a line of its own."""

    def __init__(self, code_notice: str) -> None:
        self._code_notice = code_notice
        self._pending = ""
        self._terminator: str | None = None
        self._json_depth = 0
        self._is_in_json_string = False
        self._is_json_escape = False
        self._output: list[str] = []
        self._last_character = "\n"
        self._last_visible_character = "\n"  # a newline counts, other white space does not
        self._is_after_code = False

    def filter_text(self, text: str, *, is_final: bool = False) -> str:
        """Return the part of the text so far that is now known to be speakable."""
        self._pending += text
        while self._pending:
            if self._terminator is not None:
                has_progressed = self._skip_block(self._terminator)
            elif self._json_depth:
                has_progressed = self._skip_json()
            else:
                has_progressed = self._read_text(is_final)
            if not has_progressed:
                break
        output, self._output = "".join(self._output), []
        return output

    def _emit_text(self, text: str) -> None:
        if text:
            self._output.append(text)
            self._last_character = text[-1]
            self._last_visible_character = text.rstrip(" \t")[-1:] or self._last_visible_character
            self._is_after_code = self._is_after_code and not any(map(str.isalnum, text))

    def _emit_code_notice(self) -> None:
        if not self._is_after_code:
            self._emit_text(f"\n{self._code_notice}\n")
            self._is_after_code = True

    def _skip_block(self, terminator: str) -> bool:
        if not (match := re.search(terminator, self._pending, re.IGNORECASE)):
            self._pending = self._pending[-_MAX_TERMINATOR_CHARACTERS:]
            return False
        self._pending, self._terminator = self._pending[match.end() :], None
        return True

    def _skip_json(self) -> bool:
        for index, character in enumerate(self._pending):
            if self._is_json_escape:
                self._is_json_escape = False
            elif character == '"':
                self._is_in_json_string = not self._is_in_json_string
            elif self._is_in_json_string:
                self._is_json_escape = character == "\\"
            elif character in "{}":
                self._json_depth += 1 if character == "{" else -1
                if not self._json_depth:
                    self._pending = self._pending[index + 1 :]
                    return True
        self._pending = ""
        return False

    def _read_text(self, is_final: bool) -> bool:
        """Emit plain text, or consume one construct. Returns False if that needs more input."""
        trigger = _TRIGGER.search(self._pending)
        length = trigger.start() if trigger else len(self._pending)
        if not length:
            window = self._pending[:MAX_LOOKAHEAD_CHARACTERS]
            if not is_final and len(window) < MAX_LOOKAHEAD_CHARACTERS and _may_be_incomplete(window):
                return False
            if construct_length := self._consume_construct(window):
                self._pending = self._pending[construct_length:]
                return True
        self._emit_text(self._pending[: length or 1])
        self._pending = self._pending[length or 1 :]
        return True

    def _consume_construct(self, window: str) -> int:
        """Return the length of the construct or block opener that starts `window`, or 0 if there is none."""
        is_line_start = self._last_visible_character == "\n"
        if window[0] in "`~":
            if not (is_line_start and (fence := re.match(r"`{3,}|~{3,}", window))):
                return 0
            self._start_block(_Block(rf"{re.escape(fence[0][:20])}(?=\s)", is_code=True))
            return fence.end()
        if self._last_character == "`":  # quoted as inline code
            return 0
        for opener, block in _DELIMITED_BLOCKS.items():
            if window.startswith(opener):
                self._start_block(block)
                return len(opener)
        if (key := _JSON_START.match(window)) and (is_line_start or _TOOL_CALL_KEY.fullmatch(key[1])):
            self._emit_code_notice()
            self._json_depth = 1
            return 1
        if citation := re.match(r"【(?:[^】\n]*†[^】\n]*|[\d:, ]+)】", window):
            return citation.end()
        if token := _SPECIAL_TOKEN.match(window):
            self._emit_text(" ")
            return token.end()
        tag = _TAG.match(window, 0, window.find(">") + 1)
        return tag.end() if tag and "\n" not in tag[0] and self._consume_tag(tag) else 0

    def _consume_tag(self, tag: re.Match[str]) -> bool:
        """Returns False for what is probably a placeholder, as in "type <name> here"."""
        name = tag["name"].lower()
        is_opening = not (tag["closing"] or tag["empty"])
        if is_opening and (_REASONING_TAG.fullmatch(name) or _TOOL_TAG.fullmatch(name)):
            self._start_block(_Block(f"</{re.escape(name)}>", is_code=bool(_TOOL_TAG.fullmatch(name))))
        elif name == "sup":
            self._emit_text("^" if is_opening else "")
        elif name in _LINE_BREAK_TAGS:
            self._emit_text("\n")
        elif name not in _INLINE_TAGS:
            is_known = name in _OTHER_KNOWN_TAGS or self._last_visible_character in "\n.!?"
            if is_opening and not (tag["attributes"] or is_known):
                return False
            self._emit_text(" ")
        return True

    def _start_block(self, block: _Block) -> None:
        self._terminator = block.terminator
        if block.is_code:
            self._emit_code_notice()
        else:
            self._emit_text(" ")


def _may_be_incomplete(window: str) -> bool:
    """Whether more input could change which construct, if any, starts `window`."""
    match window[0]:
        case "<":
            return bool(re.fullmatch(r"<(?:[A-Za-z/|｜][^>\n]*|!-?)?", window))
        case "{":
            return bool(_JSON_START_PREFIX.fullmatch(window))
        case "【":
            return not re.search(r"[】\n]", window)
        case "[":
            return any(opener.startswith(window) and opener != window for opener in _DELIMITED_BLOCKS)
        case "`" | "~":
            return not window.strip(window[0])
    return False
