"""Which writes change the same thing, and so must keep their order."""

from hashlib import sha256

from proxy.config.route import RouteSettings
from proxy.messages import NO_HEADERS, Handler, Request
from proxy.messages.paths import resource_path
from proxy.stages.rewrite import Rewrite


class Resources:
    """A resource is an upstream and a path as that upstream sees it, whichever route leads there."""

    def __init__(self, route: RouteSettings, upstream: str, guarded: Handler) -> None:
        self.rule = (route.upstream, route.rewrite, route.match)  # While it stays, so do the numbers.
        self._upstream = upstream.encode() + b" "
        # A fixed path would make one resource of all that callers tell apart.
        has_fixed_path = route.rewrite is not None and route.rewrite.path is not None
        self._rewrite = Rewrite(route, guarded) if Rewrite.is_needed(route) and not has_fixed_path else None

    def of(self, request: Request) -> int | None:
        return None if request.method == b"POST" else self.at(request.target)

    def at(self, target: bytes) -> int:
        request = Request(b"PUT", target, b"", NO_HEADERS)
        path = resource_path((request if self._rewrite is None else self._rewrite.apply(request)).path)
        return int.from_bytes(sha256(self._upstream + path).digest()[:8], signed=True)
