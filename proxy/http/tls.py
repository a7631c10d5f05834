"""TLS as a layer: a protocol to the socket's transport, and a transport to the connection above it.

It holds only a record that is still arriving. What arrives is decrypted and handed up at once, and what is
written is encrypted and handed down at once. So pausing, write limits and closing are the socket's own, as
without TLS.

OpenSSL's two memory buffers never shrink, so all the connections of a thread share one pair. Each use of
OpenSSL must leave both empty, however it ends, before any other code is called.

uvloop's TLS transport keeps buffers of its own instead. It drops what it has read ahead if the peer
closes while reading is paused, does not count all unsent data, and tells no peer why it was refused.
"""

import asyncio
import os
import re
import ssl
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, Final, cast

from proxy.http.channel import TURN, Channel
from proxy.messages import Allowance
from proxy.timing import NEVER, Clock

_RECORD: Final = 16 * 1024
_SLICE: Final = 16 * _RECORD  # The most that is encrypted at a time, and about the most that one read brings.

# OpenSSL itself knows plain HTTP by only a few of its methods.
_REQUEST_LINE: Final = re.compile(rb"[A-Z-]{3,} ")
_NOT_PLAIN: Final = b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\nThis port serves https.\n"

_thread: Final = threading.local()


def _shared_buffers() -> tuple[ssl.MemoryBIO, ssl.MemoryBIO]:
    if not hasattr(_thread, "incoming"):
        _thread.incoming, _thread.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    return _thread.incoming, _thread.outgoing


class TlsLayer(Channel):
    """A client if it has a `server_name`.

    `on_handshake` is told once how the handshake ended. Only after a good one is `protocol` asked for the
    connection above, so that the choice may depend on ALPN. After a bad one the layer waits for the peer to
    read the alert and close, or for `abort`.
    """

    def __init__(
        self,
        context: ssl.SSLContext,
        server_name: str | None,
        protocol: Callable[[TlsLayer], asyncio.Protocol],
        on_handshake: Callable[[TlsLayer, Exception | None], None],
        clock: Clock = time.monotonic,
    ) -> None:
        super().__init__(clock, Allowance(0))  # Until there is a connection above, whose it then uses.
        self.error: Exception | None = None  # Why it ended, unless it ended well.
        self.heard = False  # Whether the peer has sent anything beyond the handshake.
        self._incoming, self._outgoing = _shared_buffers()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        self._is_client = server_name is not None
        self._protocol = protocol
        self._on_handshake = on_handshake
        self._above: asyncio.Protocol | None = None
        self._descriptor = -1
        self._said_goodbye = False
        self._within_record = False
        self._held_back = b""  # What was written during a renegotiation.
        self._of_record = 0  # About how much of one OpenSSL holds.

    def on_open(self) -> None:
        if self._is_client:
            self._descriptor = self.transport.get_extra_info("socket").fileno()
            self._shake_hands(b"")

    def read_size(self) -> int:
        above = self._above
        return above.read_size() if isinstance(above, Channel) else _RECORD

    def receive(self, data: bytes) -> None:
        if self.error is not None:
            return
        if self._above is None:
            self._shake_hands(data)
        else:
            self._decrypt(data)

    def on_eof(self) -> None:
        """Many peers send no close_notify, so this counts as a plain close unless it cuts a record."""
        if self._within_record and self.error is None:
            self.error = ConnectionResetError()
        elif self.error is None and not self.has_backlog:
            self.outlives_eof = self._passes_eof_on()

    def _passes_eof_on(self) -> bool:
        above = self._above
        return isinstance(above, Channel) and above.outlives_eof and above.eof_received()

    def on_closed(self, error: Exception | None) -> None:
        if self.fault is not None and self._above is not None:
            self.error = self.fault
        above, self._above = self._above, None
        if above is not None:
            above.connection_lost(self.error or error)
        elif self.error is None:
            self.error = error or ConnectionResetError()
            self._on_handshake(self, self.error)

    def pause_writing(self) -> None:
        self.write_paused = True
        if self._above is not None:
            self._above.pause_writing()

    def on_writable(self) -> None:
        if self._above is not None and not self._held_back:
            self._above.resume_writing()

    def _shake_hands(self, data: bytes) -> None:
        finished = False
        self._incoming.write(data)
        try:
            self._tls.do_handshake()
            finished = True
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self.error = error
        finally:
            rest, reply = self._incoming.read(), self._outgoing.read()
        self._send(reply)
        if finished:
            above = self._above = self._protocol(self)
            if isinstance(above, Channel):
                self.allowance = above.allowance
                self.join_readers()
            above.connection_made(cast(asyncio.Transport, self))
            self._on_handshake(self, None)
            self._decrypt(rest)
        elif self.error is not None:
            if not self._is_client and _REQUEST_LINE.match(data):
                self._send(_NOT_PLAIN)
            if not self.transport.is_closing():
                self.transport.write_eof()
            self._on_handshake(self, self.error)

    def _decrypt(self, data: bytes) -> None:
        incoming, pieces, closed = self._incoming, [], False
        fed, turn_ends = 0, self.clock() + TURN if len(data) > _RECORD else NEVER
        try:
            while not closed:
                if not incoming.pending:
                    # A record at a time, since a read may be full of tiny ones, or of key updates.
                    if fed >= len(data) or (fed and self.clock() >= turn_ends):
                        break
                    fed += incoming.write(data[fed : fed + _RECORD])
                try:
                    piece = self._tls.read(_RECORD)
                    pieces.append(piece)
                    closed = not piece
                    self._within_record = False
                except ssl.SSLWantReadError:
                    self._within_record = True
        except ssl.SSLZeroReturnError:
            closed = True
        except ssl.SSLError as error:
            self.error = error
        finally:
            incoming.read()  # Whatever follows a close or an error.
            reply = self._outgoing.read()
        self._send(reply)
        self._of_record = min((0 if pieces else self._of_record) + fed, _RECORD) if self._within_record else 0
        self.hold(self._of_record)
        if (content := b"".join(pieces)) and self._above is not None:
            self.heard = True
            self._above.data_received(content)
        if self._held_back:
            self._write_held_back()
        if self.error is not None:
            self.abort()
        elif closed:
            if not self._passes_eof_on():
                self.close()
        elif fed < len(data):
            self.defer(data[fed:])

    def _write_held_back(self) -> None:
        self.writelines(())
        if not self.write_paused:
            self.on_writable()

    def read_last_words(self, error: Exception | None) -> None:
        """A server that closes after an alert or an early answer fails our write before we have read it."""
        descriptor, self._descriptor = self._descriptor, -1
        if error is not None and descriptor >= 0:
            try:
                self.data_received(os.read(descriptor, 8 * _RECORD))
            except OSError:
                pass

    def _send(self, data: bytes) -> None:
        if data and not self._said_goodbye and not self.transport.is_closing():
            self.transport.write(data)

    # Called by the connection above.

    def write(self, data: bytes) -> None:
        self.writelines((data,))

    def writelines(self, pieces: Iterable[bytes]) -> None:
        if self._said_goodbye or self.error is not None or self.transport.is_closing():
            return
        data, done, records = b"".join(pieces), 0, []
        if self._held_back:
            data, self._held_back = self._held_back + data, b""
        while done < len(data) and not self._held_back:
            try:
                done += self._tls.write(data[done : done + _SLICE])
            except ssl.SSLWantReadError:  # The peer is renegotiating, and must be heard first.
                self._held_back = data[done:]
            finally:
                records.append(self._outgoing.read())
        self._send(b"".join(records))
        if self._held_back and self._above is not None:
            self._above.pause_writing()

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        self._say_goodbye()
        self.transport.write_eof()

    def close(self) -> None:
        """Waits for no close_notify in return (RFC 8446, section 6.1), which an idle peer never sends.

        `abort` sends none, so that the peer can tell it from the end of a body.
        """
        self._say_goodbye()
        self.transport.close()

    def _say_goodbye(self) -> None:
        if not self._said_goodbye:
            try:
                self._tls.unwrap()
            except ssl.SSLError:
                pass
            finally:
                goodbye = self._outgoing.read()
            self._send(goodbye)
            self._said_goodbye = True

    def get_extra_info(self, name: str) -> Any:
        return self._tls if name == "ssl_object" else self.transport.get_extra_info(name)

    def set_protocol(self, protocol: asyncio.Protocol) -> None:
        self._above = protocol

    def is_closing(self) -> bool:
        return self.transport.is_closing()

    def pause_reading(self) -> None:
        self.set_full(True)

    def resume_reading(self) -> None:
        self.set_full(False)

    def set_write_buffer_limits(self, high: int, low: int) -> None:
        self.transport.set_write_buffer_limits(high, low)

    def get_write_buffer_size(self) -> int:
        return self.transport.get_write_buffer_size() + len(self._held_back)
