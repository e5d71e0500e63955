"""Emulated raw `hw` cards with one fixed configuration each, which can be unplugged: see raw_cards.c."""

import shutil
import subprocess
from hashlib import sha256
from pathlib import Path

from tests.support import tools


def _build_library():
    source = Path(__file__).with_suffix(".c")
    library = tools.CACHE_DIRECTORY / f"raw-cards-{sha256(source.read_bytes()).hexdigest()[:8]}.so"
    if not library.exists():
        if not (shutil.which("gcc") and Path("/usr/include/alsa/asoundlib.h").exists()):
            tools.skip_or_fail("raw cards need gcc and libasound2-dev")
        library.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source, "-lasound"], check=True)
    return library


class RawCards:
    """Give `env` to a child process. The cards' audio goes through `sound_card`."""

    def __init__(self, sound_card, directory):
        self.directory = directory
        directory.mkdir()
        self.env = sound_card.env | {"LD_PRELOAD": str(_build_library()), "RAW_CARDS": str(directory)}

    def plug_card(
        self, index, name, pcm="default", rate=48_000, channels=2, sample_format="S16_LE", card_id=None
    ):
        """`pcm` is a PCM of the virtual card. The ALSA id is `card_id`, or else `name`."""
        fields = (name, card_id or name, pcm, sample_format, rate, channels)
        (self.directory / str(index)).write_text("|".join(map(str, fields)))

    def unplug_card(self, index):
        (self.directory / str(index)).unlink()

    def set_stalled(self, index, is_stalled=True):
        marker = self.directory / f"{index}.stalled"
        marker.touch() if is_stalled else marker.unlink()
