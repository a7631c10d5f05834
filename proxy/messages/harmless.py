"""What of a request may be shown, or sent to a party that it was not meant for.

A credential can go by any name, so these lists hold what is known to be harmless and all else is secret.
"""

import re
from collections.abc import Container
from typing import Final
from urllib.parse import unquote

from proxy.messages.headers import Headers

MASK: Final = "***"

# These change with each call and say nothing of who makes it.
PER_CALL_HEADERS: Final = frozenset(
    b"""
    b3 request-id sentry-trace traceparent tracestate uber-trace-id x-amzn-trace-id
    x-b3-flags x-b3-parentspanid x-b3-sampled x-b3-spanid x-b3-traceid x-cloud-trace-context x-correlation-id
    x-datadog-parent-id x-datadog-sampling-priority x-datadog-tags x-datadog-trace-id
    x-envoy-attempt-count x-envoy-expected-rq-timeout-ms x-request-id x-request-start
    x-sidefuse-max-attempts x-sidefuse-reason
    """.split()
)

# Referer, Baggage and Sec-WebSocket-Protocol are left out, since each is known to carry tokens.
HARMLESS_HEADERS: Final = PER_CALL_HEADERS | frozenset(
    b"""
    accept accept-charset accept-encoding accept-language cache-control pragma prefer priority user-agent
    content-digest content-disposition content-encoding content-language content-md5 content-range
    content-type depth expect idempotency-key last-event-id max-forwards x-http-method-override
    if-match if-modified-since if-none-match if-range if-unmodified-since range
    access-control-request-headers access-control-request-method origin x-requested-with
    sec-fetch-dest sec-fetch-mode sec-fetch-site sec-fetch-user
    sec-websocket-extensions sec-websocket-key sec-websocket-version
    grpc-accept-encoding grpc-encoding grpc-timeout x-grpc-web
    forwarded via x-forwarded-for x-forwarded-host x-forwarded-proto
    """.split()
)

HARMLESS_PARAMETERS: Final = frozenset(
    """
    action api-version count dry_run expand fields force format id include lang language limit locale
    offset order order_by page page_size per_page pretty size sort sort_by type v version
    """.split()  # noqa: SIM905
)

_BARE_PATH: Final = re.compile(rb"[^?;#]{0,512}")
_PATH_PARAMETER: Final = re.compile(r"(?<=;)[^;/]+")
_QUERY_PARAMETER: Final = re.compile(r"[^&]+")


def is_harmless_header(name: str) -> bool:
    return name.lower().encode() in HARMLESS_HEADERS


def is_harmless_parameter(name: str) -> bool:
    return name.lower() in HARMLESS_PARAMETERS


def harmless_headers(headers: Headers, also: Container[str] = ()) -> Headers:
    """Less every field that may hold a credential. `also` names more to keep, in lower case."""
    kept = []
    for line in headers.raw.split(b"\r\n")[1:]:
        name = line[: line.find(b":")].lower()
        if name in HARMLESS_HEADERS or name.decode("latin-1") in also:
            kept.append(b"\r\n" + line)
    return Headers(b"".join(kept))


def masked_headers(headers: Headers, also: Container[str] = (), mask: str = MASK) -> dict[str, str]:
    """Every field by its name in lower case, with `mask` for each value that may hold a credential."""
    values: dict[str, list[str]] = {}
    for name, value in headers.items():
        values.setdefault(name.decode("latin-1").lower(), []).append(value.decode("latin-1"))
    return {
        name: ", ".join(each) if is_harmless_header(name) or name in also else mask
        for name, each in values.items()
    }


def masked_target(target: str, also: Container[str] = (), mask: str = MASK) -> str:
    """With `mask` for each value that may hold a credential, in the query or after a `;` in the path."""

    def masked(parameter: re.Match[str]) -> str:
        spelling, _, value = parameter[0].partition("=")
        name = unquote(spelling)
        # A harmless name vouches for no parameter within its value, as in `page=2;token=...`.
        if name in also or (is_harmless_parameter(name) and "=" not in unquote(value)):
            return parameter[0]
        # What has no value may be a token itself, and base64 can end in `=`.
        return f"{spelling}={mask}" if value.strip("=") else mask

    target, hash_mark, _ = target.partition("#")
    path, mark, query = target.partition("?")
    shown = _PATH_PARAMETER.sub(masked, path) + mark + _QUERY_PARAMETER.sub(masked, query)
    return f"{shown}#{mask}" if hash_mark else shown


def bare_path(target: bytes) -> str:
    """For what is said of every call: the target up to its first parameter, and at most 512 bytes."""
    match = _BARE_PATH.match(target)
    assert match is not None
    return match[0].decode("latin-1")
