from roomside.bridge.memory.sync.throttle import ActivityThrottle


def test_activity_pauses_requests_and_then_limits_their_rate():
    now = 0
    throttle = ActivityThrottle(lambda: now)
    assert throttle.is_request_allowed(waiting_since=0)
    throttle.set_busy(True)
    now = 59
    throttle.set_busy(True)
    assert not throttle.is_request_allowed(waiting_since=0)
    now = 61
    assert throttle.is_request_allowed(waiting_since=0)
    assert not throttle.is_request_allowed(waiting_since=60)
    throttle.set_busy(False)
    assert throttle.is_request_allowed(waiting_since=61)
