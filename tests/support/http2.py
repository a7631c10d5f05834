"""Either end of an HTTP/2 connection, frame by frame, so that a test can also break the rules."""

import asyncio
from collections import defaultdict

import hpack
from hyperframe import frame as f

from support.wire import until

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def head(method="GET", path="/", more=()):
    return [(":method", method), (":scheme", "http"), (":authority", "shop.test"), (":path", path), *more]


class Received:
    """What has come on one stream."""

    def __init__(self):
        self.heads = []
        self.body = bytearray()
        self.ended = False
        self.reset = None

    @property
    def status(self):
        return [int(each[":status"]) for each in self.heads if ":status" in each][-1]


class Peer:
    """Opens the window of each stream as data comes, unless that stream is in `stalled`."""

    def __init__(self, reader, writer, settings=None, on_request=None):
        self.writer = writer
        self.streams = defaultdict(Received)
        self.stalled = set()
        self.goaways = []
        self.settings = {}
        self.answers_pings = True
        self.returns_window = True  # That of the connection.
        self._windows = defaultdict(int)  # Less the initial window.
        self._on_request = on_request
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder(1 << 20)
        self._block = b""
        self._last_id = -1
        self._tasks = []
        self.send(f.SettingsFrame(0, settings or {}))
        self.reading = asyncio.create_task(self._read(reader))

    def send(self, *frames):
        if not self.writer.is_closing():
            self.writer.write(b"".join(frame.serialize() for frame in frames))

    def headers(self, stream, fields, end=False):
        block = self._encoder.encode(fields, huffman=False)
        parts = [block[at : at + 16384] for at in range(0, len(block) or 1, 16384)]
        frames = [f.HeadersFrame(stream, parts[0], flags=["END_STREAM"] * end)]
        frames += [f.ContinuationFrame(stream, part) for part in parts[1:]]
        frames[-1].flags.add("END_HEADERS")
        self.send(*frames)

    def data(self, stream, content, end=False, padding=0):
        flags = ["END_STREAM"] * end + ["PADDED"] * bool(padding)
        frame = f.DataFrame(stream, content, pad_length=padding, flags=flags)
        self._windows[stream] -= frame.flow_controlled_length
        self.send(frame)

    def room(self, stream):
        return self.settings.get(4, 65535) + self._windows[stream]

    async def upload(self, stream, content, end=True):
        """Within the stream's window."""
        for at in range(0, len(content), 16384):
            await until(lambda: self.room(stream) >= 16384 or self.streams[stream].reset is not None)
            self.data(stream, content[at : at + 16384])
        self.data(stream, b"", end)

    def open(self, fields=None, end=True):
        self._last_id += 2
        self.headers(self._last_id, fields or head(), end)
        return self._last_id

    def answer(self, stream, status=200, body=b"", more=()):
        self.headers(stream, [(":status", str(status)), *more], not body)
        if body:
            self.data(stream, body, True)

    def reset(self, stream, code):
        self.send(f.RstStreamFrame(stream, code))

    async def end_of(self, stream):
        received = self.streams[stream]
        await until(lambda: received.ended or received.reset is not None)
        return received

    async def call(self, method="GET", path="/", more=(), body=None):
        stream = self.open(head(method, path, more), body is None)
        if body is not None:
            await self.upload(stream, body)
        return await self.end_of(stream)

    async def closed(self):
        await until(self.reading.done)

    def close(self):
        self.writer.close()
        for task in (self.reading, *self._tasks):
            task.cancel()

    async def _read(self, reader):
        try:
            while True:
                frame, size = f.Frame.parse_frame_header(memoryview(await reader.readexactly(9)))
                frame.parse_body(memoryview(await reader.readexactly(size)))
                self._take(frame)
        except asyncio.IncompleteReadError, ConnectionError:
            self.writer.close()

    def _take(self, frame):
        stream = frame.stream_id
        match frame:
            case f.HeadersFrame() | f.ContinuationFrame():
                self._block += frame.data
                if "END_HEADERS" in frame.flags:
                    self.streams[stream].heads.append(dict(self._decoder.decode(self._block)))
                    self._block = b""
                    if self._on_request and len(self.streams[stream].heads) == 1:
                        self._tasks.append(asyncio.create_task(self._on_request(self, stream)))
            case f.DataFrame() if frame.data:
                self.streams[stream].body += frame.data
                if self.returns_window:
                    self.send(f.WindowUpdateFrame(0, len(frame.data)))
                if stream not in self.stalled:
                    self.send(f.WindowUpdateFrame(stream, len(frame.data)))
            case f.WindowUpdateFrame():
                self._windows[stream] += frame.window_increment
            case f.RstStreamFrame():
                self.streams[stream].reset = frame.error_code
            case f.GoAwayFrame():
                self.goaways.append((frame.last_stream_id, frame.error_code))
            case f.SettingsFrame() if "ACK" not in frame.flags:
                self.settings |= frame.settings
                self.send(f.SettingsFrame(0, flags=["ACK"]))
            case f.PingFrame() if "ACK" not in frame.flags and self.answers_pings:
                self.send(f.PingFrame(0, frame.opaque_data, flags=["ACK"]))
        if "END_STREAM" in frame.flags:
            self.streams[stream].ended = True


class Http2Origin:
    """Plays one step per request, and repeats the last: a status, or `async (peer, stream)`."""

    def __init__(self, steps, settings):
        self.steps = list(steps or [200])
        self.requests = []
        self.peers = []
        self._settings = settings

    async def start(self, tls):
        self.server = await asyncio.start_server(self._accept, "127.0.0.1", 0, ssl=tls)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"

    def policy(self, route="", upstream="protocol: http2"):
        return f"""
            upstreams: {{shop: {{endpoints: '{self.url}', {upstream}}}}}
            routes: [{{name: main, upstream: shop, {route}}}]
        """

    async def _accept(self, reader, writer):
        try:
            assert await reader.readexactly(len(PREFACE)) == PREFACE
        except asyncio.IncompleteReadError, ConnectionError:
            writer.close()
        else:
            self.peers.append(Peer(reader, writer, self._settings, self._play))

    async def _play(self, peer, stream):
        self.requests.append(peer.streams[stream])
        step = self.steps.pop(0) if len(self.steps) > 1 else self.steps[0]
        if callable(step):
            await step(peer, stream)
        elif (await peer.end_of(stream)).ended:
            peer.answer(stream, step, b"answer")
