"""The base class of the transports that replace a sound card in tests."""


class FakeTransport:
    """It never fails, and buffers no output. A subclass adds `run`."""

    muted = False
    has_loudspeaker = True

    def clear_output_buffer(self):
        return 0

    def set_muted(self, muted):
        self.muted = muted

    def get_health_issue(self):
        return None
