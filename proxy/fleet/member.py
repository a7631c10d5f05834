"""One member, read by a task of its own. A view takes what was last heard, and never waits for anyone."""

import asyncio
import logging
import random
import time
from collections.abc import Mapping
from typing import Final

import aiohttp
from pydantic import BaseModel, TypeAdapter, ValidationError

from proxy.fleet.client import GARBLED, SILENT, UNREACHABLE, MemberClient, Trouble, expect, read_body
from proxy.fleet.jvm import read_stream
from proxy.fleet.targets import Target
from proxy.telemetry.status import RouteStatus, Status, is_open

log = logging.getLogger(__name__)

CONNECTING: Final = "connecting"
LIVE: Final = "live"
GONE: Final = "gone"

INTERVAL: Final = 0.75  # With the reading and the merging, a change shows within a second.
SILENT_AFTER: Final = 3.0
_PAUSE_AFTER_RUBBISH: Final = 3.0

_STATUS: Final = TypeAdapter(Status)
_ROUTE: Final = TypeAdapter(RouteStatus)


class _Problem(BaseModel):
    detail: str


class Member:
    def __init__(self, target: Target, session: aiohttp.ClientSession) -> None:
        self.target = target
        self.name = target.name
        self.skew = 0.0  # What to add to its times, to have them on this clock.
        self.open_routes: set[str] = set()
        self._status: Status | None = None
        self._heard_at = time.monotonic()
        self._trouble: Trouble | None = None
        self._client = MemberClient(target, session)
        self._task = asyncio.create_task(self._read_forever())

    @property
    def age(self) -> float:
        """Seconds since it was last heard."""
        return time.monotonic() - self._heard_at

    @property
    def state(self) -> str:
        if self._trouble is not None:
            return self._trouble.state
        return SILENT if self.age > SILENT_AFTER else LIVE if self._status else CONNECTING

    @property
    def status(self) -> Status | None:
        """None unless it is live: old figures must not pass for current ones."""
        return self._status if self.state == LIVE else None

    @property
    def detail(self) -> str:
        if self._trouble is not None:
            return self._trouble.detail
        return f"no answer for {self.age:.0f}s" if self.state == SILENT else ""

    def leave(self) -> None:
        self._task.cancel()
        self._status, self._trouble = None, Trouble(GONE, "discovery no longer lists it")

    async def act(self, route: str, action: str, query: Mapping[str, str]) -> tuple[bool, str]:
        """Whether it is done, and what came of it in words."""
        if self.target.is_hystrix:
            return False, "a Hystrix stream can only be read"
        try:
            async with self._client.open("POST", f"/api/breakers/{route}/{action}", query) as response:
                body = await read_body(response)
            if response.status != 200:
                return False, _Problem.model_validate_json(body).detail[:200]
            changed = _ROUTE.validate_json(body)
        except Trouble as trouble:
            return False, trouble.detail + ("; it may yet take effect" if trouble.state == SILENT else "")
        except ValidationError:
            return False, f"it answered {response.status}, and not as a sidecar does"
        if self._status is not None:
            self._keep(
                {
                    **self._status,
                    "routes": [changed if each["name"] == route else each for each in self._status["routes"]],
                }
            )
        return True, changed["breaker"]["summary"] if changed["breaker"] else ""

    async def _read_forever(self) -> None:
        # Members that were found together drift apart, so that their answers do not all come at once.
        pause = INTERVAL * random.random()
        while True:
            began = time.monotonic()
            try:
                await (self._follow() if self.target.is_hystrix else self._poll())
            except Trouble as trouble:
                if self._trouble is None:
                    log.warning("member lost", extra={"member": self.name, "detail": trouble.detail})
                # Made anew, as the one that was raised holds on to the answer.
                self._status, self._trouble = None, Trouble(trouble.state, trouble.detail)
            if self.state == GARBLED:
                await asyncio.sleep(_PAUSE_AFTER_RUBBISH)
            await asyncio.sleep(began + pause - time.monotonic())
            pause = INTERVAL

    async def _poll(self) -> None:
        async with self._client.open("GET", "/api/status") as response:
            expect(response, "application/json")
            body = await read_body(response)
        try:
            self._hear(_STATUS.validate_json(body))
        except ValidationError:
            raise Trouble(GARBLED, "its answer is not a sidecar's status") from None

    async def _follow(self) -> None:
        async with self._client.open("GET", "") as response:
            expect(response, "text/event-stream")
            await read_stream(response.content, self._hear)
        raise Trouble(UNREACHABLE, "its stream ended")

    def _hear(self, status: Status) -> None:
        if self._trouble is not None:
            log.info("member back", extra={"member": self.name})
        self._trouble, self._heard_at = None, time.monotonic()
        self.skew = time.time() - status["at"]
        self._keep(status)

    def _keep(self, status: Status) -> None:
        self._status = status
        self.open_routes = {route["name"] for route in status["routes"] if is_open(route)}
