"""The limits of rooms and of what they accept. This module has no heavy imports."""

MAX_ROOM_COUNT = 64
MAX_TEXT_CHARS = 20_000
MAX_BACKLOG_COUNT = 32
"""Queued requests and announcements in one room."""
