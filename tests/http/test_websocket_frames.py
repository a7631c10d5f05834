"""A WebSocket is closed between two frames, however they are cut into pieces."""

import asyncio

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from proxy.http.websocket import GOING_AWAY, Frames
from proxy.messages import Stream

SERVERS_CLOSE = b"\x88\x02\x03\xe8"


def frame(size):
    if size < 126:
        return b"\x82%c" % size + b"\x88" * size
    return (
        b"\x82\x7e" + size.to_bytes(2) if size < 2**16 else b"\x82\x7f" + size.to_bytes(8)
    ) + b"\x88" * size


class Pieces(Stream):
    """Every other piece is offered to the sink first."""

    def __init__(self, pieces):
        super().__init__(None)
        self.pieces = pieces
        self.before_piece = self.sink = None

    def divert(self, sink):
        self.sink = sink

    async def read(self):
        for at, piece in self.pieces:
            self.before_piece(at)
            if at % 2 or not self.sink(piece):
                return piece
        return b""


@seed(16)
@settings(max_examples=300, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([0, 1, 125, 126, 300, 2**16]), min_size=1, max_size=5),
    st.booleans(),
    st.lists(st.sampled_from([1, 1, 2, 3, 7, 127, 130, 2**16]), max_size=12),
    st.integers(0, 12),
)
def test_the_close_follows_the_frame_that_was_under_way(sizes, server_closes, cuts, leave_at):
    frames = [*map(frame, sizes), *[SERVERS_CLOSE] * server_closes]
    rest, pieces = b"".join(frames), []
    for size in [*cuts, len(rest)]:
        pieces += [rest[:size]] * bool(rest)
        rest = rest[size:]
    leave_at = min(leave_at, len(pieces) - 1)

    sent = bytearray()
    source = Pieces(enumerate(pieces))
    stream = Frames(source, sent.extend)
    source.before_piece = lambda at: at == leave_at and stream.go_away()
    stream.divert(lambda piece: sent.extend(piece) or True)

    async def pass_on():
        while piece := await stream.read():
            sent.extend(piece)

    asyncio.run(pass_on())
    expected = b""
    while len(expected) < sum(map(len, pieces[:leave_at])):
        expected += frames.pop(0)
    assert sent == expected + (b"" if server_closes and not frames else GOING_AWAY)
