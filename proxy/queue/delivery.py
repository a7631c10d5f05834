"""Where a queued write goes, and what the outcome there means for it."""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from enum import Enum, auto
from typing import Final, Protocol

from proxy.config.fallback import PublishSettings
from proxy.messages import BrokenStream, Call, Caller, Failure, Handler, Outcome, Stream
from proxy.messages.reasons import BAD_BODY, CONNECT, REJECTIONS
from proxy.policy.backoff import retry_after
from proxy.queue.writes import TOO_LARGE, Write
from proxy.timing import Clock
lazy from proxy.queue.broker import Broker

_TRY_AGAIN: Final = frozenset({408, 409, 425, 429})
_DRAINED_SECONDS: Final = 1.0


class Verdict(Enum):
    DELIVERED = auto()
    FAILED = auto()  # It may succeed later.
    PUT_OFF = auto()  # The same, and the write is not to blame: the other end is away, or asks for time.
    DEAD = auto()  # It would be refused again.
    TURNED_AWAY = auto()  # By the route's own breaker or limits, so nothing was tried.


@dataclass(frozen=True)
class Receipt:
    verdict: Verdict
    reason: str = ""
    retry_after: float = 0.0


class Courier(Protocol):
    async def deliver(self, write: Write) -> Receipt: ...


class ToUpstream:
    def __init__(self, guarded: Handler, clock: Clock) -> None:
        self._guarded = guarded
        self._clock = clock

    async def deliver(self, write: Write) -> Receipt:
        call = Call(Caller(), self._clock())
        call.route = write.route
        call.id = write.request.headers.get(b"x-request-id") or b""
        call.is_delivery = True
        call.max_attempts = 1  # The relay does the retrying, at its own pace.
        outcome = await self._guarded(write.request, call)
        if isinstance(outcome, Failure):
            if outcome.reason in REJECTIONS:
                return Receipt(Verdict.TURNED_AWAY, outcome.reason, outcome.retry_after or 0.0)
            return Receipt(Verdict.PUT_OFF if outcome.reason == CONNECT else Verdict.FAILED, outcome.reason)
        if isinstance(outcome.body, Stream):
            await _drain(outcome.body)
        if outcome.status >= 500 or outcome.status in _TRY_AGAIN:
            wait = retry_after(outcome.headers, time.time())
            verdict = Verdict.PUT_OFF if wait or outcome.status == 429 else Verdict.FAILED
            return Receipt(verdict, outcome.reason, wait)
        return Receipt(Verdict.DELIVERED if is_applied(outcome) else Verdict.DEAD, outcome.reason)


def is_applied(outcome: Outcome) -> bool:
    """Of the redirects only a 303 says that a write was made; a 302 may lead to a login page."""
    return (outcome.status < 300 or outcome.status == 303) and outcome.reason != BAD_BODY


async def _drain(body: Stream) -> None:
    """Reading a short body to its end keeps its connection for the next delivery."""
    try:
        with contextlib.suppress(BrokenStream, TimeoutError):
            async with asyncio.timeout(_DRAINED_SECONDS):
                while await body.read():
                    pass
    finally:
        body.close()


class ToBroker:
    """Offline there is no broker, and every write counts as confirmed."""

    def __init__(self, settings: PublishSettings, offline: bool) -> None:
        self._broker = None if offline else Broker(settings)

    async def deliver(self, write: Write) -> Receipt:
        reason = None if self._broker is None else await self._broker.publish(write)
        if reason is None:
            return Receipt(Verdict.DELIVERED)
        return Receipt(Verdict.DEAD if reason == TOO_LARGE else Verdict.PUT_OFF, reason)

    async def close(self) -> None:
        if self._broker is not None:
            await self._broker.close()
