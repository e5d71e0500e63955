"""Finds the processes that have an ALSA device open, from `/proc/asound`."""

from pathlib import Path


def list_card_owners(proc_directory: Path = Path("/proc")) -> list[str]:
    """Return `NAME (pid N)` for each process that has a PCM open."""
    owners = set()
    for status_path in proc_directory.glob("asound/card*/pcm*/sub*/status"):
        for line in status_path.read_text().splitlines():
            key, _, pid = (part.strip() for part in line.partition(":"))
            if key == "owner_pid" and (proc_directory / pid).exists():
                owners.add(f"{(proc_directory / pid / 'comm').read_text().strip()} (pid {pid})")
    return sorted(owners)
