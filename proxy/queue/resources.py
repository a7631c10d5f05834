"""Which writes change the same thing, which come from the same caller, and which replace others.

Stored writes carry these numbers. A change to how a resource is made needs a change to `Resources.rule`.
"""

from hashlib import sha256
from operator import itemgetter

from proxy.config.route import RouteSettings
from proxy.messages import NO_HEADERS, Handler, Headers, Request
from proxy.messages.harmless import HARMLESS_HEADERS
from proxy.messages.paths import decoded
from proxy.stages.rewrite import Rewrite


class Resources:
    """A resource is an upstream, a host, and a target as that upstream sees it, by whichever route."""

    def __init__(self, route: RouteSettings, upstream: str, guarded: Handler) -> None:
        fixed_path, self._method = (
            (route.rewrite.path, route.rewrite.method) if route.rewrite else (None, None)
        )
        self.upstream = upstream.encode()
        # A fixed path would make one resource of all that callers tell apart.
        self._rewrite = Rewrite(route, guarded) if Rewrite.is_needed(route) and fixed_path is None else None
        rule = (upstream, self._rewrite and (route.upstream, route.rewrite, route.match))
        self.rule = _number(repr(rule).encode())  # While it stays, so do the resources.
        # Routes that differ in these may send like requests to different ends, or in different names.
        self.edits = (route.headers.request, fixed_path, self._method)

    def of(self, request: Request) -> int | None:
        return None if request.method == b"POST" else self.at(request.host, request.target)

    def at(self, host: bytes, target: bytes) -> int:
        if self._rewrite is not None:
            target = self._rewrite.apply(Request(b"PUT", target, host, NO_HEADERS)).target
        path, _, query = target.partition(b"?")
        return _number(b"\n".join((self.upstream, host.lower(), query, decoded(path))))

    def replaces(self, request: Request) -> bool:
        """Whether it leaves nothing of what was there. A PUT may be partial: RFC 9110, section 14.5."""
        return (
            request.method in (b"PUT", b"DELETE")
            and self._method in (None, request.method)
            and request.headers.get(b"content-range") is None
            and request.headers.get(b"x-http-method-override") is None
        )


def caller_of(headers: Headers, identity: bytes = b"") -> int:
    """One caller has one certificate, one address, and the same in each header that may name somebody."""
    telling = []
    for line in headers.raw.split(b"\r\n")[1:]:
        name, _, value = line.partition(b":")
        if (name := name.lower()) not in HARMLESS_HEADERS:
            telling.append((name, value.strip(b" \t")))
    telling.sort(key=itemgetter(0))
    address = (headers.get(b"x-forwarded-for") or b"").partition(b",")[0]
    return _number(b"\n".join([address, *map(b":".join, telling), identity.hex().encode()]))


def _number(text: bytes) -> int:
    return int.from_bytes(sha256(text).digest()[:8], signed=True)
