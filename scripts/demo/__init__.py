"""A demo that needs no account: `python -m scripts.demo`, which `scripts/run` calls without a Letta URL."""
