"""`roomside say --dry-run`."""

from pathlib import Path

from roomside.daemon.cli.common import load_config_or_exit, sanitize_text


def print_spoken_text(text: str, config_path: Path | None) -> None:
    """Print `text` as it would be synthesized. This needs no daemon, no model and no `[letta]`."""
    from roomside.audio.text.spoken_text import get_spoken_text

    config = load_config_or_exit(config_path)
    print(sanitize_text(get_spoken_text(text, config.language, config.tts.pronunciations)))
