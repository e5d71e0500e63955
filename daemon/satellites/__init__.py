"""Satellites: rooms whose sound card is on another board."""
