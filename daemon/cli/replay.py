"""`roomside replay`: reports what the room would have heard in a recording."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roomside.daemon.cli.common import (
    ConfigOption,
    LogLevelOption,
    exit_with_error,
    load_config_or_exit,
    sanitize_text,
)

if TYPE_CHECKING:
    from roomside.audio.interfaces import Transcriber
    from roomside.daemon.config.schema import Config

app = typer.Typer()


@app.command("replay")
def replay_recordings(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE", help="Replay these recordings.")],
    config_path: ConfigOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each event.")] = False,
    log_level: LogLevelOption = "error",
) -> None:
    """Run recordings through the room's input chain, and print each wake word and utterance.

    Channel 1 is the microphone. Channel 2, if there is one, is what the loudspeaker played. Each file starts
    in a fresh room. No Letta server or sound card is needed. `roomside doctor --record` makes such a file.
    """
    import asyncio

    from roomside.audio.interfaces import SpeechError
    from roomside.daemon.logs import setup_logging
    from roomside.daemon.speech_models import load_speech_models

    setup_logging(log_level)
    config = load_config_or_exit(config_path)
    try:
        transcriber, _ = load_speech_models(config, needs_synthesizer=False)
        errors = asyncio.run(_print_events(paths, config, transcriber, as_json=as_json))
    except SpeechError as error:
        exit_with_error(str(error))
    if errors:
        exit_with_error("\n".join(errors))


async def _print_events(
    paths: list[Path], config: Config, transcriber: Transcriber, *, as_json: bool
) -> list[str]:
    """Return an error message for each file that cannot be read. The other files are still replayed."""
    from roomside.audio.transports.audio_file import AudioFileError
    from roomside.daemon.replay import replay_file

    errors = []
    for path in paths:
        label = sanitize_text(repr(str(path))[1:-1])
        event_count = 0
        try:
            async for event in replay_file(path, config, transcriber):
                event_count += 1
                if as_json:
                    print(json.dumps(event.to_json() | {"file": str(path)}), flush=True)
                else:
                    text = "" if event.text is None else f": {sanitize_text(event.text) or '(no words)'}"
                    print(f"{label} {event.seconds:8.2f} s  {event.type}{text}", flush=True)
        except AudioFileError as error:
            errors.append(str(error))
            continue
        if not (event_count or as_json):
            print(f"{label}: no events")
    return errors
