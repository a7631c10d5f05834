"""The `cache` step: keeps the last good responses, and gives them back during a failure."""

from collections.abc import Awaitable
from functools import lru_cache, partial
from typing import Final

from proxy.cache import uploads
from proxy.cache.conditions import CONDITIONS, caller_has, rules_out
from proxy.cache.keys import Read
from proxy.cache.responses import Responses, Verdict
from proxy.cache.store import Cache, Entry
from proxy.cache.terms import earlier_age
from proxy.config.fallback import StepSettings
from proxy.config.policy import Policy
from proxy.messages import Allowance, Call, Handler, Headers, Outcome, Request, Response, Stream
from proxy.messages.harmless import PER_CALL_HEADERS
from proxy.messages.kept_bodies import Copied
from proxy.messages.paths import resource_path
from proxy.messages.reasons import UNKNOWN_ENDS
from proxy.store_errors import StoreError
from proxy.timing import Clock

_REFUSALS: Final = frozenset({"204", "401", "403", "404", "410", "451"})
_REDIRECTS: Final = frozenset({"301", "302", "303", "307", "308"})  # As to a login page.
_OF_THE_FIRST_CALL: Final = (
    b"age",
    b"authentication-info",
    b"proxy-authentication-info",
    b"x-sidefuse-attempts",
    *PER_CALL_HEADERS,
)
_OF_THE_BODY: Final = (b"content-encoding", b"content-language", b"content-type")


class LastGood:
    def __init__(
        self,
        step: StepSettings,
        policy: Policy,
        responses: Responses,
        inner: Handler,
        clock: Clock,
        allowance: Allowance,
    ) -> None:
        self._methods: set[bytes] = {b"GET", b"HEAD", *step.answered_methods}
        self._no_longer_theirs = _REFUSALS | (_REDIRECTS - step.answered_outcomes)
        self._heeded: set[str] = {"200", "207", "304", *self._no_longer_theirs}
        self._max_entry = policy.stores.cache.max_entry
        self._largest_upload = policy.limits.replay_body
        self._responses = responses
        self._inner = inner
        self._clock = clock
        self._allowance = allowance

    async def handle(self, request: Request, call: Call) -> Outcome:
        ticket = self._responses.cache.ticket()
        outcome = await self._inner(request, call)
        if outcome.reason not in self._heeded or request.method not in self._methods or request.wants_tunnel:
            return outcome
        upload = request.body
        body = upload if isinstance(upload, bytes) else await uploads.arrived(upload)
        if body is None or not isinstance(outcome, Response):
            return outcome
        read = Read(self._responses.keys, request, body, call.caller.identity)
        if outcome.status == 200 or outcome.status == 207:
            return outcome if request.method == b"HEAD" else self._keep(read, outcome, call.entered, ticket)
        if outcome.status != 304:
            self._responses.drop(read, False)
        elif not body:  # So that the renewals that wait hold no uploads.
            renew = partial(self._responses.renew, read, outcome.headers, call.entered, ticket)
            self._responses.cache.renewals.add(read.own, renew)
        return outcome

    async def answer(self, request: Request, call: Call, reason: str) -> Outcome | None:
        upload, responses = request.body, self._responses
        if isinstance(upload, bytes):
            body: bytes | None = upload
        else:
            body = await uploads.awaited(upload, self._largest_upload, request, call)
        if body is None or request.wants_tunnel:
            return None
        read = Read(responses.keys, request, body, call.caller.identity)
        response = None
        if not (responses.heeds_cache_control and read.wants_no_kept_response):
            try:
                entry = await responses.find(read, call.caller_deadline)
            except StoreError:
                responses.counts.lookups["error"] += 1
                return None
            response = None if entry is None else self._served(read, entry)
        responses.counts.lookups["miss" if response is None else "hit"] += 1
        return response

    def _keep(self, read: Read, response: Response, begun: float, ticket: int) -> Response:
        verdict = self._responses.judge(read, response.headers)
        entry = Entry(read.path, response.headers.raw, b"", begun, verdict.life, response.status)
        body = response.body
        if verdict.life <= 0 or (response.status == 207 and read.is_cacheable):
            self._store(read, verdict, entry, ticket, None)
        elif not isinstance(body, Stream):
            self._store(read, verdict, entry, ticket, body)
        elif body.length is not None and body.length > self._max_entry:
            self._store(read, verdict, entry, ticket, None)
        else:
            store = partial(self._store, read, verdict, entry, ticket)
            return response.replace(body=Copied(body, self._max_entry, self._allowance, store))
        return response

    def _store(self, read: Read, verdict: Verdict, entry: Entry, ticket: int, body: bytes | None) -> None:
        if body is None or len(body) > self._max_entry:
            self._responses.counts.not_kept += 1
            self._responses.drop(read, verdict.is_personal)  # The one that is kept is no longer the last.
        else:
            entry.body = body
            self._responses.keep(read, verdict, entry, ticket)

    def _served(self, read: Read, entry: Entry) -> Response | None:
        """Judged anew, since the policy may have changed, or another sidecar's may have kept it."""
        kept, age = Headers(entry.headers), self._clock() - entry.begun
        verdict = self._responses.judge(read, kept)
        if age >= verdict.life or (entry.group and not verdict.is_shared):
            return None
        fields, age_on_arrival = _reusable(entry.headers)
        headers = Headers(b"%b\r\nAge: %d" % (fields, age_on_arrival + int(age)))
        if not CONDITIONS.isdisjoint(read.names):
            if rules_out(read.headers, kept) or not read.is_cacheable:
                return None
            if caller_has(read.headers, kept):
                return Response(304, headers.without(*_OF_THE_BODY))
        return Response(entry.status, headers, entry.body)


@lru_cache(maxsize=64)
def _reusable(raw: bytes) -> tuple[bytes, int]:
    """The headers less those that told of the first call, and the age that the response had then."""
    headers = Headers(raw)
    return headers.without(*_OF_THE_FIRST_CALL).raw, earlier_age(headers)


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
                or (call.maybe_applied and outcome.reason in UNKNOWN_ENDS)
                or any(attempt.reason in UNKNOWN_ENDS for attempt in call.attempts)
            )
            return outcome
        finally:
            if changed:
                self._cache.evict(resource_path(request.path))
