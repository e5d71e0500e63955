"""The limits of timers and alarms. This module has no heavy imports."""

MAX_ITEM_COUNT = 50
"""Of timers, and of alarms, in one room."""
MAX_SECONDS = 366 * 86_400
MAX_NAME_CHARS = 100
