"""The sending half of an HTTP/2 connection, and what its streams share."""

import asyncio
from typing import Final

from proxy.http.channel import Channel
from proxy.http.socket_options import KEEP_ALIVE, try_options, unsent_limit
from proxy.http.v2 import frames
from proxy.http.v2.floods import Credit
from proxy.http.write_batch import current_batch
from proxy.messages import Allowance
from proxy.timing import Clock, Waiter

_FLUSH_AT: Final = 64 * 1024

# Bodies wait for the socket, so only a peer that asks and never reads can cause this much.
_MOST_UNSENT: Final = 16 * 1024 * 1024

# A peer may give window back with each read, however small and however late, once for the stream and
# once for the connection. So data earns free updates, which unlike credit never lapse.
_BYTES_PER_UPDATE: Final = 512

_TCP_OPTIONS: Final = [
    # What the kernel has queued for one stream is ahead of every other's frames.
    unsent_limit(128 * 1024),
    # A gRPC stream may be silent for hours, and gRPC servers punish a client that pings.
    *KEEP_ALIVE,
]


class Link(Channel):
    """The frames of one turn of the event loop leave in one write."""

    def __init__(self, clock: Clock, allowance: Allowance, first_window: int) -> None:
        super().__init__(clock, allowance)
        self.loop = asyncio.get_running_loop()
        self.send_window = frames.DEFAULT_WINDOW
        self.initial_window = frames.DEFAULT_WINDOW  # Of each new stream, as the peer has set it.
        self.frame_size = frames.FRAME_SIZE
        self.head_limit = frames.LARGEST  # As the peer has set it.
        self.first_window = first_window  # Of each new stream, as the proxy has set it.
        self.sent_at = 0.0  # When any stream last sent content.
        self.said_all = False  # Whether the sending half is closed.
        self.blocked: dict[Waiter, None] = {}  # Of streams with something to send, the longest waiting first.
        self.credit = Credit(clock)
        self._batch = current_batch()
        self._unsent: list[bytes] = []
        self._unsent_size = 0
        self._block_prefix = b"\x20"  # Shrinks the peer's HPACK table to nothing, which suits any setting.
        self._free_updates = 0

    def on_open(self) -> None:
        super().on_open()
        try_options(self.transport, _TCP_OPTIONS)

    def on_writable(self) -> None:
        self.unblock()

    def unblock(self) -> None:
        for waiter in self.blocked:
            waiter.wake()

    def forget(self, stream_id: int) -> None:
        """The stream is closed, in both directions."""
        raise NotImplementedError

    def spend_on_update(self) -> None:
        if self._free_updates:
            self._free_updates -= 1
        else:
            self.credit.spend()

    def send_frame(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        if not self._unsent:
            self._batch.add(self)
        self._unsent.append(frames.head(len(payload), kind, flags, stream_id))
        self._unsent.append(payload)
        self._unsent_size += len(payload)
        if self._unsent_size >= _FLUSH_AT:
            self.flush()

    def send_block(self, stream_id: int, block: bytes, ends: bool) -> None:
        if self._block_prefix:
            block, self._block_prefix = self._block_prefix + block, b""
        kind, flags = frames.HEADERS, frames.END_STREAM if ends else 0
        while len(block) > self.frame_size:
            self.send_frame(kind, flags, stream_id, block[: self.frame_size])
            kind, flags, block = frames.CONTINUATION, 0, block[self.frame_size :]
        self.send_frame(kind, flags | frames.END_HEADERS, stream_id, block)
        self.credit.earn()

    def send_data(self, stream_id: int, content: bytes, ends: bool) -> None:
        self.send_frame(frames.DATA, frames.END_STREAM if ends else 0, stream_id, content)
        self.send_window -= len(content)
        if self._unsent_size >= self.allowance.share():
            self.flush()
        self._free_updates += 2 + len(content) // _BYTES_PER_UPDATE
        self.credit.earn()

    def send_update(self, stream_id: int, more: int) -> None:
        self.send_frame(frames.WINDOW_UPDATE, 0, stream_id, frames.word(more))

    def send_reset(self, stream_id: int, code: int) -> None:
        self.send_frame(frames.RST_STREAM, 0, stream_id, frames.word(code))

    def send_goaway(self, last_id: int, code: int, detail: str) -> None:
        self.send_frame(frames.GOAWAY, 0, 0, frames.word(last_id) + frames.word(code) + detail.encode())

    def flush(self) -> None:
        if not self._unsent:
            return
        data = b"".join(self._unsent)
        self._unsent.clear()
        self._unsent_size = 0
        if not self.said_all and not self.transport.is_closing():
            self.transport.write(data)
            if self.write_paused:
                self.count_unwritten(len(data))
                if self.transport.get_write_buffer_size() > _MOST_UNSENT:
                    self.transport.abort()
