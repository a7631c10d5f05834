"""Socket options that make a connection work better. None is needed to serve, so none can fail a call."""

import asyncio
import socket
import struct
import sys
from typing import Final

Option = tuple[int, int | None, int | bytes]  # The level, the number if the system has one, and the value.

# A Python that was built against old headers lacks names that the kernel has. These are the kernels' own.
_NUMBERS: Final = {
    "linux": {"TCP_NOTSENT_LOWAT": 25, "TCP_KEEPIDLE": 4, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 6},
    "darwin": {"TCP_NOTSENT_LOWAT": 0x201, "TCP_KEEPIDLE": 0x10},
}.get(sys.platform, {})


def _tcp(name: str, value: int) -> Option:
    return socket.IPPROTO_TCP, getattr(socket, name, _NUMBERS.get(name)), value


def unsent_limit(size: int) -> Option:
    """Left alone, the kernel queues megabytes for each socket."""
    return _tcp("TCP_NOTSENT_LOWAT", size)


KEEP_ALIVE: Final[list[Option]] = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    _tcp("TCP_KEEPIDLE", 60),
    _tcp("TCP_KEEPINTVL", 10),
    _tcp("TCP_KEEPCNT", 3),
]

RESET_ON_CLOSE: Final[Option] = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def try_options(transport: asyncio.BaseTransport, options: list[Option]) -> None:
    """Passes over any that the system lacks or refuses, as sandboxes do."""
    sock = None if transport.is_closing() else transport.get_extra_info("socket")
    if sock is None or sock.family == socket.AF_UNIX:
        return
    for level, number, value in options:
        if number is not None:
            try:
                sock.setsockopt(level, number, value)
            except OSError:
                pass
