"""Whatever frames an upstream sends, each caller gets what came on its own stream, and nothing leaks."""

import time
from dataclasses import dataclass

from fuzz.frames import block, check_whole, frame, split
from fuzz.oracle import Message, is_beyond_h11, masked, read_request, read_response
from fuzz.relay import SEPARATOR, Exchange, Relay, play
from fuzz.tidying import with_single_spaces
from fuzz.transport import FakeTransport
from proxy.http.v2.client import ClientSession
from proxy.http.v2.frames import PREFACE
from proxy.messages import Call, Failure, Outcome, Request

_GET = b"GET /a HTTP/1.1\r\nHost: x\r\nA: b\r\n\r\n"
_POST = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 11\r\n\r\nhello world"
_PUT = b"PUT / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\nSum: 1\r\n\r\n"
_OK = block((":status", "200"), ("a", "b"))
_SIZED = block((":status", "200"), ("content-length", "5"))
_HINT = block((":status", "103"))
_SUM = block(("sum", "1"))

SEEDS = [
    bytes([manner]) + SEPARATOR.join(parts)
    for manner in (0, 0b0111010, 0b1101101)
    for parts in (
        (_GET + _POST, frame(1, 5, 1, _OK), frame(1, 4, 3, _SIZED) + frame(0, 9, 3, b"\1hello\0")),
        (_PUT, frame(1, 4, 1, _HINT) + frame(1, 4, 1, _OK) + frame(0, 0, 1, b"a") + frame(1, 5, 1, _SUM)),
        (
            b"HEAD" + _GET[3:],
            frame(1, 1, 1, _SIZED[:2]) + frame(9, 4, 1, _SIZED[2:]) + frame(6, 0, 0, bytes(8)),
        ),
        (_POST + _POST + _GET, frame(3, 0, 1, b"\0\0\0\7"), frame(7, 0, 0, b"\0\0\0\1" + bytes(4))),
        (_POST, frame(7, 0, 0, b"\0\0\0\1" + bytes(4))),
        (_GET, frame(1, 4, 1, _OK) + frame(0, 0, 1, b"cut") + frame(3, 0, 1, bytes(4))),
        (
            _GET + _PUT,
            frame(4, 0, 0, b"\0\4\0\0\0\1") + frame(1, 5, 1, _OK),
            frame(1, 5, 3, _OK) + frame(8, 0, 3, b"\0\0\0\2"),
        ),
    )
]

WORDS = [
    SEPARATOR,
    *(b"\r\n", b" ", b":", b"\0", b"\x7f\xff\xff\xff", b"100", b"204", b"304", b"503", _GET, _POST),
    *(frame(kind, flags, stream) for kind in (0, 1, 4, 9) for flags in (0, 1, 5) for stream in (0, 1, 3)),
    *(block((name, "1")) for name in ("content-length", "transfer-encoding", ":status", "connection")),
]


@dataclass
class _Stream(Exchange):
    """`reply` and `written` are those of its whole connection."""

    id: int = 0


class _Http2Relay(Relay):
    _session: ClientSession | None = None

    async def _forward(self, request: Request, call: Call) -> Outcome:
        session = self._session
        if session is None or session.is_retired or not session.has_room:
            session = ClientSession(
                time.monotonic, self._limits.header, b"http", lambda _: None, self.frontend.allowance
            )
            self._session = session
            self._upstreams[session] = FakeTransport(session, self._upstream_step, self._congested)
            self._said = bytearray()
            session.data_received(frame(4, 0, 0))
        upstream, reply = self._upstreams[session], next(self._replies, b"")
        upstream.unread += reply
        self._said += reply
        stream = _Stream(self._said, upstream.written, id=session.last_id + 2 if session.last_id else 1)
        self.exchanges.append(stream)
        stream.outcome = await session.exchange(request, call, b"upstream", time.monotonic())
        return stream.outcome


def check(data: bytes) -> None:
    relay = play(data, _Http2Relay)
    requests, answers = relay.requests, bytes(relay.caller.written)
    if is_beyond_h11(requests, data):
        return
    for stream in relay.exchanges:
        asked = read_request(with_single_spaces(requests))
        assert asked is not None, "a request was accepted that h11 refuses"
        if asked.has_framing_in_trailers:
            return
        written = bytes(stream.written).removeprefix(PREFACE)
        check_whole(written)
        _check_body(asked, _message(written, stream.id))
        if stream.outcome is None:
            return
        answer = read_response(answers, asked.method, not relay.caller.was_aborted)
        assert answer is not None, "an answer is missing, or h11 refuses it"
        if not isinstance(stream.outcome, Failure):
            reply = _message(bytes(stream.reply), stream.id)
            has_no_body = asked.method == b"HEAD" or answer.status in (204, 304)
            if has_no_body or b"content-length" in dict(answer.fields):  # It is whole, whatever follows.
                reply.whole, reply.body = True, reply.body[: len(answer.body)]
            _check_body(reply, answer)
        elif not stream.outcome.sent and any(number == stream.id for _, _, number, _ in split(written)):
            assert _is_refused(stream), "a request that may have been processed counts as never sent"
        requests, answers = asked.rest, answer.rest


def _message(frames: bytes, stream: int) -> Message:
    """Its body, and whether that ended before any reset."""
    message = Message()
    for kind, flags, _, payload in (each for each in split(frames) if each[2] == stream):
        if kind == 0:
            message.body += payload[1 : len(payload) - sum(payload[:1])] if flags & 8 else payload
        message.whole = kind in (0, 1) and bool(flags & 1)
        if message.whole or kind == 3:
            break
    return message


def _check_body(received: Message, passed_on: Message) -> None:
    body = masked(passed_on.body)
    assert masked(received.body).startswith(body), "the body differs"
    if passed_on.whole:
        assert (received.whole, len(received.body)) == (True, len(body)), "a broken message was made whole"


def _is_refused(stream: _Stream) -> bool:
    return any(
        ((kind, number) == (3, stream.id) and code in (7, 13)) or (kind == 7 and code < stream.id)
        for kind, _, number, payload in split(bytes(stream.reply))
        for code in [int.from_bytes(payload[:4]) & 0x7FFFFFFF]
    )
