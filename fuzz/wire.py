"""Whatever either side sends in HTTP/1, what is passed on is exactly the messages that came in."""

import re

from fuzz.oracle import Message, is_beyond_h11, read_request, read_response
from fuzz.relay import SEPARATOR, Exchange, play
from fuzz.tidying import has_clean_heads, tidied, with_single_spaces

_GET = b"GET /a?b HTTP/1.1\r\nHost: x\r\nA: b\r\n\r\n"
_POST = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 11\r\n\r\nhello world"
_CHUNKS = b"Transfer-Encoding: chunked\r\n\r\n3;a=b\r\nabc\r\n4\r\n\r\n\r\n\r\n0\r\nSum: 1\r\n\r\n"
_OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nKeep-Alive: timeout=5\r\n\r\nok"
_UPGRADE = b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
_SLOPPY = b"HTTP/1.1  200 OK\nA : b\x01\r\n c\nContent-Length: 2\nContent-Length: 2\n"
_SLOPPY_CHUNKS = b"Transfer-Encoding: chunked, chunked\n\n3 \r\nabc\n0\nSum : 1\n\n"

SEEDS = [
    bytes([manner]) + SEPARATOR.join(parts)
    for manner in (0, 0b0000101, 0b0111010, 0b1001111)
    for parts in (
        (_GET + _POST + _GET, _OK, b"HTTP/1.1 200 OK\r\n" + _CHUNKS, b"HTTP/1.0 500 No\r\n\r\nto the end"),
        (b"PUT / HTTP/1.1\r\nHost: x\r\nTE: trailers\r\n" + _CHUNKS + _GET, _OK, _OK),
        (b"HEAD http://x:1/a HTTP/1.1\r\nHost: x\r\n\r\n" + _GET, _OK[:-2], b"HTTP/1.1 304 \r\n\r\n"),
        (b"GET / HTTP/1.0\r\nConnection: keep-alive, a\r\nA: b\r\n\r\n", b"HTTP/1.1 200 OK\r\n" + _CHUNKS),
        (_POST.replace(b"\r\n", b"\r\nExpect: 100-continue\r\n", 1), b"HTTP/1.1 100 Go\r\n\r\n" + _OK),
        (b"GET / HTTP/1.1\r\nHost: x\r\n" + _UPGRADE + b"ping", b"HTTP/1.1 101 X\r\n" + _UPGRADE + b"pong"),
        (_GET * 3, _SLOPPY + b"\nok", b"HTTP/1.1 103 \n\n" + _SLOPPY + _SLOPPY_CHUNKS, _OK),
        (_GET * 2, b"HTTP/1.1 200 OK\r\n" + _CHUNKS.replace(b"4", b"4 "), _OK),
        (b"HEAD" + _GET[3:] + b"LIST" + _POST[4:] + _GET, _OK[:-2], b"ok" + _OK, _OK),
        (
            _POST.replace(b"\r\n\r\n", b"\r\n" + _UPGRADE.replace(b"websocket", b"tcp")),
            b"HTTP/1.1 101\n\n",
        ),
    )
]

WORDS = [
    SEPARATOR,
    *b"GET HEAD POST OPTIONS CONNECT HTTP/1.0 HTTP/1.1 http:// chunked gzip close keep-alive".split(),
    *b"upgrade websocket h2c identity trailers 100 101 103 204 205 304 413 426".split(),
    *[b"\r\n%b: " % name for name in b"Host Content-Length Transfer-Encoding Connection Upgrade TE".split()],
    *[
        b"\r\n",
        b"\r\n\r\n",
        b"\r\n ",
        b"\n",
        b"\t",
        b" ",
        b"\r",
        b"\0",
        b"\n\n",
        b"0\r\n\r\n",
        b"\r\nContent-Length: 0",
        b"\r\nProxy-Connection: ",
    ],
]


def check(data: bytes) -> None:
    relay = play(data)
    requests, answers = relay.requests, bytes(relay.caller.written)
    if is_beyond_h11(requests, data):
        return
    for exchange in relay.exchanges:
        asked = read_request(with_single_spaces(requests))
        assert asked is not None, "a request was accepted that h11 refuses"
        answer = read_response(answers, asked.method, not relay.caller.was_aborted)
        _check_request(asked, exchange, is_tunnel=answer is not None and answer.status == 101)
        if exchange.outcome is None or asked.has_framing_in_trailers:
            return
        assert answer is not None, "an answer is missing, or h11 refuses it"
        assert has_clean_heads(answers), "a sloppy head went out"
        _check_answer(answer, asked, exchange)
        if answer.status == 101 or not answer.whole:
            assert exchange is relay.exchanges[-1], "a request was taken from a connection that had ended"
            return
        requests, answers = asked.rest, answer.rest
    if answers:
        refusal = read_response(answers, b"GET", True)
        assert refusal is not None, "bytes follow the last answer"
        assert refusal.status in (*range(400, 500), 501), "an answer belongs to no request"
        assert not refusal.rest, "bytes follow a refusal"


def _check_request(asked: Message, exchange: Exchange, is_tunnel: bool) -> None:
    if not exchange.written:
        return
    sent = read_request(bytes(exchange.written))
    assert sent is not None, "a request was sent on that h11 refuses"
    assert not sent.error
    target = re.sub(rb"^(?i:https?)://[^/?]*/?", b"/", asked.target)
    assert (sent.method, sent.target) == (asked.method, target)
    _check_same(asked, sent)
    assert asked.rest.startswith(sent.rest) if is_tunnel else not sent.rest, "bytes follow a request"


def _check_answer(answer: Message, asked: Message, exchange: Exchange) -> None:
    if exchange.has_failed:
        assert answer.status in (400, 502)
        return
    if exchange.left_connection_open:
        strictly = read_response(exchange.reply, asked.method, True)
        is_clean = has_clean_heads(exchange.reply) and strictly is not None and not strictly.error
        assert is_clean or (strictly and strictly.has_framing_in_trailers), "a sloppy upstream was used again"
    if exchange.may_follow_late_body and not exchange.reply.lstrip(b"\r\n").startswith(b"HTTP/"):
        return  # The caller's own HEAD is to blame for whatever it gets.
    reply = read_response(tidied(exchange.reply), asked.method, True)
    assert reply is not None, "a response was accepted that h11 refuses"
    assert answer.status == reply.status
    if (b"transfer-encoding", b"chunked") not in answer.fields:  # An HTTP/1.0 caller cannot get trailers.
        reply.trailers = []
    _check_same(reply, answer)
    assert answer.status != 101 or reply.rest.startswith(answer.rest)


def _check_same(received: Message, passed_on: Message) -> None:
    assert passed_on.end_to_end_fields() == received.end_to_end_fields()
    assert received.body.startswith(passed_on.body), "the body differs"
    if passed_on.whole and not received.has_framing_in_trailers:
        assert received.whole, "a broken message was made whole"
        assert (passed_on.body, passed_on.trailers) == (received.body, received.trailers)
