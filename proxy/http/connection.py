"""What HTTP/1 connections have in common, whichever side they face: reading and backpressure.

Bytes that arrive go to the pipe of the body in progress or, between bodies, wait in the inbox until
the connection's task asks for a head. Reading pauses while either is full.
"""

from typing import Final

from proxy.http import encode, mending
from proxy.http.channel import UNCOUNTED, Channel
from proxy.http.framing import Decoder, decoder_for
from proxy.http.heads import UNTIL_CLOSE, Beginning, Malformed
from proxy.http.pipe import Pipe, SendFailed
from proxy.http.socket_options import try_options, unsent_limit
from proxy.http.write_batch import LARGEST_BATCHED, current_batch
from proxy.messages import NO_HEADERS, Allowance, BrokenStream, Stream
from proxy.messages.allowance import SMALLEST_READ
from proxy.messages.bodies import internal_error
from proxy.messages.reasons import PROTOCOL, RESET, TIMEOUT
from proxy.timing import Clock, Waiter

_LEAST_UNSENT: Final = 16 * 1024


class Connection(Channel):
    def __init__(self, clock: Clock, header_limit: int, allowance: Allowance, reads_answers: bool) -> None:
        super().__init__(clock, allowance)
        self.reads_answers = reads_answers
        self.was_sloppy = False  # Whether an answer needed the tolerant reading.
        self.header_limit = header_limit
        self.inbox = b""
        self.ended = False  # Whether the connection is closed, by either side.
        self.takes_pieces = True  # False for good once a body that was being sent is given up.
        self.at_message_end = True  # False from the start of a streamed body until it has all arrived.
        self.latest_body: Pipe | None = None
        self.waiter = Waiter(clock)  # Woken by anything in the inbox, and by the end of the connection.
        self._writable = Waiter(clock)
        self._batch = current_batch()
        self._unsent = b""
        self._unsent_limit = 0
        self._sending_chunks = False
        self._sent_ahead = 0  # Of the next piece that is read: see `_offer`.
        self._searched = 0
        self._partial_head: Beginning | None = None
        self._body: tuple[Decoder, Pipe] | None = None
        self._ends_at_close = False
        self._was_reset = False

    def read_size(self) -> int:
        body = self._body
        return self.allowance.share() if body is None else max(body[1].room, SMALLEST_READ)

    def receive(self, data: bytes) -> None:
        if self._body is not None:
            data = self._feed_body(data)
        if data:
            self.inbox = self.inbox + data if self.inbox else data
            self.waiter.wake()
        self.regulate()

    def on_closed(self, error: Exception | None) -> None:
        self.ended = True
        self._was_reset = self._was_reset or error is not None
        self._end_body()
        for waiter in (self.waiter, self._writable):
            waiter.wake()
            waiter.close()

    def on_eof(self) -> None:
        super().on_eof()
        if self.outlives_eof:
            self._end_body()

    def on_writable(self) -> None:
        self._writable.wake()

    # Reading.

    def take_head(self) -> bytes | None:
        """The next head with its empty line, once that has arrived. Raises Malformed."""
        inbox = self.inbox
        if inbox and inbox[0] <= 13:  # Empty lines may come first (RFC 9112, section 2.2).
            inbox = self.inbox = inbox.lstrip(b"\r\n")
            self.regulate()
        if not inbox:
            return None
        end = inbox.find(b"\r\n\r\n", max(self._searched - 3, 0)) + 4
        if (end if end > 3 else len(inbox)) > self.header_limit:
            raise self._too_large()
        if end > 3:
            self._searched = 0
            self._partial_head = None
            return self.take(end)
        if self._partial_head is None:
            self._partial_head = Beginning(not self.reads_answers)
        self._partial_head.check(inbox[self._searched :])
        self._searched = len(inbox)
        self.regulate()
        return None

    def turn_tolerant(self, refused: bytes) -> None:
        """Puts back what the strict reading took, for `take_sloppy_head`."""
        self.was_sloppy = True
        self.inbox = refused + self.inbox
        self._searched = 0
        self._partial_head = None

    def take_sloppy_head(self) -> bytes | None:
        """As `take_head`, and mended."""
        inbox = self.inbox = self.inbox.lstrip(b"\r\n")
        end = mending.end_of_head(inbox, self._searched)
        if (end or len(inbox)) > self.header_limit:
            raise self._too_large()
        self._searched = 0 if end else len(inbox)
        head = self.take(end)
        return mending.mended_head(head) if head else None

    def _too_large(self) -> Malformed:
        return Malformed(f"The head is larger than {self.header_limit} bytes", 431)

    def take(self, size: int) -> bytes:
        inbox = self.inbox
        if size == len(inbox):
            self.inbox = b""
        else:
            inbox, self.inbox = inbox[:size], inbox[size:]
        self.regulate()
        return inbox

    def drop_inbox(self) -> None:
        self._searched = 0
        self.take(len(self.inbox))

    def hand_over(self) -> bytes:
        """All that has arrived, for the protocol that takes this one's place."""
        self.let_go()
        return self.take(len(self.inbox))

    def open_body(self, length: int) -> Pipe:
        """Streams the body that follows the head just taken."""
        pipe = self.latest_body = Pipe(self, length if length >= 0 else None)
        self._body = (decoder_for(length, self.header_limit, self.reads_answers), pipe)
        self._ends_at_close = length == UNTIL_CLOSE
        self.at_message_end = False
        self.inbox = self._feed_body(self.inbox)
        if self.ended and not self.has_backlog:
            self._end_body()
        self.regulate()
        return pipe

    def close_body(self) -> None:
        """For one that may not have reached a reader, who would have closed it."""
        body, self.latest_body = self.latest_body, None
        if body is not None:
            body.close()

    def break_body(self, error: BrokenStream) -> None:
        if self._body is not None:
            self._body[1].fail(error)
            self._body = None

    def _end_body(self) -> None:
        if self._body is None:
            return
        if self._ends_at_close and not self._was_reset:
            self._body[1].finish(NO_HEADERS)
        self.break_body(
            self.fault or BrokenStream(RESET, "The connection closed before the body was complete")
        )

    def _feed_body(self, data: bytes) -> bytes:
        assert self._body is not None
        decoder, pipe = self._body
        try:
            content, rest = decoder.feed(data)
        except Malformed as error:
            self.break_body(BrokenStream(PROTOCOL, f"The chunked body is malformed: {error.detail}"))
            return b""
        except Exception as error:
            self.break_body(internal_error(error))
            return b""
        pipe.put(content)
        if decoder.done:
            pipe.finish(decoder.trailers)
            self.at_message_end = True
            self.was_sloppy = self.was_sloppy or decoder.was_sloppy
            self._body = None
        elif rest:
            self.defer(rest)
            return b""
        return rest

    def regulate(self) -> None:
        body, unread = self._body, len(self.inbox) - self._searched  # Part of a head is no body.
        if unread < UNCOUNTED:
            if body is None and not self.held and not self.is_full:
                return
            unread = 0
        self.hold(unread)
        if body is not None:
            self.set_full(body[1].is_full)
        else:
            self.set_full(unread * 4 >= self.allowance.share() and not self.is_gathering())

    # Writing.

    def write(self, data: bytes) -> None:
        """Writing to a closed connection does nothing; whoever reads from it learns of its end."""
        if self._unsent:
            data, self._unsent = self._unsent + data, b""
        if not self.transport.is_closing():
            self.transport.write(data)
            if self.write_paused:
                self.count_unwritten(len(data))

    def write_soon(self, message: bytes) -> None:
        """For a whole message. It leaves with this turn's batch, or ahead of any other write."""
        if self._unsent or len(message) > LARGEST_BATCHED:
            self.write(message)
        else:
            self._unsent = message
            self._batch.add(self)

    def flush(self) -> None:
        message, self._unsent = self._unsent, b""
        if message:
            self.write(message)

    async def drain(self) -> None:
        """Waits until the kernel has taken all that was written. Raises SendFailed."""
        self.flush()
        while self.write_paused and not self.ended:
            unsent = self.transport.get_write_buffer_size()
            woken = await self._writable.wait(self.clock() + self.idle_timeout())
            if not woken and self.transport.get_write_buffer_size() >= unsent:
                raise SendFailed(TIMEOUT)
        if self.ended or self.transport.is_closing():
            raise SendFailed(RESET)
        self.moved_at = self.clock()

    async def send_rest(self, content: bytes, sent: int) -> None:
        """A share at a time, so that a slow peer costs no copy of it. Raises SendFailed."""
        self.allowance.pin(content)
        try:
            await self.drain()
            while sent < len(content):
                share = self.allowance.share()
                self.write(content[sent : sent + share])
                sent += share
                await self.drain()
        finally:
            self.allowance.unpin(content)

    async def send_stream(self, stream: Stream, chunked: bool) -> None:
        """Raises BrokenStream if the stream fails, and SendFailed if this connection does."""
        self._sending_chunks = chunked
        self._sent_ahead = 0
        stream.divert(self._offer)
        while await self._pass_on(stream):
            await self.drain()
        if chunked:
            self.write(encode.last_chunk(stream.trailers))
        await self.drain()

    async def _pass_on(self, stream: Stream) -> bool:
        """False at the end. The piece is freed as this returns, and not after the wait for the peer."""
        piece = await stream.read()
        ahead, self._sent_ahead = self._sent_ahead, 0
        if len(piece) > ahead:
            self._send_piece(piece[ahead:])
        return bool(piece)

    def _offer(self, piece: bytes) -> bool:
        """A piece that fills the socket is sent and yet refused, which stops its source at once."""
        if self.write_paused or not self.takes_pieces or self.transport.is_closing():
            return False
        self._send_piece(piece)
        self.moved_at = self.clock()
        self._sent_ahead = len(piece) if self.write_paused else 0
        return not self._sent_ahead

    def _limit_unsent(self) -> None:
        """With more in the kernel, a slow peer would look like an idle one. And a container pays for it."""
        limit = max(self.allowance.share(), _LEAST_UNSENT)
        if not self._unsent_limit // 2 < limit < self._unsent_limit * 2:
            self._unsent_limit = limit
            try_options(self.transport, [unsent_limit(limit)])

    def _send_piece(self, piece: bytes) -> None:
        self._limit_unsent()
        if self._sending_chunks and not self.transport.is_closing():
            self.transport.writelines(encode.chunk(piece))
            if self.write_paused:
                self.count_unwritten(len(piece))
        else:
            self.write(piece)

    def abort(self) -> None:
        self._was_reset = True
        super().abort()
