"""The configuration: its schema, its file locations and its error messages."""
