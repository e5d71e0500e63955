"""Decides which of Letta Code's own tools, which run on the App Server's host, need a spoken yes."""

import posixpath
import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from roomside.bridge.agent import PendingToolCall, ToolInfo, Trust
from roomside.bridge.letta.messages import Json

BUILT_IN_TOOLS = {"Memory", "Skill", "UpdatePlan", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate"}
"""They access only the agent's own memory, skills and task list."""

_READ_PATH_ARGUMENTS = {
    "Read": "file_path",
    "Glob": "path",
    "Grep": "path",
    "LS": "path",
    "ViewImage": "path",
}
_PATCH_PATH = re.compile(r"\*\*\* (?:Add File|Update File|Delete File|Move to): ?([^\n]*?)\r?$", re.MULTILINE)


def is_memory_access(call: PendingToolCall, device_status: Json) -> bool:
    """Return whether `call` only reads the agent's memory directory, or only edits Markdown files in it."""
    arguments = call.arguments
    if path_argument := _READ_PATH_ARGUMENTS.get(call.tool):
        glob = str(arguments.get("pattern" if call.tool == "Glob" else "glob", ""))
        is_glob_confined = not re.search(r"\.\.|(?:^|[{,(|])[/~]|[$\\]", glob)
        return is_glob_confined and _is_memory_path(arguments.get(path_argument), device_status)
    if call.tool in ("Write", "Edit"):
        paths = [arguments.get("file_path")]
    elif call.tool == "ApplyPatch":
        paths = _PATCH_PATH.findall(str(arguments.get("input")))
    else:
        return False
    return bool(paths) and all(
        _is_memory_path(path, device_status) and str(path).endswith(".md") for path in paths
    )


def _is_memory_path(path: object, device_status: Json) -> bool:
    """Paths that the server would expand, and hidden entries such as `.git` and `..`, do not count."""
    memory_directory = device_status.get("memory_directory")
    if not (memory_directory and isinstance(path, str) and path.isprintable()) or re.search(
        r"^~|[$\\]", path
    ):
        return False
    full_path = PurePosixPath(posixpath.join(device_status.get("current_working_directory") or "", path))
    return full_path.is_relative_to(memory_directory) and not any(
        part.startswith(".") for part in full_path.relative_to(memory_directory).parts
    )


def classify_host_tools(
    loaded_tools: Iterable[str], auto_allowed_tools: Collection[str], trusted_tools: Collection[str]
) -> list[ToolInfo]:
    """Return the tools sorted by name. The server runs `auto_allowed_tools` unasked even in strict mode."""

    def get_trust(name: str) -> Trust:
        if name in BUILT_IN_TOOLS:
            return Trust.BUILT_IN
        if name in trusted_tools:
            return Trust.TRUSTED
        return Trust.UNGUARDED if name in auto_allowed_tools else Trust.NEEDS_APPROVAL

    return [ToolInfo(name, get_trust(name)) for name in sorted({*loaded_tools, *auto_allowed_tools})]
