"""The admin API, its web console, and browser voice calls."""
