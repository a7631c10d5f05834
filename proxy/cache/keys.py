"""Which responses may be kept, and for whom."""

from hashlib import sha256
from typing import Final

from proxy.config.fallback import CacheSettings
from proxy.config.route import RouteSettings
from proxy.messages import Call, Headers, Request
from proxy.messages.harmless import PER_CALL_HEADERS
from proxy.messages.headers import tokens

_NOT_FOR_REUSE: Final = frozenset({b"no-store", b"no-cache", b"must-revalidate", b"proxy-revalidate"})


class Sharing:
    def __init__(self, settings: CacheSettings, route: RouteSettings, upstream: str) -> None:
        self._ignored = PER_CALL_HEADERS | {name.encode() for name in settings.ignore_headers}
        self._untold = self._ignored | {b"*"}  # What a response may vary on, unseen by the key.
        self._heeds_cache_control = not settings.ignore_cache_control
        # The request is seen before the route changes it, so the changes are part of the key.
        changes = (route.upstream, route.rewrite, route.headers.request, route.preserve_host, route.expect)
        prefix = route.match and (route.match.path, route.match.exact)
        rules = (sorted(settings.ignore_headers), settings.ignore_cache_control)
        self._scope = sha256(repr((route.name, upstream, prefix, changes, rules)).encode()).digest()

    def key(self, request: Request, call: Call) -> bytes | None:
        """None for a request that no kept response could stand in for."""
        body = request.body
        if not isinstance(body, bytes) or request.upgrade:
            return None
        # Some clients shuffle their headers. Only the order within one name has a meaning.
        by_name: dict[bytes, bytes] = {}
        for line in request.headers.raw.split(b"\r"):
            name = line[1 : line.find(b":")].lower()
            if name not in self._ignored:
                by_name[name] = by_name[name] + line if name in by_name else line
        fields = list(by_name.values())
        fields.sort()
        # The scope and the identity are digests, and only the body can hold a CR, so no two requests
        # join to the same bytes.
        parts = [self._scope, call.caller.identity, request.host, request.target, b"".join(fields), body]
        return sha256(b"\r".join(parts)).digest()

    def allows(self, request: Request, headers: Headers) -> bool:
        """Looks for a word before it looks up a field, as that is several times cheaper."""
        lines = headers.raw.lower()
        if b"\nset-cookie:" in lines or (b"\nx-sidefuse-" in lines and _is_stand_in(headers)):
            return False
        if b"\nvary:" in lines and not self._untold.isdisjoint(tokens(headers.get(b"vary"))):
            return False
        if not self._heeds_cache_control:
            return True
        return not (
            _forbids_reuse(request.headers, request.headers.raw.lower()) or _forbids_reuse(headers, lines)
        )


def _is_stand_in(headers: Headers) -> bool:
    """A sidefuse further on has made this answer up, or found it bad."""
    return bool(headers.get(b"x-sidefuse-fallback") or headers.get(b"x-sidefuse-reason"))


def _forbids_reuse(headers: Headers, lines: bytes) -> bool:
    if b"no-" not in lines and b"-revalidate" not in lines:
        return False
    return any(each.partition(b"=")[0] in _NOT_FOR_REUSE for each in tokens(headers.get(b"cache-control")))
