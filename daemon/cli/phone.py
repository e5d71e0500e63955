"""`roomside call`."""

import json
from typing import Annotated

import typer

from roomside.daemon.cli.admin_client import HostOption, open_admin_client
from roomside.daemon.cli.common import ConfigOption, JsonOption, sanitize_text

app = typer.Typer()


@app.command("call")
def place_call(
    number: Annotated[str, typer.Argument(metavar="NUMBER", help="A number that is in sip.allow.")],
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="The message to speak.")],
    agent: Annotated[str | None, typer.Option("--agent", metavar="NAME", help="Use this agent.")] = None,
    host: HostOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Telephone a number, speak a message, then converse."""
    with open_admin_client(config, host) as client:
        body = {"number": number, "text": " ".join(text), "agent": agent}
        call = client.send_request("POST", "/calls", body, blocking=True)
    print(json.dumps(call) if as_json else sanitize_text(f"{call['number']} answered"))
