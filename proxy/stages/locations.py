"""Puts the places that an answer names, in a Location or a cookie's Path, as its caller knows them."""

import re
from typing import Final

from proxy.messages import Call, Headers, Request, Response
from proxy.upstream.endpoint import Endpoint

_URL: Final = re.compile(rb"(?:(https?):)?//([^/?#]*)", re.IGNORECASE)
_LOOKS_LIKE_A_HOST: Final = re.compile(rb"/\t*[/\\]")
_FORWARDED_PROTO: Final = re.compile(rb'(?:[^,]*;)?[ \t]*proto="?(https?)\b', re.IGNORECASE)
_COOKIE: Final = re.compile(rb"\r\nset-cookie:[^\r]*", re.IGNORECASE)
_COOKIE_PATH: Final = re.compile(rb"(;[ \t]*path[ \t]*=[ \t]*)(/[^; \t]*)", re.IGNORECASE)


def has_location(status: int) -> bool:
    return 200 < status < 400 and (status <= 202 or status >= 300)


def names_paths(response: Response) -> bool:
    return has_location(response.status) or b"\nset-cookie:" in response.headers.raw.lower()


def map_origin(response: Response, request: Request, call: Call, endpoint: Endpoint, host: bytes) -> Response:
    """A redirect to the endpoint would lead the caller around the proxy. `host` is what it was called."""
    location = response.headers.get(b"location") or b""
    url = _URL.match(location)
    if url is None or not request.host:
        return response
    scheme = b"https" if endpoint.url.scheme == "https" else b"http"
    names = (endpoint.authority, _authority(host, scheme))
    # A redirect from http to https is not to this endpoint, and mapping it would make a loop.
    if (url[1] or scheme).lower() != scheme or _authority(url[2], scheme) not in names:
        return response
    rest = location[url.end() :]
    if url[2].lower() == request.host.lower():
        if (rest or b"/") == request.target and not request.is_write:
            return response  # It asks for this very page by its own scheme, and would ask again.
    elif not request.scheme and _first(request, b"x-forwarded-host") not in (b"", request.host.lower()):
        # A proxy in front has changed the host. The name that it reports may be the caller's invention.
        return _with_location(response, _path_alone(rest))
    return _with_location(response, _callers_scheme(request, call) + b"://" + request.host + rest)


class Prefixes:
    """A call for `outer + rest` went upstream as `inner + rest`. No prefix ends with a slash."""

    def __init__(self, outer: bytes, inner: bytes, rest: bytes) -> None:
        self._outer = outer
        self._inner = inner
        self._sent = inner + rest

    def map_back(self, response: Response, request: Request) -> Response:
        raw = _COOKIE.sub(self._cookie, response.headers.raw)
        if raw != response.headers.raw:
            response = response.replace(headers=Headers(raw))
        location = response.headers.get(b"location") if has_location(response.status) else None
        if not location:
            return response
        url = _URL.match(location)
        if url is None and not location.startswith(b"/"):
            return response
        if url is not None and not _is_own(url[2], (url[1] or b"").lower(), request):
            return response
        origin = b"" if url is None else location[: url.end()]
        target = self._outward(location[len(origin) :])
        if target is None:
            return response
        return _with_location(response, origin + _rooted(target) if origin else _path_alone(target))

    def _outward(self, path: bytes) -> bytes | None:
        """None for a path that the rewrite does not lead to, or that is the caller's already."""
        if not _lies_under(path, self._inner):
            return None
        # A service that is told its public prefix writes it itself, unless it has such a path of its own.
        is_public = len(self._outer) > len(self._inner) and _lies_under(path, self._outer)
        if is_public and not _lies_under(self._sent, self._outer):
            return None
        return self._outer + path[len(self._inner) :]

    def _cookie(self, line: re.Match[bytes]) -> bytes:
        return _COOKIE_PATH.sub(self._cookie_path, line[0])

    def _cookie_path(self, attribute: re.Match[bytes]) -> bytes:
        """`/` stays: it reaches the service as it is, and `__Host-` cookies and other services need it."""
        path: bytes = attribute[2]
        if path != b"/":
            scope = path.removesuffix(b"/")
            if (mapped := self._outward(path)) is not None:
                path = mapped or b"/"
            elif _lies_under(self._inner, scope) and not _lies_under(self._outer, scope):
                path = self._outer or b"/"
        return b"%b%b" % (attribute[1], path.replace(b";", b"%3B"))


def _callers_scheme(request: Request, call: Call) -> bytes:
    """Forwarding headers are here only if the caller is trusted."""
    if request.scheme:
        return request.scheme
    forwarded = _FORWARDED_PROTO.match(request.headers.get(b"forwarded") or b"")
    said = (_first(request, b"x-forwarded-proto"), forwarded[1].lower() if forwarded else b"")
    return b"https" if b"https" in said else b"http" if b"http" in said else call.caller.scheme


def _first(request: Request, name: bytes) -> bytes:
    """Of a list that each proxy on the way adds to, what the first one saw."""
    return (request.headers.get(name) or b"").partition(b",")[0].strip().lower()


def _is_own(authority: bytes, scheme: bytes, request: Request) -> bool:
    names = (request.host, _first(request, b"x-forwarded-host"))
    return _authority(authority, scheme) in [_authority(name, scheme) for name in names if name]


def _authority(written: bytes, scheme: bytes) -> bytes:
    return written.lower().removesuffix(b":443" if scheme == b"https" else b":80")


def _lies_under(path: bytes, prefix: bytes) -> bool:
    return path.startswith(prefix) and path[len(prefix) : len(prefix) + 1] in (b"", b"/", b"?", b"#")


def _rooted(target: bytes) -> bytes:
    return target if target.startswith(b"/") else b"/" + target


def _path_alone(target: bytes) -> bytes:
    """A browser takes `//name` for another host, and `/.//name` for that same path on this one."""
    return b"/." + target if _LOOKS_LIKE_A_HOST.match(target) else _rooted(target)


def _with_location(response: Response, location: bytes) -> Response:
    if location == response.headers.get(b"location"):
        return response
    return response.replace(headers=response.headers.set(b"Location", location))
