"""Settings of the process: its admin port, log, shutdown and limits."""

import os
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from proxy.config.addresses import ListenAddress
from proxy.config.base import Settings, Written
from proxy.config.errors import PolicyError
from proxy.config.listeners import default_address
from proxy.config.units import (
    Duration,
    OrUnset,
    Positive,
    PositiveCount,
    PositiveDuration,
    Size,
    is_off,
    parse_text,
)


def _parse_token(value: object) -> SecretStr | None:
    token = "" if value is None or is_off(value) else parse_text(value).strip()
    if not (token.isascii() and token.isprintable()):
        raise ValueError("a token travels in a header, so it must be one line of ASCII")
    return SecretStr(token) if token else None


def _default_token() -> SecretStr | None:
    try:
        return _parse_token(os.environ.get("SIDEFUSE_TOKEN"))
    except ValueError as error:
        raise PolicyError.about("SIDEFUSE_TOKEN", str(error)) from None


Token = Annotated[
    SecretStr | None, Written(_parse_token, {"type": ["string", "number", "boolean", "null"]}, SecretStr)
]  # An empty one counts as none.


class AdminSettings(Settings):
    listen: ListenAddress = Field(default_factory=lambda: default_address("SIDEFUSE_ADMIN_LISTEN", 9901))
    """The admin port's address. Default: SIDEFUSE_ADMIN_LISTEN, or 127.0.0.1:9901."""
    token: Token = Field(default_factory=_default_token)
    """The bearer token that the dashboard and the API ask for. Default: SIDEFUSE_TOKEN."""


class ShutdownSettings(Settings):
    delay: Duration = 0.0
    """How long to go on serving after SIGTERM, while /readyz fails. Default: 0s."""
    timeout: Duration = 20.0
    """How long running calls then get to finish. Default: 20s."""
    new_requests: Literal["refuse", "reject"] = "refuse"
    """After the delay, whether new connections are refused (the default) or answered 503."""


_Access = Literal["failures", "all", "off"]


class LogSettings(Settings):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe events that are logged. Default: info."""
    access: Annotated[
        _Access,
        BeforeValidator(lambda value: "off" if is_off(value) else value, _Access | Literal[False]),
    ] = "failures"
    """Which calls get a line. Default: failures."""
    format: Literal["auto", "json", "text"] = "auto"
    """The default, auto, is text on a terminal and JSON elsewhere."""


def _fits_a_request(size: int) -> int:
    if size < 1024:
        raise ValueError("must be at least 1KiB, or ordinary requests would be refused")
    return size


class LimitSettings(Settings):
    header: Annotated[Size, AfterValidator(_fits_a_request)] = 64 * 1024
    """The largest head of a request or response. Default: 64KiB."""
    header_timeout: PositiveDuration = 10.0
    """How long a caller may take to send a request's head. Default: 10s."""
    connections: PositiveCount = 10_000
    """The most connections from callers at once. Default: 10000."""
    calls: OrUnset[PositiveCount] = None
    """The most calls that run at once. Default: 10000, or `connections` if that is more."""
    streams: PositiveCount = 256
    """The most streams at once on a caller's HTTP/2 connection. Default: 256."""
    replay_body: Size = 1024 * 1024
    """The largest request body that is kept for a retry. Default: 1MiB."""
    buffers: Annotated[Size, Positive] = 64 * 1024 * 1024
    """Memory for all kept bodies together. Default: 64MiB."""

    @property
    def most_calls(self) -> int:
        return self.calls or max(self.connections, 10_000)
