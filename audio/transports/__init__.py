"""Transports: the audio I/O of a room."""
