"""The `cache` step: keeps each caller's last good response, and gives it back during a failure."""

from collections.abc import Awaitable
from functools import lru_cache, partial
from typing import Final

from proxy.cache.keys import Sharing
from proxy.cache.store import Cache, Entry
from proxy.messages import Allowance, Call, Handler, Headers, Outcome, Request, Response, Stream
from proxy.messages.harmless import PER_CALL_HEADERS
from proxy.messages.kept_bodies import Copied
from proxy.messages.paths import resource_path
from proxy.messages.reasons import BAD_BODY, CANCELLED, PROTOCOL, RESET, TIMEOUT
from proxy.stages.fallback.counts import Counts
from proxy.store_errors import StoreError
from proxy.timing import Clock

_NO_LONGER_THEIRS: Final = frozenset({"204", "401", "403", "404", "410"})
_MAY_HAVE_APPLIED: Final = frozenset({TIMEOUT, RESET, PROTOCOL, BAD_BODY, CANCELLED, "504"})


class LastGood:
    def __init__(
        self,
        sharing: Sharing,
        max_age: float,
        max_entry: int,
        cache: Cache,
        counts: Counts,
        inner: Handler,
        clock: Clock,
        allowance: Allowance,
    ) -> None:
        self._sharing = sharing
        self._max_age = max_age
        self._max_entry = max_entry
        self._cache = cache
        self._counts = counts
        self._inner = inner
        self._clock = clock
        self._allowance = allowance

    async def handle(self, request: Request, call: Call) -> Outcome:
        ticket = self._cache.ticket()
        outcome = await self._inner(request, call)
        is_good = outcome.reason == "200" and request.method == b"GET"
        is_gone = not is_good and outcome.reason in _NO_LONGER_THEIRS and request.method in (b"GET", b"HEAD")
        key = self._sharing.key(request, call) if is_good or is_gone else None
        if key is None or not isinstance(outcome, Response):
            return outcome
        body = outcome.body
        if is_gone or not self._sharing.allows(request, outcome.headers):
            self._cache.forget(key)
            return outcome
        entry = Entry(resource_path(request.path), outcome.headers.raw, b"", call.entered, self._max_age)
        if not isinstance(body, Stream):
            self._store(key, entry, ticket, body)
        elif body.length is not None and body.length > self._max_entry:
            self._cache.forget(key)
        else:
            store = partial(self._store, key, entry, ticket)
            return outcome.replace(body=Copied(body, self._max_entry, self._allowance, store))
        return outcome

    async def answer(self, request: Request, call: Call, reason: str) -> Outcome | None:
        key = self._sharing.key(request, call)
        if key is None:
            return None
        try:
            entry = await self._cache.backend.get(key, resource_path(request.path), call.caller_deadline)
        except StoreError:
            self._counts.lookups["error"] += 1
            return None
        if entry is None or (age := self._clock() - entry.begun) > self._max_age:
            self._counts.lookups["miss"] += 1
            return None
        self._counts.lookups["hit"] += 1
        headers, earlier_age = _reusable(entry.headers)
        return Response(200, Headers(b"%b\r\nAge: %d" % (headers, earlier_age + int(age))), entry.body)

    def _store(self, key: bytes, entry: Entry, ticket: int, body: bytes | None) -> None:
        if body is None or len(body) > self._max_entry:
            self._cache.forget(key)  # The one that is kept is no longer the last.
        else:
            entry.body = body
            self._cache.put(key, entry, ticket)


@lru_cache(maxsize=64)
def _reusable(raw: bytes) -> tuple[bytes, int]:
    """The headers less those that told of the first call, and the age that the response had then."""
    headers = Headers(raw)
    age = headers.get(b"age") or b""
    seconds = int(age[:10]) if age.isdigit() else 0
    return headers.without(b"age", b"x-sidefuse-attempts", *PER_CALL_HEADERS).raw, seconds


class Evict:
    """Drops every caller's response for a path once a write has changed it, or may have."""

    def __init__(self, cache: Cache, inner: Handler) -> None:
        self._cache = cache
        self._inner = inner

    def handle(self, request: Request, call: Call) -> Awaitable[Outcome]:
        return self._write(request, call) if request.is_write else self._inner(request, call)

    async def _write(self, request: Request, call: Call) -> Outcome:
        changed = True  # Also if the caller leaves before the answer.
        try:
            outcome = await self._inner(request, call)
            changed = (
                outcome.status < 400
                or (request.method == b"DELETE" and outcome.reason in ("404", "410"))
                or (call.maybe_applied and outcome.reason in _MAY_HAVE_APPLIED)
                or any(attempt.reason in _MAY_HAVE_APPLIED for attempt in call.attempts)
            )
            return outcome
        finally:
            if changed:
                self._cache.evict(resource_path(request.path))
