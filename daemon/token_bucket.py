"""Rate limiting."""

import time


class TokenBucket:
    """Starts full with `capacity` tokens, and refills at `tokens_per_second`."""

    def __init__(self, capacity: float, tokens_per_second: float) -> None:
        self._capacity, self._tokens_per_second = capacity, tokens_per_second
        self._token_count, self._updated_at = capacity, time.monotonic()

    def try_consume(self, token_count: float = 1) -> bool:
        now = time.monotonic()
        refill = (now - self._updated_at) * self._tokens_per_second
        self._token_count, self._updated_at = min(self._capacity, self._token_count + refill), now
        if token_count > self._token_count:
            return False
        self._token_count -= token_count
        return True
