import pytest

from roomside.bridge.agent import PendingToolCall
from roomside.bridge.letta.app_server.tool_policy import is_memory_access
from roomside.bridge.letta.tool_policy import supports_interception

DEVICE_STATUS = {"memory_directory": "/home/a/.letta/memory", "current_working_directory": "/home/a"}
MEMORY = DEVICE_STATUS["memory_directory"]


def create_patch(*lines):
    return {"input": "\n".join(["*** Begin Patch", *lines, "*** End Patch"])}


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (
            {"tool_rules": [{"type": "exit_loop"}, {"type": "continue_loop"}, {"type": "requires_approval"}]},
            True,
        ),
        ({"agent_type": None}, False),
        ({"agent_type": "a_future_type"}, False),
        ({"tool_rules": [{"type": "max_count_per_step"}]}, False),
        ({"tool_rules": [{"type": "required_before_exit"}]}, False),
        ({"tool_rules": [{"type": "a_future_rule"}]}, False),
        ({"tool_rules": [{"type": "exit_loop", "args": {"path": "/other"}}]}, False),
    ],
)
def test_interception_fails_closed(agent, expected):
    assert supports_interception({"agent_type": "letta_v1_agent"} | agent) is expected


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Edit", {"file_path": f"{MEMORY}/system/human.md"}),
        ("Read", {"file_path": ".letta/memory/photo.png"}),
        ("Glob", {"path": MEMORY, "pattern": "**/*.md"}),
        ("Grep", {"path": MEMORY, "pattern": "a..b$"}),
        (
            "ApplyPatch",
            create_patch(f"*** Update File: {MEMORY}/a.md\r", f"*** Move to: {MEMORY}/b.md", "+x"),
        ),
    ],
)
def test_memory_access_is_recognised(tool, arguments):
    assert is_memory_access(PendingToolCall(tool, arguments), DEVICE_STATUS)


@pytest.mark.parametrize("tool", ["Write", "Read"])
@pytest.mark.parametrize(
    "path",
    [f"{MEMORY}/../x.md", f"{MEMORY}2/x.md", f"{MEMORY}/.git/x.md", f"{MEMORY}/$UP/x.md", "x.md", None],
)
def test_other_paths_are_not_memory(tool, path):
    assert not is_memory_access(PendingToolCall(tool, {"file_path": path}), DEVICE_STATUS)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Write", {"file_path": f"{MEMORY}/hook.sh"}),
        ("Bash", {"file_path": f"{MEMORY}/a.md"}),
        ("Grep", {"pattern": "password"}),
        ("Glob", {"path": MEMORY, "pattern": "../../*"}),
        ("Glob", {"path": MEMORY, "pattern": "{a,/etc/*}"}),
        ("ApplyPatch", create_patch()),
        ("ApplyPatch", create_patch(f"*** Add File: {MEMORY}/a.md", "+x", "  *** Delete File: /home/a/b.md")),
        ("ApplyPatch", create_patch(f"*** Update File: {MEMORY}/a.md", "*** Move to: /home/a/b.md")),
        ("ApplyPatch", create_patch(f"*** Add File:  {MEMORY}/a.md")),
    ],
)
def test_calls_that_can_leave_memory_need_approval(tool, arguments):
    assert not is_memory_access(PendingToolCall(tool, arguments), DEVICE_STATUS)
