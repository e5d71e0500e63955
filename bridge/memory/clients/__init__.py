"""Synchronous clients for Letta's archive, Stigmem and Zep. Every failure is a `StoreError`."""
