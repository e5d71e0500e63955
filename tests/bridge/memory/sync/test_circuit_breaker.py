from roomside.bridge.memory.sync.circuit_breaker import CircuitBreaker


def test_breaker_backs_off_opens_and_keeps_rate_limit_after_reset():
    breaker, states, backoffs = CircuitBreaker(1), [], []
    for _ in range(2000):
        breaker.record_failure(0)
        states.append(breaker.state)
        backoffs.append(breaker.get_remaining_seconds(0))
    assert states[:6] == ["waiting"] * 4 + ["open"] * 2
    assert backoffs[0] <= 1 < backoffs[3] <= 8 < backoffs[4]
    assert 200 < backoffs[-1] <= 300
    breaker.record_rate_limit(0, 30)
    breaker.reset()
    assert breaker.get_remaining_seconds(10) == 20
