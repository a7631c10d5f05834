"""How an attempt can end. One vocabulary serves policies, metrics, logs and error bodies.

A response's reason is its status as text, such as "503", or else a gRPC status other than OK.
"""

from typing import Final

# The proxy turned the call away.
CIRCUIT_OPEN: Final = "circuit_open"
OVERLOADED: Final = "overloaded"
RATE_LIMITED: Final = "rate_limited"

# The upstream gave no usable answer.
CONNECT: Final = "connect"
TIMEOUT: Final = "timeout"
RESET: Final = "reset"
PROTOCOL: Final = "protocol"
BAD_BODY: Final = "bad_body"

# No policy can name these, and none is held against an upstream.
BAD_REQUEST: Final = "bad_request"
NO_ROUTE: Final = "no_route"
SHUTTING_DOWN: Final = "shutting_down"
INTERNAL: Final = "internal"
CANCELLED: Final = "cancelled"  # An attempt whose caller left, or that lost to a hedge.

REJECTIONS: Final = frozenset({CIRCUIT_OPEN, OVERLOADED, RATE_LIMITED})
FAULTS: Final = frozenset({CONNECT, TIMEOUT, RESET, PROTOCOL, BAD_BODY})
# After one of these, a request that was sent may well have been applied.
UNKNOWN_ENDS: Final = frozenset({TIMEOUT, RESET, PROTOCOL, BAD_BODY, CANCELLED, "504"})

# gRPC's statuses, in the order of their codes.
GRPC_STATUSES: Final = tuple(
    f"grpc_{name}"
    for name in """
        ok cancelled unknown invalid_argument deadline_exceeded not_found already_exists permission_denied
        resource_exhausted failed_precondition aborted out_of_range unimplemented internal unavailable
        data_loss unauthenticated
    """.split()  # noqa: SIM905
)
GRPC_OK: Final = "grpc_ok"
GRPC_ERRORS: Final = frozenset(GRPC_STATUSES) - {GRPC_OK}
# Those that speak of the upstream's health, as a 5xx does. The others speak of the one call.
GRPC_FAILURES: Final = frozenset(
    {"grpc_unknown", "grpc_deadline_exceeded", "grpc_internal", "grpc_unavailable", "grpc_data_loss"}
)

# What the caller gets for a failure: the status, and the error type of RFC 9209, section 2.3.
ANSWERS: Final[dict[str, tuple[int, str]]] = {
    CIRCUIT_OPEN: (503, "destination_unavailable"),
    OVERLOADED: (503, "connection_limit_reached"),
    RATE_LIMITED: (429, "http_request_error"),
    CONNECT: (502, "destination_unavailable"),
    TIMEOUT: (504, "http_response_timeout"),
    RESET: (502, "connection_terminated"),
    PROTOCOL: (502, "http_protocol_error"),
    BAD_REQUEST: (400, "http_request_error"),
    NO_ROUTE: (404, "destination_not_found"),
    SHUTTING_DOWN: (503, "proxy_internal_response"),
    INTERNAL: (500, "proxy_internal_error"),
}
