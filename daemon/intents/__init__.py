"""Classifies utterances: local commands, confirmation answers and agent names."""
