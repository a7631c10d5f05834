"""What gRPC adds to HTTP: a status of its own, and a deadline. See its PROTOCOL-HTTP2.md."""

import math
import re
from typing import Final
from urllib.parse import quote

from proxy.messages import reasons
from proxy.messages.bodies import BrokenStream
from proxy.messages.call import Call
from proxy.messages.headers import Headers
from proxy.messages.outcomes import Failure
from proxy.messages.request import Request

_CONTENT_TYPE: Final = re.compile(rb"application/grpc(?:[+; ]|\Z)", re.IGNORECASE)
_TIMEOUT: Final = re.compile(rb"(\d{1,18})([HMSmun])")
_SECONDS: Final = {b"H": 3600.0, b"M": 60.0, b"S": 1.0, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_LONGEST: Final = 99_999_999  # A timeout has eight digits at most.
_REASONS: Final = {b"%d" % code: reason for code, reason in enumerate(reasons.GRPC_STATUSES)}

_OWN_STATUSES: Final = {
    reasons.RATE_LIMITED: "grpc_resource_exhausted",
    reasons.TIMEOUT: "grpc_deadline_exceeded",
    reasons.PROTOCOL: "grpc_internal",
    reasons.BAD_REQUEST: "grpc_internal",
    reasons.INTERNAL: "grpc_internal",
    reasons.NO_ROUTE: "grpc_unimplemented",
}

# By HTTP/2's error code. A stream that was refused was never sent, and does not come this way.
_RESETS: Final = {0x8: "grpc_cancelled", 0xB: "grpc_resource_exhausted", 0xC: "grpc_permission_denied"}

_HTTP_STATUSES: Final = {
    400: "grpc_internal",
    401: "grpc_unauthenticated",
    403: "grpc_permission_denied",
    404: "grpc_unimplemented",
    429: "grpc_unavailable",
    502: "grpc_unavailable",
    503: "grpc_unavailable",
    504: "grpc_unavailable",
}


def is_content_type(value: bytes | None) -> bool:
    """gRPC-Web is not gRPC: it has its status in the body, and passes as any HTTP does."""
    return value is not None and _CONTENT_TYPE.match(value) is not None


def is_call(request: Request) -> bool:
    return request.accepts_trailers and is_content_type(request.headers.get(b"content-type"))


def read_timeout(value: bytes) -> float | None:
    """Seconds; None if it is not a timeout."""
    match = _TIMEOUT.fullmatch(value)
    return None if match is None else min(int(match[1]) * _SECONDS[match[2]], float(_LONGEST))


def write_timeout(seconds: float) -> bytes:
    """Rounded up, so that the upstream never gives up before the caller does."""
    milliseconds = max(math.ceil(seconds * 1000), 1)
    return b"%dm" % milliseconds if milliseconds <= _LONGEST else b"%dS" % min(math.ceil(seconds), _LONGEST)


def reason_in(fields: Headers) -> str:
    """The outcome that a head or trailers report, such as `grpc_ok`; empty if they report none."""
    status = fields.get(b"grpc-status")
    return "" if status is None else _REASONS.get(status, "grpc_unknown")


def reason_for(failure: Failure, call: Call) -> str:
    """How a gRPC caller is told of the proxy's own answer."""
    if failure.reset_code >= 0:
        return _RESETS.get(failure.reset_code, "grpc_internal")
    if failure.status == 408:
        return "grpc_deadline_exceeded"
    if failure.status == 431:
        return "grpc_resource_exhausted"
    # Clients take UNAVAILABLE for leave to send the call again (gRFC A6).
    otherwise = "grpc_internal" if call.maybe_applied and not call.may_repeat else "grpc_unavailable"
    return _OWN_STATUSES.get(failure.reason, otherwise)


def reason_for_http(status: int) -> str:
    """What a client makes of an answer that has no gRPC status. See http-grpc-status-mapping.md."""
    return _HTTP_STATUSES.get(status, "grpc_unknown")


def broken_by(error: BrokenStream) -> Failure:
    return Failure(error.reason, error.detail, sent=True, reset_code=error.reset_code)


def status_of(failure: Failure, call: Call) -> Headers:
    code = reasons.GRPC_STATUSES.index(reason_for(failure, call))
    message = quote(failure.detail, safe=" ,.:;'`()/")
    lines = f"\r\nGrpc-Status: {code}\r\nGrpc-Message: {message}\r\nX-Sidefuse-Reason: {failure.reason}"
    if failure.retry_after is not None:
        lines += f"\r\nGrpc-Retry-Pushback-Ms: {max(math.ceil(failure.retry_after * 1000), 0)}"
    return Headers(lines.encode())


def pushback(fields: Headers) -> float:
    """The seconds that an upstream asks a retry to wait. Any value but a count forbids the retry."""
    value = fields.get(b"grpc-retry-pushback-ms")
    if value is None:
        return 0.0
    return int(value) / 1000 if value.isdigit() and len(value) < 16 else math.inf
