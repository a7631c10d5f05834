"""The keys of a request: its caller's own, and those that it shares with all who ask for the same thing.

Sidecars of 0.1.0 may use the same Redis, so the own key of a plain GET stays as it was there. They know
no other key, and so never find a response that is shared or is not a GET's.
"""

import re
from functools import cache
from hashlib import sha256
from typing import Final

from proxy.cache.conditions import CONDITIONS
from proxy.cache.layouts import Layouts
from proxy.cache.terms import directives
from proxy.config.fallback import CacheSettings
from proxy.config.route import RouteSettings
from proxy.messages import Request
from proxy.messages.harmless import PER_CALL_HEADERS
from proxy.messages.paths import resource_path

# These say neither who calls nor what for. Any other header may.
_UNKEYED: Final = PER_CALL_HEADERS | CONDITIONS | {b"cache-control", b"pragma"}

# These say what is asked for, as the target and the body do, and no upstream names them in Vary.
_SUBJECT: Final = Layouts(
    {
        b"content-encoding",
        b"content-language",
        b"content-type",
        b"x-forwarded-host",
        b"x-forwarded-port",
        b"x-forwarded-prefix",
        b"x-forwarded-proto",
        b"x-http-method-override",
        b"x-original-url",
        b"x-rewrite-url",
    }.__contains__
)
_LOWER_CASE: Final = bytes(range(256)).lower()
_FORWARDED_TO: Final = re.compile(rb"(?i)(?:host|proto)=[^;,]*")


@cache
def _all_but(unkeyed: frozenset[bytes]) -> Layouts:
    """Routes share these, so that their memory does not grow with the number of routes."""
    return Layouts(lambda name: name not in unkeyed)


class Keys:
    def __init__(self, settings: CacheSettings, route: RouteSettings, upstream: str) -> None:
        unkeyed = _UNKEYED | {name.encode() for name in settings.ignore_headers}
        self.layouts = _all_but(unkeyed)
        self.untold: frozenset[bytes] = unkeyed | {b"*"}  # What a response may vary on, unseen by the key.
        # The request is seen before the route changes it, so the changes are part of the key.
        changes = (route.upstream, route.rewrite, route.headers.request, route.preserve_host, route.expect)
        prefix = route.match and (route.match.path, route.match.exact)
        rules = (sorted(settings.ignore_headers), settings.ignore_cache_control)
        self.scope = sha256(repr((route.name, upstream, prefix, changes, rules)).encode()).digest()


class Read:
    """A request whose whole body is known.

    In what is digested, the scope and the identity are digests and only the body can hold a CR, so no two
    requests join to the same bytes.
    """

    def __init__(self, keys: Keys, request: Request, body: bytes, identity: bytes) -> None:
        self.headers = request.headers
        self.path = resource_path(request.path)
        self.is_get = request.method == b"GET" or request.method == b"HEAD"
        self._request = request
        self._body = body
        self._scope = keys.scope if self.is_get else keys.scope + request.method
        self._lines = request.headers.raw.split(b"\r")
        self._layout = keys.layouts.of(self._lines)
        self.names = self._layout.places
        self.own = self._digest(identity, self._layout.pick(self._lines))

    @property
    def is_cacheable(self) -> bool:
        """Whether HTTP defines caching for its method. WebDAV answers vary in ways that Vary does not say."""
        return self.is_get or self._request.method == b"QUERY"

    @property
    def wants_no_kept_response(self) -> bool:
        return self.says(b"no-cache") or self.says(b"no-store")

    def says(self, directive: bytes) -> bool:
        return b"cache-control" in self.names and directive in directives(self.headers)

    def shared(self) -> bytes:
        subject = _SUBJECT.of(self._lines).pick(self._lines)
        if b"forwarded" in self.names:
            subject += b"\n" + b";".join(_FORWARDED_TO.findall(self.headers.get(b"forwarded") or b""))
        return self._digest(b"everyone", subject)

    def variant(self, shared: bytes, selectors: bytes) -> bytes:
        """`selectors` are the names of the headers that the response varies on, joined with commas."""
        values = [_selecting(name, self._layout.value(self._lines, name)) for name in selectors.split(b",")]
        return sha256(b"%b%b\r%b" % (shared, selectors, b"\r".join(values))).digest()

    def _digest(self, who: bytes, fields: bytes) -> bytes:
        request = self._request
        text = b"%b\r%b\r%b\r%b\r%b\r%b" % (
            self._scope,
            who,
            request.host,
            request.target,
            fields,
            self._body,
        )
        return sha256(text).digest()


def _selecting(name: bytes, value: bytes | None) -> bytes:
    """The same for the spellings that are known to mean the same (RFC 9111, section 4.1)."""
    if value is None:
        return b"\n"
    if name == b"accept-encoding" or name == b"accept-language":
        return value.translate(_LOWER_CASE, b" \t")
    return value
