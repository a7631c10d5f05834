"""Changes a request's path and method for the upstream, and the paths in its answer back."""

from proxy.config.addresses import EndpointUrl
from proxy.config.match import RewriteSettings
from proxy.config.route import RouteSettings
from proxy.messages import Call, Failure, Handler, Outcome, Request, Response
from proxy.messages.dot_segments import Readings, has_dot_segment
from proxy.messages.paths import decoded, rest_after
from proxy.messages.reasons import BAD_REQUEST
from proxy.stages.locations import Prefixes, names_paths


class Rewrite:
    def __init__(self, route: RouteSettings, inner: Handler) -> None:
        rewrite = route.rewrite or RewriteSettings()
        self._base = route.upstream.path.encode() if isinstance(route.upstream, EndpointUrl) else b""
        self._path = None if rewrite.path is None else rewrite.path.encode()
        self._method = rewrite.method
        self._new_prefix = self._base + (rewrite.prefix or "").encode()
        matched = (route.match.path or route.match.exact or "") if route.match else ""
        self._old_prefix = b"" if rewrite.prefix is None else matched.rstrip("/").encode()
        self._inner = inner

    @staticmethod
    def is_needed(route: RouteSettings) -> bool:
        return route.rewrite is not None or (
            isinstance(route.upstream, EndpointUrl) and bool(route.upstream.path)
        )

    def apply(self, request: Request) -> Request:
        if request.target == b"*":
            return request
        path = request.path
        query = request.target[len(path) :]
        if self._path is None:
            target = (self._new_prefix + self._unmatched(path) or b"/") + query
        elif b"?" in self._path:
            target = self._base + self._path
        else:
            target = self._base + self._path + query
        return request.replace(method=self._method, target=target)

    async def handle(self, request: Request, call: Call) -> Outcome:
        if self._path is not None:
            return await self._inner(self.apply(request), call)
        path = request.path
        if (self._old_prefix or self._new_prefix) and has_dot_segment(decoded(path)):
            readings = Readings(self._unmatched(path))
            if readings.climbs or not readings.is_complete:
                return Failure(BAD_REQUEST, "The path's `..` could lead out of its route's prefix")
        outcome = await self._inner(self.apply(request), call)
        if isinstance(outcome, Response) and names_paths(outcome):
            rest = self._unmatched(path)
            return Prefixes(path[: len(path) - len(rest)], self._new_prefix, rest).map_back(outcome, request)
        return outcome

    def _unmatched(self, path: bytes) -> bytes:
        """All of the path if it lacks the prefix, as it may when this route is another's fallback."""
        rest = rest_after(path, self._old_prefix)
        return path if rest is None else rest
