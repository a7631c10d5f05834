"""A queued write, and what may be shown of it."""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Final
from urllib.parse import unquote

from proxy.messages import Request

WAITING: Final = "waiting"
DEAD: Final = "dead"
SUPERSEDED: Final = "superseded"
STATES: Final = (WAITING, DEAD, SUPERSEDED)

MASK: Final = "***"

# Any other header may be somebody's credential.
_HARMLESS: Final = frozenset(
    {
        "accept",
        "accept-language",
        "content-encoding",
        "content-language",
        "content-type",
        "idempotency-key",
        "if-match",
        "traceparent",
        "tracestate",
        "user-agent",
        "x-correlation-id",
        "x-request-id",
    }
)
# A name is suspect wherever it holds one of these, but for everyday words such as author and design.
_SECRET_NAME: Final = re.compile(
    r"auth(?!or(?!i[sz]))|credential|jwt|key(?!word)|pass(?!enger|age)|pwd|secret|session|token"
    r"|signature|(?<!as)(?<!de)sig",
    re.IGNORECASE,
)


@dataclass(slots=True)
class Write:
    """Times are seconds since 1970. Ids grow in the order of arrival."""

    id: int
    route: str
    resource: int | None  # Writes that share one keep their order. A POST has none.
    request: Request
    size: int
    accepted: float
    since: float  # From when its age counts: `accepted`, or an operator's retry.
    state: str = WAITING
    attempts: int = 0
    reason: str = ""  # Why it was queued, or how its last delivery ended.

    @property
    def key(self) -> str:
        return (self.request.headers.get(b"idempotency-key") or b"").decode("latin-1")

    def masked_target(self, also_shown: Container[str] = ()) -> str:
        """With the values masked of those query parameters that are named like a credential."""
        path, mark, query = self.request.target.decode("latin-1").partition("?")
        return path + mark + "&".join(_masked_parameter(each, also_shown) for each in query.split("&"))

    def masked_headers(self, also_shown: Container[str] = ()) -> dict[str, str]:
        """Names are in lower case."""
        shown = {}
        for spelling, _ in self.request.headers.items():
            name = spelling.decode().lower()
            value = (
                self.request.headers.get(name.encode()) if name in _HARMLESS or name in also_shown else None
            )
            shown[name] = MASK if value is None else value.decode("latin-1")
        return shown


def _masked_parameter(parameter: str, also_shown: Container[str]) -> str:
    spelling, equals, _ = parameter.partition("=")
    name = unquote(spelling)
    is_secret = equals and name not in also_shown and _SECRET_NAME.search(name)
    return f"{spelling}={MASK}" if is_secret else parameter
