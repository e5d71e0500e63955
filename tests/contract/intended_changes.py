"""The deliberate incompatibilities with 0.1.0. CHANGELOG.md gives an upgrade step for each."""

REMOVED = "removed"

INTENDED_CHANGES = {
    "config": {
        "stt.provider enum moonshine": REMOVED,
        "letta.speak default": "auto",
        "memory.letta.learn default": False,
    },
}
"""For each snapshot, maps a property to its new value."""
