"""Reads what a caller asks of the proxy, and tells the upstream who called."""

import logging
import os
import re
from collections.abc import Awaitable
from typing import Final

from proxy.messages import Call, Failure, Handler, Headers, Outcome, Request, grpc
from proxy.messages.reasons import BAD_REQUEST
from proxy.stages.max_forwards import answer_here, hops_left
from proxy.timing import NEVER

log: Final = logging.getLogger(__name__)

_MILLISECONDS: Final = re.compile(rb"\d{1,15}(\.\d{1,15})?")
_VIA: Final = {version: b"\r\nVia: %b sidefuse" % version for version in (b"1.0", b"1.1", b"2.0")}
_LONGEST_ID: Final = 200
_FORWARDING: Final = (b"forwarded", b"x-forwarded-for", b"x-forwarded-proto", b"x-forwarded-host")


class Arrivals:
    """What the intakes of all routes share."""

    def __init__(self) -> None:
        self._prefix = os.urandom(10).hex().encode()
        self._count = 10**11
        self._has_warned = False

    def new_id(self) -> bytes:
        """20 hex digits that are random for the process, then a count. Unique, though not secret."""
        self._count += 1
        return b"%b%d" % (self._prefix, self._count)

    def warn_of_untrusted(self, address: bytes) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = (
                "dropped X-Forwarded-* headers from a caller that is not in trusted_proxies (said only once)"
            )
            log.warning(message, extra={"caller": address.decode()})


class Intake:
    def __init__(self, forwarded_headers: bool, arrivals: Arrivals, inner: Handler) -> None:
        self._forwarded_headers = forwarded_headers
        self._arrivals = arrivals
        self._inner = inner

    def handle(self, request: Request, call: Call) -> Awaitable[Outcome]:
        given = request.headers
        request_id = given.get(b"x-request-id")
        call.id = request_id[:_LONGEST_ID] if request_id else self._arrivals.new_id()
        if mistake := _read_wishes(given, call):
            return _refuse(mistake)
        # Each attempt sends the time that is left.
        headers = given if call.patience == NEVER else given.without(b"x-request-timeout-ms")

        caller = call.caller
        chain = given.get(b"x-forwarded-for")
        scheme = given.get(b"x-forwarded-proto")
        host = given.get(b"x-forwarded-host")
        if not caller.trusted and (chain, scheme, host, given.get(b"forwarded")) != (None, None, None, None):
            self._arrivals.warn_of_untrusted(caller.address)
            headers = headers.without(*_FORWARDING)
            chain = scheme = host = None

        method = request.method
        if (method == b"OPTIONS" or method == b"TRACE") and (hops := hops_left(given)) is not None:
            if hops == 0:
                return answer_here(request, caller.version)
            headers = headers.set(b"Max-Forwards", b"%d" % (hops - 1))

        added = _VIA[caller.version]
        if request_id is None:
            added = b"%b\r\nX-Request-Id: %b" % (added, call.id)
        if self._forwarded_headers:
            if caller.address:
                if chain is not None:
                    headers = headers.without(b"x-forwarded-for")
                chain = b"%b, %b" % (chain, caller.address) if chain else caller.address
                added = b"%b\r\nX-Forwarded-For: %b" % (added, chain)
            if scheme is None:
                added = b"%b\r\nX-Forwarded-Proto: %b" % (added, caller.scheme)
            if host is None and request.host:
                added = b"%b\r\nX-Forwarded-Host: %b" % (added, request.host)
        return self._inner(request.replace(headers=Headers(headers.raw + added)), call)


def _read_wishes(headers: Headers, call: Call) -> str:
    """Notes the limits that the caller sets on its call. Returns what is wrong with them, if anything is."""
    if (patience := headers.get(b"x-request-timeout-ms")) is not None:
        if not _MILLISECONDS.fullmatch(patience):
            return "X-Request-Timeout-Ms is not one number of milliseconds"
        call.patience = float(patience) / 1000
    if call.is_grpc and (timeout := headers.get(b"grpc-timeout")) is not None:
        if (seconds := grpc.read_timeout(timeout)) is None:
            return "grpc-timeout is not one number with a unit"
        call.expires = call.started + seconds
    if (attempts := headers.get(b"x-sidefuse-max-attempts")) is not None:
        if not attempts.isdigit() or len(attempts) > 9 or int(attempts) < 1:
            return "X-Sidefuse-Max-Attempts is not one whole number from 1 up"
        call.max_attempts = int(attempts)
    return ""


async def _refuse(detail: str) -> Outcome:
    return Failure(BAD_REQUEST, detail)
