"""Both ends of a real socket, with h11 as a second opinion on what crosses it."""

import asyncio
import json
import socket
import struct
from dataclasses import dataclass, field

import h11


@dataclass
class Message:
    """A request or a response as it was received."""

    head: h11.Request | h11.Response | h11.InformationalResponse
    body: bytes = b""
    trailers: list = field(default_factory=list)
    interim: list = field(default_factory=list)

    @property
    def status(self):
        return self.head.status_code

    @property
    def fields(self):
        return [(name.decode(), value.decode("latin-1")) for name, value in self.head.headers.raw_items()]

    def header(self, name):
        return ", ".join(value for key, value in self.fields if key.lower() == name.lower()) or None

    def json(self):
        return json.loads(self.body)


class Wire:
    """Sends raw bytes, and parses what comes back. A cut or malformed message raises h11's error."""

    def __init__(self, reader, writer):
        self.reader = reader
        self.writer = writer
        self._parser = None
        self._unread = b""

    @classmethod
    async def open(cls, port):
        return cls(*await asyncio.open_connection("127.0.0.1", port))

    def send(self, data):
        if not self.writer.is_closing():
            self.writer.write(data)

    def close(self):
        self.writer.close()

    def reset(self):
        linger = struct.pack("ii", 1, 0)
        self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.writer.transport.abort()

    async def is_closed(self):
        """Waits for the next byte, or for the close."""
        try:
            return not self._unread and await self.reader.read(1) == b""
        except ConnectionError:
            return True

    async def read_exactly(self, expected):
        """For the bytes of a tunnel."""
        heard, self._unread = self._unread, b""
        assert heard + await self.reader.readexactly(len(expected) - len(heard)) == expected

    async def request_head(self):
        """None if the connection closed instead."""
        self._begin(h11.SERVER)
        event = await self._event()
        return None if isinstance(event, h11.ConnectionClosed) else Message(event)

    async def response_head(self, method="GET"):
        """The final head, or that of a 100 or 101."""
        self._begin(h11.CLIENT)
        self._parser.send(h11.Request(method=method, target="/", headers=[("Host", "x"), ("Upgrade", "any")]))
        interim = []
        while (event := await self._event()).status_code in range(102, 200):
            interim.append(Message(event))
        return Message(event, interim=interim)

    async def piece(self):
        return bytes((await self._event()).data)

    async def rest(self, message):
        pieces = []
        while isinstance(event := await self._event(), h11.Data):
            pieces.append(event.data)
        message.body += b"".join(pieces)
        message.trailers = [(name.decode(), value.decode()) for name, value in event.headers.raw_items()]
        return message

    async def response(self, method="GET"):
        return await self.rest(await self.response_head(method))

    async def call(self, method="GET", target="/", headers=None, body=None):
        self.send(request(method, target, headers, body))
        return await self.response(method)

    def _begin(self, role):
        self._parser = h11.Connection(role, max_incomplete_event_size=1 << 20)
        if self._unread:
            self._parser.receive_data(self._unread)

    async def _event(self):
        while (event := self._parser.next_event()) is h11.NEED_DATA:
            self._parser.receive_data(await self.reader.read(1 << 18))
        self._unread = self._parser.trailing_data[0] if not isinstance(event, h11.Data) else b""
        return event


def _lines(headers):
    pairs = headers.items() if isinstance(headers, dict) else headers or ()
    return "".join(f"{name}: {value}\r\n" for name, value in pairs)


def request(method="GET", target="/", headers=None, body=None):
    lines = _lines(headers) + ("" if body is None else f"Content-Length: {len(body)}\r\n")
    host = "" if "Host" in dict(headers or ()) else "Host: shop.test\r\n"
    return f"{method} {target} HTTP/1.1\r\n{host}{lines}\r\n".encode() + (body or b"")


def response(status=200, body=b"", headers=None):
    return f"HTTP/1.1 {status} X\r\n{_lines(headers)}Content-Length: {len(body)}\r\n\r\n".encode() + body


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


async def until(condition, seconds=10):
    """Waits for something that must soon be true."""
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.005)
