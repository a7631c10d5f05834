"""The rule on writes, which keeps a retry, a hedge or a fallback from applying one twice."""

from proxy.config.resilience import Idempotent
from proxy.messages import Call, Replay, Request
from proxy.messages.logins import logs_in


def may_resend(request: Request, call: Call, idempotent: Idempotent) -> bool:
    """Whether the request may go to an upstream now, given what earlier attempts may have done."""
    if isinstance(request.body, Replay) and not request.body.replayable:
        return False
    if call.sent and call.attempt_count and logs_in(request.headers):
        return False  # Its token is good once, and a second try would turn the failure into a 401.
    if not call.sent or (not call.maybe_applied and idempotent != "never"):
        return True
    # A read that a rewrite turned into a write was applied as that write.
    return (request.is_write or idempotent == "always") and is_repeatable(
        request, idempotent, call.may_land_late
    )


def is_repeatable(request: Request, idempotent: Idempotent, may_land_late: bool = False) -> bool:
    """Whether the request may be sent again after an upstream has had it."""
    if idempotent in ("always", "never"):
        return idempotent == "always"
    if not request.is_write or (idempotent == "key" and request.headers.get(b"idempotency-key")):
        return True
    # A PUT or DELETE that timed out may still land, after a later one has succeeded.
    return request.method in (b"PUT", b"DELETE") and not may_land_late


def may_hedge(request: Request, call: Call, idempotent: Idempotent) -> bool:
    """Whether two copies of the request may be under way at once, which asks more than a resend does."""
    if isinstance(request.body, Replay) or request.wants_tunnel or idempotent == "never":
        return False
    if call.caller.login is not None:  # The second copy would go on a connection that is not logged in.
        return False
    return (idempotent == "always" or not request.is_write) and may_resend(request, call, idempotent)
