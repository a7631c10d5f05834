"""Callers and origins that stall: each sends a body for as long as it can, and reads none.

Their sockets have small buffers, so that thousands of them fit the kernel's memory.
"""

import asyncio
import socket
from typing import cast

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import RequestReceived, ResponseReceived, StreamReset

from bench.lab import HOST

ENDLESS = 2**30
HEALTHY_SIZE = 2**20

_PIECE = bytes(2**16)
_SOCKET_BUFFER = 2**15


def small_socket() -> socket.socket:
    sock = socket.socket()
    for option in (socket.SO_RCVBUF, socket.SO_SNDBUF):
        sock.setsockopt(socket.SOL_SOCKET, option, _SOCKET_BUFFER)
    sock.setblocking(False)
    return sock


class Crowd:
    """The ends of one trial. No body moves until `release`."""

    def __init__(self) -> None:
        self.ends: list[End] = []
        self.is_released = False
        self.arrived = 0  # Calls that have reached the origin.
        self.lost = 0  # Calls that were refused or cut.

    def release(self) -> None:
        self.is_released = True
        for end in self.ends:
            end.pour()

    def close(self) -> None:
        for end in self.ends:
            end.transport.abort()


class End(asyncio.Protocol):
    def __init__(self, crowd: Crowd) -> None:
        self.crowd = crowd
        self.is_paused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(2**14)
        self.crowd.ends.append(self)

    def pause_writing(self) -> None:
        self.is_paused = True

    def resume_writing(self) -> None:
        self.is_paused = False
        asyncio.get_running_loop().call_soon(self.pour)

    def pour(self) -> None:
        while self.crowd.is_released and not self.is_paused and not self.transport.is_closing():
            if not self.send_piece():
                break

    def send_piece(self) -> bool:
        raise NotImplementedError


class Http1End(End):
    """A caller if it is told to `ask`, and else an origin."""

    is_sending = False

    def ask(self, uploads: bool) -> None:
        line, length = ("PUT /stalled", ENDLESS) if uploads else ("GET /stalled", 0)
        self.transport.write(f"{line} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n".encode())
        self.is_sending = uploads

    def data_received(self, data: bytes) -> None:
        if data.startswith(b"GET /healthy"):
            self.transport.write(_head(HEALTHY_SIZE) + bytes(HEALTHY_SIZE))
            return
        self.transport.pause_reading()
        if data.startswith(b"HTTP/"):
            self.crowd.lost += not data.startswith(b"HTTP/1.1 200")
            return
        self.crowd.arrived += 1
        if data.startswith(b"GET"):
            self.transport.write(_head(ENDLESS))
            self.is_sending = True

    def send_piece(self) -> bool:
        if self.is_sending:
            self.transport.write(_PIECE)
        return self.is_sending


class Http2End(End):
    """It reads all frames, and gives window only to the connection."""

    def __init__(self, crowd: Crowd, is_caller: bool) -> None:
        super().__init__(crowd)
        self._http = H2Connection(H2Configuration(is_caller))
        self._left: dict[int, int] = {}  # To send, by stream.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._http.initiate_connection()
        self._http.increment_flow_control_window(ENDLESS)
        self._flush()

    def ask(self, uploads: bool) -> None:
        stream = self._http.get_next_available_stream_id()
        fields = {
            ":method": "PUT" if uploads else "GET",
            ":scheme": "http",
            ":authority": HOST,
            ":path": "/stalled",
        }
        self._http.send_headers(stream, list(fields.items()), end_stream=not uploads)
        if uploads:
            self._left[stream] = ENDLESS
        self._flush()

    def data_received(self, data: bytes) -> None:
        for event in self._http.receive_data(data):
            if isinstance(event, RequestReceived):
                fields = dict(event.headers)
                is_healthy = fields[b":path"] == b"/healthy"
                self.crowd.arrived += not is_healthy
                if fields[b":method"] == b"GET":
                    self._http.send_headers(event.stream_id, [(":status", "200")])
                    self._left[event.stream_id] = HEALTHY_SIZE if is_healthy else ENDLESS
            elif isinstance(event, StreamReset) or (
                isinstance(event, ResponseReceived) and dict(event.headers)[b":status"] != b"200"
            ):
                self.crowd.lost += 1
                self._left.pop(event.stream_id, None)
        self._flush()
        self.pour()

    def send_piece(self) -> bool:
        for stream, left in self._left.items():
            if size := min(left, self._http.local_flow_control_window(stream), 2**14):
                self._http.send_data(stream, _PIECE[:size], end_stream=size == left)
                del self._left[stream]
                if size < left:
                    self._left[stream] = left - size
                self._flush()
                return True
        return False

    def _flush(self) -> None:
        if not self.transport.is_closing():
            self.transport.write(self._http.data_to_send())


def _head(length: int) -> bytes:
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % length
