"""Exponential backoff with jitter, and a circuit breaker, for one store."""

import random
from dataclasses import dataclass

from roomside.bridge.memory.status import WorkerState

FAILURE_THRESHOLD = 5
MAX_BACKOFF_SECONDS = 300.0


@dataclass
class CircuitBreaker:
    """Opens after FAILURE_THRESHOLD consecutive failures, then allows one probe after each backoff."""

    initial_backoff_seconds: float
    failure_count: int = 0
    backoff_deadline: float = 0.0
    rate_limit_deadline: float = 0.0

    @property
    def state(self) -> WorkerState:
        """The worker's state after a failure."""
        return "open" if self.failure_count >= FAILURE_THRESHOLD else "waiting"

    def record_failure(self, now: float) -> None:
        self.failure_count += 1
        exponent = self.failure_count - 1 + (self.failure_count >= FAILURE_THRESHOLD)
        backoff_seconds = min(self.initial_backoff_seconds * 2 ** min(exponent, 20), MAX_BACKOFF_SECONDS)
        self.backoff_deadline = now + backoff_seconds * random.uniform(0.75, 1)

    def record_rate_limit(self, now: float, retry_after_seconds: float) -> None:
        self.rate_limit_deadline = now + retry_after_seconds

    def reset(self) -> None:
        """Close the breaker. A rate limit stays in effect."""
        self.failure_count, self.backoff_deadline = 0, 0.0

    def get_remaining_seconds(self, now: float) -> float:
        return max(self.backoff_deadline, self.rate_limit_deadline, now) - now
