"""Reads the allow rules saved on the App Server's host, which take precedence over strict mode."""

from roomside.bridge.letta.app_server.runtime import Runtime
from roomside.bridge.letta.errors import MessageLimitError
from roomside.bridge.letta.messages import Json, parse_json


async def fetch_auto_allowed_tools(runtime: Runtime) -> set[str]:
    """Return the tool name of each allow rule that no `alwaysAsk` or `deny` rule overrides entirely."""
    working_directory = runtime.device_status["current_working_directory"]
    paths = {f"{working_directory}/.letta/settings.json", f"{working_directory}/.letta/settings.local.json"}
    home, separator, _ = (runtime.device_status["memory_directory"] or "").rpartition("/.letta/")
    if separator:
        paths |= {f"{home}/.letta/settings.json", f"{home}/.config/letta/settings.json"}
    allowed_tools: set[str] = set()
    overriding_rules: set[str] = set()
    for path in paths:
        permissions = _parse_permissions(await runtime.connection.read_file(path))
        allowed_tools.update(rule.partition("(")[0].strip() for rule in permissions.get("allow") or ())
        overriding_rules.update(permissions.get("alwaysAsk") or (), permissions.get("deny") or ())
    return allowed_tools - overriding_rules


def _parse_permissions(content: str | None) -> Json:
    """The server ignores a missing or malformed settings file, so this does too."""
    try:
        return dict(parse_json((content or "").encode())["permissions"])
    except ValueError, LookupError, TypeError, MessageLimitError:
        return {}
