"""The errors of telephone calls."""

MISSING_EXTRA_ISSUE = (
    "sip.server is set, but baresip-python is not installed",
    "Install `roomside[phone]`.",
)


class PhoneError(Exception):
    """An outgoing call failed. The message names the cause."""


class NumberNotAllowedError(PhoneError):
    """The number is not in `sip.allow`."""
