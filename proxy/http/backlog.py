"""Closes a listening socket without resetting a connection.

The kernel completes handshakes by itself, and a close resets those that nobody has accepted yet. Their
callers may have sent a write, and cannot know that it was never read. So new handshakes are stopped first.

This module is not compiled, since the filter must stay in memory after its last use by name.
"""

import asyncio
import socket
import struct
import sys
from array import array
from contextlib import suppress
from typing import Final

_SO_ATTACH_FILTER: Final = 26

# Classic BPF, which sees a packet from its TCP header on. A caller repeats its SYN, and is refused then.
_DROP_SYN: Final = (
    (0x30, 0, 0, 13),  # Load the flags,
    (0x54, 0, 0, 0x12),  # keep SYN and ACK,
    (0x15, 0, 1, 0x02),  # and if that leaves SYN alone,
    (0x06, 0, 0, 0),  # drop the packet;
    (0x06, 0, 0, 0xFFFFFFFF),  # else pass it.
)

_ROUND_TRIP: Final = 0.02  # For the handshakes that are under way.


async def stop_handshakes(sock: socket.socket) -> None:
    """Only Linux can do this. Elsewhere a connection that opens at the very moment of the close is reset."""
    if sys.platform != "linux":
        return
    with suppress(OSError):
        if sock.family == socket.AF_UNIX:
            sock.shutdown(socket.SHUT_RD)
        else:
            program = array("B", b"".join([struct.pack("HBBI", *step) for step in _DROP_SYN]))
            where = struct.pack("HP", len(_DROP_SYN), program.buffer_info()[0])
            sock.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, where)
    await asyncio.sleep(_ROUND_TRIP)


def close_listening(sock: socket.socket) -> list[socket.socket]:
    """Returns the connections that were waiting to be accepted."""
    waiting = []
    sock.setblocking(False)
    with sock, suppress(OSError):
        while True:
            waiting.append(sock.accept()[0])
    return waiting
