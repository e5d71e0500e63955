"""Formats an approval request as a question that a listener can answer."""

from collections.abc import Mapping

from roomside.bridge.agent import PendingToolCall
from roomside.daemon.agent.approval import ApprovalRequest
from roomside.daemon.conversation.spoken_values import format_omitted_count, spell_name, spell_value
from roomside.daemon.intents.phrases import Phrases, list_placeholders

MAX_VALUE_LENGTH = 200
MAX_DETAILED_VALUE_LENGTH = 1000
MAX_ARGUMENT_WORD_COUNT = 4
"""After the first argument, the short question speaks whole ones up to this many words."""


def format_question(
    request: ApprovalRequest, phrases: Phrases, templates: Mapping[str, str], *, is_detailed: bool = False
) -> str:
    """`templates` describe a call by tool name. The detailed question ignores them, and omits no argument."""
    if request.read_back_text is not None:
        return phrases.format_phrase("read_back", text=request.read_back_text.rstrip(" .?!"))
    descriptions = (
        _describe_call(
            call, phrases, None if is_detailed else templates.get(call.tool), is_detailed=is_detailed
        )
        for call in request.tool_calls
    )
    actions = phrases.format_phrase("also").join(descriptions)
    return phrases.format_phrase("approve", agent=request.agent, actions=actions)


def _describe_call(
    call: PendingToolCall, phrases: Phrases, template: str | None, *, is_detailed: bool
) -> str:
    max_length = MAX_DETAILED_VALUE_LENGTH if is_detailed else MAX_VALUE_LENGTH
    values = {
        name: spell_value(value, phrases, max_length, is_detailed=is_detailed)
        for name, value in call.arguments.items()
        if value is not None
    }
    if template and list_placeholders(template) <= values.keys():
        return template.format_map(values)
    if not values:
        return spell_name(call.tool)
    arguments = [_label_value(spell_name(name), value, phrases) for name, value in values.items()]
    spoken = arguments if is_detailed else _select_arguments(arguments)
    if len(spoken) < len(arguments):
        spoken.append(format_omitted_count(len(arguments) - len(spoken), phrases))
    return phrases.format_phrase("action", tool=spell_name(call.tool), arguments=", ".join(spoken))


def _label_value(name: str, value: str, phrases: Phrases) -> str:
    """Omit a `name` that the value's summary already says, as in "a path ending in list dot txt"."""
    for key in ("path", "identifier"):
        summary_prefix = phrases.format_phrase(key, suffix="")
        if value.startswith(summary_prefix) and name in summary_prefix.lower().split():
            return value
    return f"{name} {value}"


def _select_arguments(arguments: list[str]) -> list[str]:
    """Select the first argument, whatever its length, and those after it that fit the word budget."""
    selected, word_count = [arguments[0]], 0
    for argument in arguments[1:]:
        if word_count + len(argument.split()) <= MAX_ARGUMENT_WORD_COUNT:
            word_count += len(argument.split())
            selected.append(argument)
    return selected
