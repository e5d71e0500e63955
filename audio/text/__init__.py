"""Converts reply text into speakable clauses."""
