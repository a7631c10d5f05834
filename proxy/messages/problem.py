"""The proxy's own answers, as problem details (RFC 9457) with a Proxy-Status (RFC 9209).

A gRPC caller gets a gRPC status in their place.
"""

import json
import math
from http import HTTPStatus
from typing import Final

from proxy.messages import grpc
from proxy.messages.call import Call
from proxy.messages.dates import dated
from proxy.messages.headers import Headers
from proxy.messages.outcomes import Failure, Response

ALLOW: Final = Headers(b"\r\nAllow: GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS")


def problem(failure: Failure, call: Call) -> Response:
    lines = b"\r\nProxy-Status: sidefuse; error=" + failure.error.encode()
    if call.attempt_count > 1:
        lines += b"\r\nX-Sidefuse-Attempts: %d" % call.attempt_count
    if call.id:
        lines += b"\r\nX-Request-Id: " + call.id
    if call.is_grpc:
        lines += b"\r\nX-Sidefuse-Maybe-Applied: " + (b"true" if call.maybe_applied else b"false")
        head = Headers(b"\r\nContent-Type: application/grpc" + lines)
        return Response(200, dated(head.plus(grpc.status_of(failure, call))))

    body = {
        "title": HTTPStatus(failure.status).phrase,
        "status": failure.status,
        "detail": failure.detail,
        "route": call.route or None,
        "reason": failure.reason,
        "attempts": [{"reason": each.reason, "ms": round(each.seconds * 1000, 1)} for each in call.attempts],
        "maybe_applied": call.maybe_applied,
    }
    if call.maybe_applied and call.idempotency_key:
        body["idempotency_key"] = call.idempotency_key.decode(errors="replace")
    lines += b"\r\nContent-Type: application/problem+json\r\nCache-Control: no-store"
    lines += b"\r\nX-Sidefuse-Reason: " + failure.reason.encode()
    if failure.retry_after is not None:
        lines += b"\r\nRetry-After: %d" % max(1, math.ceil(failure.retry_after))
    if failure.status == HTTPStatus.METHOD_NOT_ALLOWED:
        lines += ALLOW.raw
    return Response(failure.status, dated(Headers(lines)), json.dumps(body).encode() + b"\n")
