"""Keeps new connections from taking all the CPU while they come faster than the proxy can serve them.

Callers that get no answer in time open more connections, which wait in the kernel's queue until those
callers give up too. Each costs several calls' worth of CPU and serves nobody. So once callers are seen
to give up there, the queue is cut short and taken from slowly, until it runs empty. Only Linux shows it.
"""

import asyncio
import socket
import struct
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final, Protocol

from proxy.timing import NEVER

# Of Linux's `struct tcp_info`: the state and, on a listener, the length of its queue.
_TCP_INFO: Final = 11
_INFO: Final = struct.Struct("B23xI")
_ESTABLISHED: Final = 1

_LONG: Final = 64
_SHORT: Final = 16  # A caller that finds the queue full is not refused: its kernel tries again in a second.
_SWEPT_AT_ONCE: Final = 256
_LASTING: Final = 0.25  # What a pause leaves behind is gone sooner.


class Accepting(Protocol):
    socket: socket.socket

    def new_protocol(self) -> asyncio.Protocol: ...

    def accept_slowly(self, backlog: int) -> None: ...

    async def start(self) -> None: ...


def _info(sock: socket.socket) -> tuple[int, int]:
    return _INFO.unpack(sock.getsockopt(socket.IPPROTO_TCP, _TCP_INFO, _INFO.size))


class Backlog:
    def __init__(self, listener: Accepting, on_overload: Callable[[], object]) -> None:
        self._listener = listener
        self._on_overload = on_overload
        self._is_visible = sys.platform == "linux" and listener.socket.family != socket.AF_UNIX
        self._deserted_since = NEVER
        self._is_slowed = False
        self._tasks: set[asyncio.Task[None]] = set()

    def tend(self, now: float) -> None:
        if self._is_visible:
            with suppress(
                OSError
            ):  # The listener has closed, its queue has run dry, or no descriptor is free.
                self._tend(now)

    def _tend(self, now: float) -> None:
        waiting = _info(self._listener.socket)[1]
        if not waiting:
            self._deserted_since = NEVER
            if self._is_slowed:
                self._is_slowed = False
                self._run(self._listener.start())
        elif waiting > _LONG and self._sweep():
            self._deserted_since = min(self._deserted_since, now)
            if not self._is_slowed and now - self._deserted_since >= _LASTING:
                self._is_slowed = True
                self._listener.accept_slowly(_SHORT)
        if self._is_slowed:
            self._on_overload()

    def _sweep(self) -> int:
        """Closes connections whose callers have left, up to the first that has one, and counts them."""
        for count in range(_SWEPT_AT_ONCE):
            with self._listener.socket.accept()[0] as accepted:
                if _info(accepted)[0] == _ESTABLISHED:
                    self._run(self._adopt(socket.socket(fileno=accepted.detach())))
                    return count
        return _SWEPT_AT_ONCE

    async def _adopt(self, accepted: socket.socket) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(self._listener.new_protocol, accepted)

    def _run(self, work: Awaitable[None]) -> None:
        async def quietly() -> None:
            with suppress(OSError):
                await work

        task = asyncio.create_task(quietly())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
