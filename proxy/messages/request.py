"""What a caller asks for."""

from typing import Final

from proxy.messages.bodies import Replay
from proxy.messages.headers import Headers

# Those that IANA's registry of methods calls safe, less PRI, which is no request.
SAFE_METHODS: Final = frozenset(b"GET HEAD OPTIONS PROPFIND QUERY REPORT SEARCH TRACE".split())


class Request:
    """`target` is the path and query as they were sent, and `host` is empty if none was named."""

    def __init__(
        self, method: bytes, target: bytes, host: bytes, headers: Headers, body: bytes | Replay = b""
    ) -> None:
        self.method = method
        self.target = target
        self.host = host
        self.headers = headers
        self.body = body
        self.scheme = b""  # Set when the caller sent a whole URL, as to an HTTP_PROXY.
        self.upgrade = b""  # The protocols that the caller would switch to.
        self.accepts_trailers = False
        self.declares_body = False  # Tells an empty body from none.

    @property
    def path(self) -> bytes:
        return self.target.partition(b"?")[0] if 0x3F in self.target else self.target

    @property
    def is_write(self) -> bool:
        return self.method != b"GET" and self.method not in SAFE_METHODS

    @property
    def wants_tunnel(self) -> bool:
        """Some clients offer TLS with every read, and expect a plain answer (RFC 2817, section 3.1)."""
        return bool(self.upgrade) and self.upgrade[:4].upper() != b"TLS/"

    @property
    def length(self) -> int:
        """The Content-Length to send, or -1 for none."""
        body = self.body
        if isinstance(body, bytes):
            return (
                len(body) if body or self.declares_body or self.method in (b"POST", b"PUT", b"PATCH") else -1
            )
        return -1 if body.source.length is None else body.source.length

    def replace(
        self,
        *,
        method: bytes | None = None,
        target: bytes | None = None,
        headers: Headers | None = None,
        body: bytes | Replay | None = None,
    ) -> Request:
        copy = Request(
            self.method if method is None else method,
            self.target if target is None else target,
            self.host,
            self.headers if headers is None else headers,
            self.body if body is None else body,
        )
        copy.scheme = self.scheme
        copy.upgrade = self.upgrade
        copy.accepts_trailers = self.accepts_trailers
        copy.declares_body = self.declares_body
        return copy
