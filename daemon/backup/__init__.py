"""Backups of the config and the state, for moving to another machine or SD card."""
