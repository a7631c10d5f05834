"""A sample service that breaks and heals on request."""

import asyncio
import logging
import socket
from contextlib import AbstractAsyncContextManager
from random import Random

from aiohttp import web

from proxy.admin.server import serving
from proxy.config.operations import LimitSettings

log = logging.getLogger(__name__)

MODES = {"heal": "works", "break": "answers 503", "slow": "takes 5s to answer"}

_PRODUCTS = [{"name": "kettle", "price": 24}, {"name": "teapot", "price": 18}, {"name": "mug", "price": 7}]


class Shop:
    def __init__(self) -> None:
        self.mode = "heal"
        self.changes = 0
        self._orders = 0
        self._random = Random()

    def serving(self, sock: socket.socket) -> AbstractAsyncContextManager[None]:
        app = web.Application()
        app.router.add_get("/products{rest:(/.*)?}", self._products)
        app.router.add_post("/orders", self._order)
        app.router.add_get("/suggestions", self._suggestions)
        app.router.add_post(f"/{{mode:{'|'.join(MODES)}}}", self._switch)
        return serving(app, sock, LimitSettings().connections)  # As many as its sidecar takes.

    def set_mode(self, mode: str) -> None:
        self.mode = mode
        self.changes += 1
        log.info(f"the service now {MODES[mode]}")

    async def _switch(self, request: web.Request) -> web.Response:
        self.set_mode(request.match_info["mode"])
        return web.Response(text=f"The service now {MODES[self.mode]}.\n")

    async def _products(self, request: web.Request) -> web.Response:
        await self._work()
        return web.json_response({"items": _PRODUCTS})

    async def _order(self, request: web.Request) -> web.Response:
        await self._work()
        self._orders += 1
        return web.json_response({"order": self._orders}, status=201)

    async def _suggestions(self, request: web.Request) -> web.Response:
        """In any mode, one call in twenty fails and another is slow."""
        luck = self._random.randrange(20)
        await asyncio.sleep(0.25 if luck == 0 else self._random.uniform(0.01, 0.03))
        if luck == 1:
            raise web.HTTPServiceUnavailable
        return web.json_response({"items": [self._random.choice(_PRODUCTS)]})

    async def _work(self) -> None:
        await asyncio.sleep(5 if self.mode == "slow" else self._random.uniform(0.004, 0.02))
        if self.mode == "break":
            raise web.HTTPServiceUnavailable
