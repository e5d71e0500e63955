"""The errors of speaker management."""


class SpeakerError(Exception):
    """The message names the cause, for the user."""


class SpeakerNotFoundError(SpeakerError):
    pass
