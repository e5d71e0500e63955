"""The exception that all store clients raise."""


class StoreError(Exception):
    """A store is unreachable or rejected a request. The message names the cause and contains no secret.

    Attributes:
        fix: The action that the user should take, or an empty string.
        status_code: The HTTP status, if there was a response.
        retry_after_seconds: The delay that the `Retry-After` header requested.
        may_be_in_flight: Whether the store may still be processing the request.
    """

    def __init__(
        self,
        message: str,
        fix: str = "",
        *,
        status_code: int | None = None,
        retry_after_seconds: float | None = None,
        may_be_in_flight: bool = False,
    ) -> None:
        super().__init__(message)
        self.fix = fix
        self.status_code = status_code
        self.retry_after_seconds = retry_after_seconds
        self.may_be_in_flight = may_be_in_flight

    @property
    def is_payload_rejected(self) -> bool:
        """Whether the request body is at fault, so that a retry would fail too."""
        return self.status_code in (400, 413, 422)

    @property
    def is_rate_limited(self) -> bool:
        return self.status_code == 429

    @property
    def may_have_committed(self) -> bool:
        return self.may_be_in_flight or (self.status_code or 0) >= 500


class ResponseTooLargeError(StoreError):
    """A response body exceeds the client's size limit."""
