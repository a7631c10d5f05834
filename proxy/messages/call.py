"""What is known of one call as it moves through the stages."""

import os
from collections.abc import Callable
from typing import Final

from proxy.messages.bodies import Replay
from proxy.messages.logins import Login, logs_in
from proxy.messages.outcomes import Outcome, Response
from proxy.messages.reasons import TIMEOUT, UNKNOWN_ENDS
from proxy.messages.request import Request
from proxy.messages.verdict import Verdict
from proxy.timing import NEVER

_LISTED_ATTEMPTS: Final = 100


class Caller:
    """The other end of a caller's connection."""

    def __init__(
        self,
        listener: str = "",
        address: bytes = b"",
        *,
        trusted: bool = False,
        scheme: bytes = b"http",
        identity: bytes = b"",
    ) -> None:
        self.listener = listener
        self.address = address  # Empty on a unix socket.
        self.trusted = trusted  # Whether its X-Forwarded-* headers are believed.
        self.scheme = scheme
        self.identity = (
            identity  # A digest of its TLS certificate, or a name for its login, if it has either.
        )
        self.version = b"1.1"  # Of HTTP, in its latest request.
        self.is_dismissed = False  # Whether its HTTP/1 connection is to close after this call.
        self.login: Login | None = None

    def note(self, request: Request) -> None:
        """After a login its requests look like anyone's, and only the connection says whose they are."""
        if self.login is None and logs_in(request.headers):
            self.login = Login()
            self.identity = os.urandom(32).hex().encode()

    def leave(self) -> None:
        if self.login is not None:
            self.login.end()


class Timeouts:
    """A route's limits in seconds; `NEVER` for those that are off."""

    def __init__(self, total: float, attempt: float, connect: float, idle: float) -> None:
        self.total = total
        self.attempt = attempt
        self.connect = connect
        self.idle = idle
        self.when_quiet: Timeouts | None = None  # For a tunnel or an event stream.


_UNROUTED: Final = Timeouts(NEVER, NEVER, NEVER, 60.0)


class Call:
    """Time counts from the start of the call, or from when its upload last moved if that is later."""

    def __init__(self, caller: Caller, started: float, upload: Replay | None = None) -> None:
        self.caller = caller
        self.started = started
        self.upload = upload
        self.id = b""
        self.route = ""  # The route that matched, also while a fallback route runs.
        self.is_delivery = False  # Of a queued write, which may fail by its own fault any number of times.
        self.inform: Callable[[Response], None] | None = None  # Passes a 1xx on to the caller.

        # What the caller asked for.
        self.is_grpc = False
        self.patience = NEVER
        self.expires = NEVER  # A gRPC deadline, which no upload moves, and which bounds the answer too.
        self.max_attempts: int | None = None

        # Set anew by each route that the call enters.
        self.timeouts: Timeouts = _UNROUTED
        self.entered = started
        self.is_probe = False
        self.verdict: Verdict | None = None  # Of the attempt whose outcome is being returned.

        self.attempts: list[Verdict] = []  # The first hundred.
        self.attempt_count = 0
        self.hedges = 0
        self.resent_for_free = False  # After a stale connection.
        self.endpoint = ""  # Where the latest attempt went, or is going.
        self.sent = False  # Whether any attempt may have reached an upstream.
        self.maybe_applied = False  # Whether a write may have.
        self.has_unknown_end = False  # Whether such a write got no answer that would tell.
        self.idempotency_key = b""  # The key with which the caller can safely send that write again.
        self.may_repeat = False  # Whether a gRPC call's route lets it be sent twice.
        self.may_land_late = False  # Whether such a write may still be running there.

    def enter(self, timeouts: Timeouts, now: float) -> None:
        self.timeouts = timeouts
        self.entered = now
        self.is_probe = False
        self.verdict = None

    def counted_from(self, moment: float) -> float:
        """`moment`, or the last movement of the upload if that came later."""
        upload = self.upload
        return moment if upload is None or upload.moved_at < moment else upload.moved_at

    @property
    def caller_deadline(self) -> float:
        return min(self.counted_from(self.started) + self.patience, self.expires)

    @property
    def deadline(self) -> float:
        """When the current route must have begun its answer. It moves while the upload does."""
        return min(self.counted_from(self.entered) + self.timeouts.total, self.caller_deadline)

    def attempt_deadline(self, attempt_started: float) -> float:
        return min(self.counted_from(attempt_started) + self.timeouts.attempt, self.deadline)

    def caller_gave_up(self, outcome: Outcome, now: float) -> bool:
        """Whether this is a timeout only because the caller allowed less time than the route does."""
        return (
            outcome.reason == TIMEOUT
            and self.caller_deadline < self.counted_from(self.entered) + self.timeouts.total
            and now + 1e-6 >= self.caller_deadline
        )

    def record(self, request: Request, attempt: Verdict) -> None:
        self.verdict = attempt
        self.attempt_count += 1
        if self.attempt_count <= _LISTED_ATTEMPTS:
            self.attempts.append(attempt)
        if attempt.sent:
            self.note_sent(request, attempt.reason)

    def note_sent(self, request: Request, reason: str) -> None:
        self.sent = True
        if request.is_write:
            self.maybe_applied = True
            self.has_unknown_end = self.has_unknown_end or reason in UNKNOWN_ENDS
            # A 504 is the timeout of a gateway further on.
            self.may_land_late = self.may_land_late or reason in (TIMEOUT, "504", "grpc_deadline_exceeded")

    def waited_on_upstream(self, since: float, now: float) -> float:
        """The time from `since` to `now`, less what the caller's own upload took."""
        if self.upload is not None and self.upload.starved:
            return 0.0
        return now - self.counted_from(since)
