"""Builds a ClientTool from a Pydantic model of its arguments."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from roomside.bridge.agent import ClientTool
from roomside.bridge.database import DatabaseError

UNSAVED_NOTICE = " This is in effect, but could not be saved yet, so a restart would undo it. Tell the user."


class ToolArguments(BaseModel):
    """An unknown argument is an error, because ignoring it would do something other than what was asked."""

    model_config = ConfigDict(extra="forbid")


def create_client_tool[A: ToolArguments](
    name: str,
    description: str,
    arguments_model: type[A],
    execute: Callable[[A], str],
    commit_changes: Callable[[], Awaitable[None]] | None = None,
) -> ClientTool:
    """`commit_changes` is awaited before the result of `execute` is returned."""

    async def run_tool(arguments: Mapping[str, Any]) -> str:
        try:
            result = execute(arguments_model.model_validate(arguments))
            if commit_changes:
                await commit_changes()
        except ValidationError as error:
            raise ValueError(
                "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors())
            ) from None
        except DatabaseError:
            return result + UNSAVED_NOTICE
        return result

    schema = arguments_model.model_json_schema()
    # The simplest schema, which every model provider accepts: optional means absent, not null.
    properties = {
        key: {
            keyword: value
            for keyword, value in (field | field.get("anyOf", [{}])[0]).items()
            if keyword in ("type", "description", "enum")
        }
        for key, field in schema["properties"].items()
    }
    parameters = {"type": "object", "properties": properties, "required": schema.get("required", [])}
    return ClientTool(name, description, parameters, run_tool)
