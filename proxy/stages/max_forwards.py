"""Max-Forwards, by which an OPTIONS or TRACE request picks the hop that answers (RFC 9110, section 7.6.2)."""

from proxy.messages import Headers, Request, Response
from proxy.messages.dates import dated
from proxy.messages.harmless import harmless_headers
from proxy.messages.problem import ALLOW

_MOST = 2**31 - 1


def hops_left(headers: Headers) -> int | None:
    """None unless it is one number."""
    written = headers.get(b"max-forwards")
    if written is None or not written.isdigit():
        return None
    return min(int(written.lstrip(b"0")[:11] or b"0"), _MOST)


async def answer_here(request: Request, version: bytes) -> Response:
    if request.method == b"OPTIONS":
        return Response(200, dated(ALLOW))
    # A script must not learn its browser's credentials from this (section 9.3.8).
    fields = harmless_headers(request.headers, frozenset({"max-forwards"})).raw
    echo = b"TRACE %b HTTP/%b\r\nHost: %b%b\r\n\r\n" % (request.target, version, request.host, fields)
    return Response(200, dated(Headers(b"\r\nContent-Type: message/http")), echo)
