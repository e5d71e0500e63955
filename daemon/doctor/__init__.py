"""`roomside doctor`: read-only checks of everything that the daemon depends on."""
