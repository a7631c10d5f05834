"""Finds the most specific route for a request, in a time that does not grow with the number of routes.

Specific means, in this order: a named host, a wildcard host (the longest first), any host; then an
exact path, a regex, the longest prefix; then the most conditions. Only regexes are tried one by one.
"""

from bisect import insort
from collections.abc import Awaitable, Callable
from typing import Final

from proxy.config.match import MatchSettings
from proxy.messages import Call, Failure, Handler, Outcome, Request, grpc
from proxy.messages.dot_segments import Readings, has_dot_segment
from proxy.messages.paths import decoded
from proxy.messages.reasons import BAD_REQUEST, NO_ROUTE

_DEFAULT_PORTS: Final = {b"http": b":80", b"https": b":443"}


class Route:
    """`has_endpoint` says whether the route's upstream has an endpoint of that authority."""

    def __init__(
        self, name: str, match: MatchSettings, has_endpoint: Callable[[bytes], bool], handler: Handler
    ) -> None:
        self.name = name
        self.match = match
        self.handler = handler
        self._has_endpoint = has_endpoint
        self._names_host = match.host is not None
        self._listener = match.listener
        self._methods = match.methods
        self._headers = [(name.encode(), value.encode()) for name, value in match.headers.items()]
        self.conditions = (
            int(match.listener is not None) + int(match.methods is not None) + len(self._headers)
        )

    def accepts(self, request: Request, listener: str) -> bool:
        if self.conditions:
            if self._listener is not None and self._listener != listener:
                return False
            if self._methods is not None and request.method not in self._methods:
                return False
            if any(request.headers.get(name) != value for name, value in self._headers):
                return False
        # A caller that sent a whole URL means that host, and its credentials must go to no other.
        if request.scheme and not self._names_host:
            return self._has_endpoint(request.host.lower().removesuffix(_DEFAULT_PORTS[request.scheme]))
        return True

    def rank(self) -> tuple[int, int, str]:
        """Sorts routes of one path by specificity. The name decides a tie, so that order never does."""
        return -self.conditions, 1000 if self._methods is None else len(self._methods), self.name


class _Paths:
    """The routes of one host."""

    def __init__(self) -> None:
        self._exact: dict[bytes, list[Route]] = {}
        self._regexes: list[Route] = []
        self._prefixes: dict[bytes, list[Route]] = {}
        self._longest_prefix = 0

    def add(self, route: Route) -> None:
        match = route.match
        if match.exact is not None:
            routes = self._exact.setdefault(match.exact.encode(), [])
        elif match.regex is not None:
            routes = self._regexes
        else:
            prefix = (match.path or "").encode()
            self._longest_prefix = max(self._longest_prefix, len(prefix))
            routes = self._prefixes.setdefault(prefix, [])
        insort(routes, route, key=Route.rank)

    def find(self, request: Request, path: bytes, listener: str) -> Route | None:
        if self._exact and (found := _first(self._exact.get(path), request, listener)) is not None:
            return found
        if self._regexes:
            text = path.decode("utf-8", "replace")
            for route in self._regexes:
                regex = route.match.regex
                if regex is not None and regex.matches(text) and route.accepts(request, listener):
                    return route
        end = len(path)
        while end > 0:
            if end <= self._longest_prefix:
                found = _first(self._prefixes.get(path[:end]), request, listener)
                if found is not None:
                    return found
            end = path.rfind(b"/", 0, min(end, self._longest_prefix + 1)) if self._longest_prefix else 0
        return _first(self._prefixes.get(b""), request, listener)


def _first(routes: list[Route] | None, request: Request, listener: str) -> Route | None:
    if routes is not None:
        for route in routes:
            if route.accepts(request, listener):
                return route
    return None


class Router:
    """`refuse` makes the handler that answers a request that no route gets."""

    def __init__(self, refuse: Callable[[Failure], Handler]) -> None:
        self._any_host = _Paths()
        self._hosts: dict[bytes, _Paths] = {}
        self._no_route = refuse(Failure(NO_ROUTE, "No route matches this request"))
        self._dot_segment = refuse(Failure(BAD_REQUEST, "The path's `.` or `..` could lead out of its route"))
        self._tells_paths_apart = False

    def add(self, route: Route) -> None:
        host = route.match.host
        paths = self._any_host if host is None else self._hosts.setdefault(host.encode(), _Paths())
        paths.add(route)
        if route.match.path or route.match.exact or route.match.regex:
            self._tells_paths_apart = True

    def handle(self, request: Request, call: Call) -> Awaitable[Outcome]:
        call.is_grpc = grpc.is_call(request)
        path = decoded(request.path)
        route = self.find(request, path, call.caller.listener)
        if route is None:
            return self._no_route(request, call)
        if self._tells_paths_apart and has_dot_segment(path) and self._may_leave(route, request, call):
            return self._dot_segment(request, call)
        return route.handler(request, call)

    def _may_leave(self, route: Route, request: Request, call: Call) -> bool:
        """Whether the request could match this route, and yet reach what another guards or none offers."""
        readings = Readings(request.path)
        return not readings.is_complete or any(
            self.find(request, decoded(path), call.caller.listener) is not route for path in readings.paths
        )

    def find(self, request: Request, decoded_path: bytes, listener: str) -> Route | None:
        if self._hosts:
            for host in _host_patterns(request):
                paths = self._hosts.get(host)
                if paths is not None and (route := paths.find(request, decoded_path, listener)) is not None:
                    return route
        return self._any_host.find(request, decoded_path, listener)


def _host_patterns(request: Request) -> list[bytes]:
    """Each `match.host` that would fit, the most specific first."""
    name, colon, port = request.host.lower().rpartition(b":")
    if not colon or b"]" in port:
        name, port = name + colon + port, _DEFAULT_PORTS[request.scheme or b"http"][1:]
    name = name.removesuffix(b".")
    patterns = [name + b":" + port, name]
    labels = name.split(b".") if len(name) < 256 else []
    for start in range(1, len(labels)):
        wildcard = b".".join([b"*", *labels[start:]])
        patterns += (wildcard + b":" + port, wildcard)
    return patterns
