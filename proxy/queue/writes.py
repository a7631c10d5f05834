"""A queued write, and what may be shown of it."""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Final
from urllib.parse import quote

from proxy.messages import Request
from proxy.messages.harmless import masked_headers, masked_target

WAITING: Final = "waiting"
DEAD: Final = "dead"
SUPERSEDED: Final = "superseded"
STATES: Final = (WAITING, DEAD, SUPERSEDED)

# Why a write is a dead letter, beside the outcomes of a delivery.
EXPIRED: Final = "expired"
NO_QUEUE: Final = "no_queue"
OVERTAKEN: Final = "overtaken"
TOO_LARGE: Final = "too_large"

# Whose later write to the same target has landed first.
BY_NOBODY: Final = 0
BY_ANOTHER_CALLER: Final = 1
BY_ITS_CALLER: Final = 2

_NOT_UTF_8: Final = re.compile("[\udc80-\udcff]+")


@dataclass(slots=True)
class Write:
    """Times are seconds since 1970. Ids grow in the order of arrival."""

    id: int
    route: str
    resource: int | None  # Stands for its target. A POST has none, and so no place in any order.
    caller: int
    request: Request
    size: int
    accepted: float
    since: float  # From when its age counts: `accepted`, or an operator's retry.
    state: str = WAITING
    attempts: int = 0
    reason: str = ""  # Why it was queued, or how its last delivery ended.
    failed_at: float | None = None
    faults: int = 0  # How often it has failed while other calls succeeded.
    overtaken: int = BY_NOBODY

    @property
    def key(self) -> str:
        return _text(self.request.headers.get(b"idempotency-key") or b"")

    def shown_target(self, also: Container[str] = ()) -> str:
        """As UTF-8. Any other byte is escaped, which means the same in a URL."""
        target = self.request.target.decode(errors="surrogateescape")
        return masked_target(
            _NOT_UTF_8.sub(lambda odd: quote(odd[0], errors="surrogateescape"), target), also
        )

    def shown_headers(self, also: Container[str] = ()) -> dict[str, str]:
        shown = masked_headers(self.request.headers, also)
        return {name: _text(value.encode("latin-1")) for name, value in shown.items()}


@dataclass(frozen=True, slots=True)
class Landing:
    """A write that its upstream has applied, or may have, and what that means for earlier ones."""

    id: int
    resource: int
    caller: int | None = None  # Whose earlier writes must not follow it. Anyone else's are only marked.
    replaces_on: tuple[str, ...] = ()  # The routes whose writes it provably replaces.

    def replaces(self, route: str, method: bytes) -> bool:
        """A MOVE or a COPY changes more than its target, so nothing replaces one."""
        return route in self.replaces_on and method in (b"PUT", b"PATCH", b"DELETE")


def _text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")
