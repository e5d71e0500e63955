"""Prints the `--help` page of every command as JSON. One process renders all of them, for speed."""

import io
import json
import re
import sys
from contextlib import redirect_stdout, suppress
from importlib.metadata import entry_points


def collect_help_pages(command):
    (entry_point,) = entry_points(group="console_scripts", name=command[0])
    sys.argv = [*command, "--help"]
    with redirect_stdout(io.StringIO()) as output, suppress(SystemExit):
        entry_point.load()()
    pages = {" ".join(command): output.getvalue()}
    for verb in re.findall(r"^  (\S+)", output.getvalue().partition("\nCommands:\n")[2], re.MULTILINE):
        pages |= collect_help_pages([*command, verb])
    return pages


print(json.dumps(collect_help_pages(["roomside"]) | collect_help_pages(["roomside-satellite"])))
