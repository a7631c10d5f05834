"""Both ends of a proxy. They forgive whatever they can, so that the proxy alone decides what passes."""

import http.client
import re
import socket
import socketserver
import threading
from contextlib import suppress
from typing import cast

from bench.differential.variations import CONTENT, Variation
from bench.lab import HOST, Lab

_PATIENCE = 2.0

_PLAIN_REQUEST = b"GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n"
_ANSWER = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%b"


class _Serving(socketserver.StreamRequestHandler):
    timeout = 2 * _PATIENCE

    def handle(self) -> None:
        with suppress(OSError, ValueError):
            head = self._lines().lower()
            content = self._content(head)
            scripted = cast(Origin, self.server).answer if head.startswith(b"get / ") else None
            self.wfile.write(scripted or _ANSWER % (len(content), content))

    def _lines(self) -> bytes:
        lines = b""
        while (line := self.rfile.readline()) not in (b"", b"\n", b"\r\n"):
            lines += line
        return lines

    def _content(self, head: bytes) -> bytes:
        if not re.search(rb"\ntransfer-encoding:.*chunked", head):
            length = re.search(rb"\ncontent-length:\s*(\d+)", head)
            return self.rfile.read(int(length[1])) if length else b""
        content = b""
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            content += self.rfile.read(size)
            self.rfile.readline()
        self._lines()
        return content


class Origin(socketserver.ThreadingTCPServer):
    """Gives `GET /` the scripted `answer`, and any other request its own content."""

    allow_reuse_address = daemon_threads = True
    answer: bytes | None = None

    def __init__(self, lab: Lab) -> None:
        self.port = lab.port()
        super().__init__((HOST, self.port), _Serving)
        threading.Thread(target=self.serve_forever, daemon=True).start()
        lab.callback(self.server_close)
        lab.callback(self.shutdown)

    def passes(self, port: int, variation: Variation) -> bool:
        """Whether the content crosses the proxy at that port, whole, in a 200."""
        self.answer = None if variation.is_request else variation.data
        return _call(port, variation.data if variation.is_request else _PLAIN_REQUEST) == CONTENT

    def is_served(self, port: int) -> bool:
        self.answer = _ANSWER % (2, b"ok")
        return _call(port, _PLAIN_REQUEST) == b"ok"


def _call(port: int, request: bytes) -> bytes | None:
    with (
        suppress(OSError, http.client.HTTPException, ValueError),
        socket.create_connection((HOST, port), timeout=_PATIENCE) as connection,
        http.client.HTTPResponse(connection) as response,
    ):
        connection.sendall(request)
        response.begin()
        return response.read() if response.status == 200 else None
    return None
