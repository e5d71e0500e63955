"""The `[sip]` section of the config."""

import re
from typing import Annotated, Literal, NamedTuple, Self, cast

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

type SipTransportName = Literal["udp", "tcp", "tls"]

NO_PIN = "none"
DEFAULT_PORTS = {"udp": 5060, "tcp": 5060, "tls": 5061}
_HOST_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}|\[[0-9A-Fa-f:.]+\]"
_SERVER = re.compile(rf"(?:(udp|tcp|tls)://)?({_HOST_PATTERN})(?::([0-9]{{1,5}}))?", re.IGNORECASE)
_USER = re.compile(r"[A-Za-z0-9_.*+-]{1,48}")
_FORMATTED_NUMBER = re.compile(r"\+?[0-9 ().-]+")


class ServerAddress(NamedTuple):
    transport: SipTransportName
    host: str
    """An IPv6 address is in brackets."""
    port: int


def parse_server_address(text: str) -> ServerAddress:
    match = _SERVER.fullmatch(text)
    if not match or not 0 < int(match[3] or 1) < 65536:
        raise ValueError("expected host or host:port, optionally after udp://, tcp:// or tls://")
    transport = cast(SipTransportName, (match[1] or "udp").lower())
    return ServerAddress(transport, match[2], int(match[3] or DEFAULT_PORTS[transport]))


def normalize_number(text: str) -> str:
    """Remove the punctuation of a number such as `+1 (555) 0100`. Raises ValueError if it is invalid."""
    number = re.sub(r"[ ().-]", "", text) if _FORMATTED_NUMBER.fullmatch(text) else text
    if not _USER.fullmatch(number):
        raise ValueError(f"expected a number or SIP user name such as 101 or +15550100, got {text!r:.60}")
    return number


class SipSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    server: str | None = Field(
        None, description="The PBX or provider, as `host:port` for UDP, or after `tcp://` or `tls://`."
    )
    username: str | None = Field(None, pattern=f"^{_USER.pattern}$", description="The extension to register.")
    password: SecretStr | None = Field(None, description="Its password, or the credential `sip_password`.")
    auth_username: str | None = Field(
        None, pattern=r"^[A-Za-z0-9_.+@-]{1,128}$", description="The login, if it is not `username`."
    )
    domain: str | None = Field(
        None, pattern=f"^(?:{_HOST_PATTERN})$", description="The SIP domain, if it is not the server's host."
    )
    allow: tuple[Annotated[str, AfterValidator(normalize_number)], ...] = Field(
        (), description="The numbers that may call and be called."
    )
    # Not a SecretStr: redaction would mark every other occurrence of these few digits, and so reveal them.
    pin: str | None = Field(
        None, repr=False, description='4 to 12 digits that a caller must enter first, or `"none"`.'
    )
    max_calls: int = Field(2, ge=1, le=16, description="How many calls may be open at once.")
    max_call_minutes: float = Field(30, gt=0, le=1440, description="A call is ended after this long.")
    ring_back: bool = Field(
        False, description="Continue a background run after its call ends, and call back with the answer."
    )
    register_seconds: int = Field(60, ge=10, le=3600, description="The lifetime of a registration.")

    @field_validator("server")
    @classmethod
    def _validate_server(cls, server: str | None) -> str | None:
        if server is not None:
            parse_server_address(server)
        return server

    @field_validator("password")
    @classmethod
    def _validate_password(cls, password: SecretStr | None) -> SecretStr | None:
        if password and re.search(r'["\\\x00-\x1f\x7f]', password.get_secret_value()):
            raise ValueError("must not contain a double quote, a backslash or a control character")
        return password

    @field_validator("pin")
    @classmethod
    def _validate_pin(cls, pin: str | None) -> str | None:
        if pin is not None and not re.fullmatch(rf"[0-9]{{4,12}}|{NO_PIN}", pin):
            raise ValueError(f'must be 4 to 12 digits, or "{NO_PIN}"')
        return pin

    @model_validator(mode="after")
    def _validate_required_keys(self) -> Self:
        if self.server and not self.username:
            raise ValueError("username is required with server")
        if self.server and self.allow and not self.pin:
            raise ValueError(f'pin is required with allow, as caller ID can be forged: digits, or "{NO_PIN}"')
        return self
