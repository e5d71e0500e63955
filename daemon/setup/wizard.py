"""Runs the steps of `roomside setup`, writes the config, and restarts the service."""

import os
from pathlib import Path

from roomside.daemon.config.editing import update_config_file
from roomside.daemon.config.files import find_config, get_user_config_path
from roomside.daemon.config.schema import load_config
from roomside.daemon.setup.agents import configure_agents
from roomside.daemon.setup.draft import ConfigDraft, SetupError, SetupOptions
from roomside.daemon.setup.privacy import configure_privacy
from roomside.daemon.setup.prompts import print_line
from roomside.daemon.systemctl import get_service_properties, restart_service, suspend_service


def run_setup(config_path: Path | None, options: SetupOptions) -> None:
    path = find_config(config_path) or get_user_config_path()
    if not os.access(next(parent for parent in path.absolute().parents if os.path.exists(parent)), os.W_OK):
        raise SetupError(f"you may not write {path}: use sudo")
    draft = _create_draft(path, options)
    unit = get_service_properties(path)
    # A running service holds the sound card.
    with suspend_service(unit if options.run_checks else None):
        if options.run_checks and draft.config.audio.transport != "none":
            from roomside.daemon.setup.audio import configure_audio

            configure_audio(draft, options)
        configure_agents(draft, options)
        if options.is_interactive:
            configure_privacy(draft)
        # The service does not inherit this shell's LETTA_TOKEN.
        token = draft.token or (os.environ.get("LETTA_TOKEN") if unit else None)
        update_config_file(path, draft.changes, token=token, for_service=unit is not None)
        print_line(f"Wrote {path}")
    if unit:
        restart_service()
        print_line("Roomside is running.")
    else:
        print_line(f"Start it with: roomside run --config {path}")


def _create_draft(path: Path, options: SetupOptions) -> ConfigDraft:
    draft = ConfigDraft(load_config(path if path.exists() else Path(os.devnull)))
    draft.set_values("letta", url=options.url or draft.config.letta.url)
    if options.microphone or options.loudspeaker:
        draft.set_values("audio", input=options.microphone, output=options.loudspeaker)
    if options.wake_word:
        draft.set_values("wake", word=options.wake_word)
    if options.token:
        draft.set_token(options.token)
    return draft
