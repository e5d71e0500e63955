"""Removes model syntax that leaks into assistant text when a server lacks the model's chat template.

Reasoning blocks become reasoning. Tool calls written as text and special tokens are dropped. The result
does not depend on how the text is split into deltas, with one exception: text before a closing reasoning
tag that was never opened counts as reasoning only if it has not been returned yet.
"""

import re
from typing import NamedTuple


class Segment(NamedTuple):
    text: str
    is_reasoning: bool = False


class _Block(NamedTuple):
    """A span that is not spoken. It ends with a match of `end_pattern`, or with the step."""

    end_pattern: re.Pattern[str]
    is_reasoning: bool = False


def _create_block(*end_markers: str, is_reasoning: bool = False) -> _Block:
    return _Block(re.compile("|".join(map(re.escape, end_markers)), re.IGNORECASE), is_reasoning)


_REASONING_MARKERS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|channel>": "<channel|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",
}
_TOOL_TAGS = (
    *("tool_call", "tool_calls", "toolcall", "tool_use", "tool_code", "tool_response"),
    *("function_call", "function_calls", "minimax:tool_call", "seed:tool_call"),
)
_HARMONY_END_MARKERS = ("final<|message|>", "assistant<|message|>", "<|end|>", "<|call|>")
_BLOCKS = {
    **{start: _create_block(end, is_reasoning=True) for start, end in _REASONING_MARKERS.items()},
    **{f"<{tag}>": _create_block(f"</{tag}>") for tag in _TOOL_TAGS},
    "<function": _create_block("</function>"),
    "```tool": _create_block("```"),
    "[tool_calls]": _create_block("</s>"),
    "[tool_request]": _create_block("[end_tool_request]"),
    "<|tool_call>": _create_block("<tool_call|>"),
    "<|python_tag|>": _create_block("<|eom_id|>", "<|eot_id|>"),
    "<|tool_calls_section_begin|>": _create_block("<|tool_calls_section_end|>"),
    "<|tool▁calls▁begin|>": _create_block("tool▁calls▁end|>", "tool▁calls▁end\uff5c>"),
    # Role headers.
    "<|im_start|>": _create_block("\n", " "),
    "<start_of_turn>": _create_block("\n", " "),
    "<|start_header_id|>": _create_block("<|end_header_id|>"),
    "<|start|>": _create_block(*_HARMONY_END_MARKERS),
    "<|channel|>": _create_block(*_HARMONY_END_MARKERS),
}
_MAX_END_MARKER_CHARS = 32
_SPECIAL_TOKEN = re.compile(
    rf"<\|.*>|<.*\|>|</?s>|<(?:bos|eos|pad|unk|end_of_turn)>|\[/?inst\]|</(?:{'|'.join(_TOOL_TAGS)})>"
)

_TRIGGER = re.compile(r"[<\[{`◁]")
_JSON_PREFIX = r"(?:```(?:json)?\s{0,20})?(?:\[\s{0,20})?"
_MARKER = re.compile(
    r"<[^<>\s]{1,80}>|\[/?[A-Z_]{1,20}\]|◁/?think▷|```tool_\w{1,10}\s"
    rf"""|(?P<json>{_JSON_PREFIX}\{{\s{{0,20}}["'])"""
)
_MARKER_PREFIX = re.compile(
    r"<[^<>\s]{0,80}|\[/?[A-Z_]{0,20}|◁/?[a-z]{0,5}|`{1,2}|```\w{0,15}" rf"|{_JSON_PREFIX}(?:\{{\s{{0,20}})?"
)
_CLOSING_FENCE = re.compile(r"\s{0,20}```")
_CLOSING_FENCE_PREFIX = re.compile(r"\s{0,20}`{0,2}")
_CALL_KEY = re.compile(r"""["'](?:tool_calls?|function_call)["']\s{0,20}:""")
_NAME_KEY = re.compile(r"""["'](?:name|tool|tool_name|function|action|recipient_name)["']\s{0,20}:""")
_ARGUMENTS_KEY = re.compile(
    r"""["'](?:arguments|args|parameters|params|input|tool_input|action_input)["']\s{0,20}:"""
)
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def remove_unprintable(text: str) -> str:
    """Remove lone surrogates, and control characters other than tab and newline."""
    return _UNPRINTABLE.sub("", text)


class _JsonScanner:
    """Collects one JSON value, which may be malformed, until its brackets balance."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self._depth = 0
        self._quote = ""
        self._is_escaped = False

    def scan_text(self, text: str, start: int) -> int | None:
        """Return the index after the value, or None if the value continues beyond `text`."""
        for index in range(start, len(text)):
            character = text[index]
            if self._is_escaped:
                self._is_escaped = False
            elif self._quote:
                self._is_escaped = character == "\\"
                self._quote = "" if character == self._quote else self._quote
            elif character in "\"'":
                self._quote = character
            elif character in "[{":
                self._depth += 1
            elif character in "]}":
                self._depth -= 1
                if self._depth == 0:
                    self.parts.append(text[start : index + 1])
                    return index + 1
        self.parts.append(text[start:])
        return None


class ModelTextFilter:
    """Filters the text of one step. Ordinary text is returned at once, and a possible marker is held."""

    def __init__(self, *, expects_unopened_reasoning: bool = False, detects_json: bool = True) -> None:
        """With `expects_unopened_reasoning`, all text is held until a reasoning tag or `flush`."""
        self.found_unopened_reasoning = False
        """The chat template opened the reasoning block, so only its closing tag was in the text."""
        self._is_holding = expects_unopened_reasoning
        self._detects_json = detects_json
        self._buffer = ""
        self._segments: list[Segment] = []
        self._block: _Block | None = None
        self._json_scanner: _JsonScanner | None = None
        self._expects_closing_fence = False

    def feed(self, delta: str) -> list[Segment]:
        """Return the segments that `delta` completes."""
        self._process_text(self._buffer + remove_unprintable(delta), is_final=False)
        return [] if self._is_holding else self._take_segments()

    def flush(self) -> list[Segment]:
        """Return what is still held at the end of the step."""
        self._process_text(self._buffer, is_final=True)
        self._finish_json()
        return self._take_segments()

    def _take_segments(self) -> list[Segment]:
        segments, self._segments = self._segments, []
        return [segment for segment in segments if segment.text]

    def _process_text(self, text: str, *, is_final: bool) -> None:
        """Run the current state's handler, which returns the next index, until it makes no progress."""
        index = 0
        while index < len(text):
            if self._block:
                next_index = self._process_block(self._block, text, index, is_final)
            elif self._json_scanner:
                next_index = self._process_json(self._json_scanner, text, index)
            else:
                next_index = self._process_plain_text(text, index, is_final)
            if next_index == index:
                break
            index = next_index
        self._buffer = text[index:]

    def _process_block(self, block: _Block, text: str, index: int, is_final: bool) -> int:
        if match := block.end_pattern.search(text, index):
            self._block = None
            content_end, next_index = match.span()
        else:
            content_end = next_index = (
                len(text) if is_final else max(index, len(text) - _MAX_END_MARKER_CHARS)
            )
        if block.is_reasoning:
            self._segments.append(Segment(text[index:content_end], is_reasoning=True))
        return next_index

    def _process_json(self, scanner: _JsonScanner, text: str, index: int) -> int:
        if (end_index := scanner.scan_text(text, index)) is None:
            return len(text)
        self._finish_json()
        return end_index

    def _finish_json(self) -> None:
        if self._json_scanner is None:
            return
        text, self._json_scanner = "".join(self._json_scanner.parts), None
        if _CALL_KEY.search(text) or (_NAME_KEY.search(text) and _ARGUMENTS_KEY.search(text)):
            self._expects_closing_fence = text.startswith("```")
        else:
            inner_filter = ModelTextFilter(detects_json=False)
            self._segments += [*inner_filter.feed(text), *inner_filter.flush()]

    def _process_plain_text(self, text: str, index: int, is_final: bool) -> int:
        if self._expects_closing_fence:
            if not is_final and _CLOSING_FENCE_PREFIX.fullmatch(text, index):
                return index
            self._expects_closing_fence = False
            if fence := _CLOSING_FENCE.match(text, index):
                return fence.end()
        trigger = _TRIGGER.search(text, index)
        end_index = trigger.start() if trigger else len(text)
        if end_index == index:
            if marker := _MARKER.match(text, index):
                if marker["json"] and self._detects_json:
                    self._json_scanner = _JsonScanner()
                    return self._process_json(self._json_scanner, text, index)
                if self._process_marker(marker[0]):
                    return marker.end()
            elif _MARKER_PREFIX.fullmatch(text, index):
                if not is_final:
                    return index
                if text.startswith(("<|", "<\uff5c"), index):  # A truncated special token.
                    return len(text)
            end_index += 1
        self._segments.append(Segment(text[index:end_index]))
        return end_index

    def _process_marker(self, marker: str) -> bool:
        """Apply `marker`, and return False if it is ordinary text."""
        marker = marker.lower().replace("\uff5c", "|")
        if marker.startswith(("<function=", "```tool_")):
            marker = re.split("[=_]", marker)[0]
        if block := _BLOCKS.get(marker):
            self._block = block
            self._is_holding = self._is_holding and not block.is_reasoning
        elif marker in _REASONING_MARKERS.values():
            self.found_unopened_reasoning, self._is_holding = True, False
            self._segments = [Segment(segment.text, is_reasoning=True) for segment in self._segments]
        else:
            return bool(_SPECIAL_TOKEN.fullmatch(marker))
        return True
