"""Regenerates the sections of docs/ that are derived from the code: `python -m scripts.write_docs`."""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from roomside.daemon.config.errors import list_config_keys
from roomside.daemon.config.schema import Config
from roomside.daemon.conversation import states
from roomside.daemon.conversation.limits import ConversationLimits

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
GENERATED_SECTION = re.compile(r"(?s)(<!-- drawn from the code -->\n).*(<!-- end -->)")


def render_config_tables() -> str:
    rows_by_section: dict[tuple[str, ...], list[str]] = {}
    for path, field in list_config_keys(Config):
        annotation = field.annotation
        if not field.description or (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
            continue
        choices = get_args(annotation) if get_origin(annotation) is Literal else ()
        are_choices_described = all(f"`{choice}`" in field.description for choice in choices)
        choice_list = (
            "" if are_choices_described else f" One of {', '.join(f'`{each}`' for each in choices)}."
        )
        has_default = not field.default_factory and field.default is not None
        default = f"`{json.dumps(field.default, default=str)}`" if has_default else ""
        row = f"| `{path[-1]}` | {default} | {field.description}{choice_list} |"
        rows_by_section.setdefault(path[:-1], []).append(row)
    return "\n\n".join(
        f"### {f'`[{name}]`' if (name := '.'.join(section)) else 'Top level'}\n\n"
        + "\n".join(["| key | default | meaning |", "|---|---|---|", *rows])
        for section, rows in rows_by_section.items()
    )


def render_state_diagram() -> str:
    lines = ["```mermaid", "stateDiagram-v2"]
    for name in ("input", "playback", "run", "confirmation"):
        table = getattr(states, f"{name.upper()}_TRANSITIONS")
        timeouts = getattr(ConversationLimits(), f"{name}_timeouts")
        node_ids = {state: f"{name}_{state.name.lower()}" for state in table}
        lines += [f"  state {name} {{", f"    [*] --> {node_ids[next(iter(table))]}"]
        for state, transitions in table.items():
            timeout = f" ({timeouts[state]:g} s)" if state in timeouts else ""
            lines.append(f"    {node_ids[state]}: {state.name.lower()}{timeout}")
            lines += [
                f"    {node_ids[state]} --> {node_ids[target]}: {trigger.name.lower()}"
                for trigger, target in transitions.items()
                if target is not state
            ]
        lines.append("  }")
    return "\n".join([*lines, "```"])


def render_pages() -> dict[Path, str]:
    """Return the expected content of each page that has a generated section."""
    sections = {"configuration.md": render_config_tables(), "architecture.md": render_state_diagram()}
    return {
        DOCS_DIRECTORY / name: GENERATED_SECTION.sub(
            lambda match, text=text: f"{match[1]}{text}\n{match[2]}", (DOCS_DIRECTORY / name).read_text()
        )
        for name, text in sections.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a page is stale, and write nothing")
    options = parser.parse_args()
    for path, content in render_pages().items():
        if not options.check:
            path.write_text(content)
        elif path.read_text() != content:
            sys.exit(f"{path.name} is stale: run python -m scripts.write_docs")


if __name__ == "__main__":
    main()
