"""Serves data that changes once a second, at a cost that does not grow with the readers.

Each document is made once for all who ask within the same second. Nothing is queued for a reader:
one that stalls holds a slice of one document, and is then dropped.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Final

from aiohttp import web

from proxy.admin.access import Access, problem

Produce = Callable[[], Awaitable[bytes]]

INTERVAL: Final = 1.0
STALLED_AFTER: Final = 10.0
MOST_STREAMS: Final = 32

_SHARED_FOR: Final = 0.9 * INTERVAL  # A lone reader never gets the same document twice.
_SLICE: Final = 64 * 1024
_HEADERS: Final = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class Feeds:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._documents: dict[Hashable, asyncio.Future[bytes]] = {}
        self._streams = 0

    async def document(self, request: web.Request, key: Hashable, produce: Produce) -> web.StreamResponse:
        """JSON. With `?fresh` it is made anew, so that an operator sees an action's effect at once."""
        if "fresh" in request.query:
            self._documents.pop(key, None)
        body = await self._shared(key, produce)
        response = web.StreamResponse(headers={**_HEADERS, "Content-Type": "application/json"})
        response.content_length = len(body)
        await _send(request, response, body)
        return response

    async def stream(self, request: web.Request, key: Hashable, produce: Produce) -> web.StreamResponse:
        """Server-sent events, until the reader leaves or its token is replaced."""
        if self._streams >= MOST_STREAMS:
            return problem(503, f"{MOST_STREAMS} streams are open already")
        kind = {"Content-Type": "text/event-stream;charset=UTF-8", "X-Accel-Buffering": "no"}
        response = web.StreamResponse(headers=_HEADERS | kind)
        self._streams += 1
        try:
            while self._access.is_authorized(request) and await _send(
                request, response, await self._shared(key, produce)
            ):
                await asyncio.sleep(INTERVAL)
        finally:
            self._streams -= 1
        return response

    async def _shared(self, key: Hashable, produce: Produce) -> bytes:
        if (document := self._documents.get(key)) is None:
            document = self._documents[key] = asyncio.ensure_future(produce())
            later = asyncio.get_running_loop().call_later
            document.add_done_callback(lambda done: later(_SHARED_FOR, self._expire, key, done))
        return await asyncio.shield(document)

    def _expire(self, key: Hashable, document: asyncio.Future[bytes]) -> None:
        if self._documents.get(key) is document:
            del self._documents[key]


async def _send(request: web.Request, response: web.StreamResponse, body: bytes) -> bool:
    """False if the reader is gone."""
    try:
        await response.prepare(request)
        for start in range(0, len(body), _SLICE):
            async with asyncio.timeout(STALLED_AFTER):
                await response.write(body[start : start + _SLICE])
    except ConnectionError, TimeoutError:
        if request.transport is not None:
            request.transport.abort()
        return False
    return True
