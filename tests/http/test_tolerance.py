"""What is sloppy but has one meaning passes, in clean form. See test_malformed.py for what does not."""

import asyncio

import pytest

from support.wire import chunk, request, response, until

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = b"Content-Length: 5\r\n\r\nhello"
CHUNKED = b"Transfer-Encoding: chunked\r\n"
CHUNKS = b"\r\n5\r\nhello\r\n0\r\n\r\n"
MARKED = OK + b"X-A: b c\r\n"

SLOPPY = {
    "bare LFs": b"HTTP/1.1 200 OK\nX-A: b c\nContent-Length: 5\n\nhello",
    "some bare LFs": OK + b"X-A: b c\nContent-Length: 5\r\n\nhello",
    "bare LFs before chunks": b"HTTP/1.1 200 OK\nX-A: b c\nTransfer-Encoding: chunked\n\n" + CHUNKS[2:],
    "bare LFs in an interim answer": b"HTTP/1.1 103 Hints\n\n" + MARKED + SIZED,
    "bare LFs between chunks": MARKED + CHUNKED + b"\r\n5\nhello\n0\n\n",
    "spaces after a chunk size": MARKED + CHUNKED + b"\r\n5 \t\r\nhello\r\n0 \r\n\r\n",
    "a broken chunk extension": MARKED + CHUNKED + b'\r\n5;a="\r\nhello\r\n0\r\n\r\n',
    "a sloppy trailer": MARKED + CHUNKED + b"\r\n5\r\nhello\r\n0\r\nSum : 1\r\n 2\n\r\n",
    "a folded header": OK + b"X-A: b\r\n\t c\r\n" + SIZED,
    "a space before a colon": OK + b"X-A : b c\r\nContent-Length\t: 5\r\n\r\nhello",
    "the same length twice": MARKED + b"Content-Length: 5\r\n" + SIZED,
    "the same length listed twice": MARKED + b"Content-Length: 5, 5\r\n\r\nhello",
    "a length before chunked": MARKED + b"Content-Length: 2\r\n" + CHUNKED + CHUNKS,
    "a length after chunked": MARKED + CHUNKED + b"Content-Length: 99\r\n" + CHUNKS,
    "chunked twice": MARKED + CHUNKED + CHUNKED + CHUNKS,
    "chunked listed twice": MARKED + b"Transfer-Encoding: chunked, Chunked\r\n" + CHUNKS,
    "chunked HTTP/1.0": b"HTTP/1.0 200 OK\r\nX-A: b c\r\n" + CHUNKED + CHUNKS,
    "a control byte": OK + b"X-A: b\x01c\x7f\r\n" + SIZED,
    "a NUL": OK + b"X-A: b\0c\r\n" + SIZED,
    "spaces before the status": b"HTTP/1.1  200 OK\r\nX-A: b c\r\n" + SIZED,
    "tabs around the status": b"HTTP/1.1\t200\tOK\r\nX-A: b c\r\n" + SIZED,
    "a name that is no token": MARKED + b"X (B): c\r\n d\r\n" + SIZED,
    "a later HTTP/1": b"HTTP/1.2 200 OK\r\nX-A: b c\r\n" + SIZED,
}


@pytest.mark.parametrize("data", SLOPPY.values(), ids=SLOPPY)
async def test_a_sloppy_answer_is_passed_on_clean_and_ends_its_connection(raw_origin, proxy, data):
    upstream = await raw_origin(data, response(200, b"next"))
    wire = await (await proxy(upstream)).connect()
    answer = await wire.call()
    assert (answer.status, answer.header("X-A"), answer.body) == (200, "b c", b"hello")
    assert answer.header("Connection") is None
    assert (await wire.call()).body == b"next"
    assert upstream.accepted == 2


async def test_a_head_of_bare_lfs_is_not_charged_for_its_body(raw_origin, proxy):
    upstream = await raw_origin(b"HTTP/1.1 200 OK\nContent-Length: 5000\n\n" + b"x" * 5000)
    sidecar = await proxy(upstream, top="limits: {header: 2KiB}")
    assert (await sidecar.call()).body == b"x" * 5000


def with_late_body(head, body):
    """The steps of an upstream whose body leaves only once the next request has come."""

    async def then(wire, seen):
        await wire.rest(seen)
        wire.send(body + response(200, b"next"))

    return head, then


@pytest.mark.parametrize("next_method", ["GET", "POST"])
@pytest.mark.parametrize(
    ("method", "head", "body"),
    [
        ("HEAD", OK + SIZED[:-5], b"hello"),
        ("HEAD", OK + CHUNKED + b"\r\n", chunk(b"hello") + b"0\r\n\r\n"),
        ("GET", b"HTTP/1.1 304 Same\r\n" + SIZED[:-5], b"hello"),
        ("GET", b"HTTP/1.1 204 None\r\n" + SIZED[:-5], b"hello"),
    ],
)
async def test_a_late_body_is_dropped(raw_origin, proxy, method, head, body, next_method):
    upstream = await raw_origin(*with_late_body(head, body))
    wire = await (await proxy(upstream)).connect()
    assert (await wire.call(method)).body == b""
    assert (await wire.call(next_method)).body == b"next"
    assert len(upstream.requests) == 2
    await until(lambda: not upstream.open)


async def test_a_late_body_that_reads_as_an_answer_reaches_no_other_caller(raw_origin, proxy):
    forged, owed = response(200, b"forged"), set()

    async def serve(wire, seen):
        await wire.rest(seen)
        if seen.head.method == b"HEAD":
            owed.add(wire)
            wire.send(response(200, forged)[: -len(forged)])
        else:
            wire.send((forged if wire in owed else b"") + response(200, b"real"))

    sidecar = await proxy(await raw_origin(serve))
    first, second = await sidecar.connect(), await sidecar.connect()
    await first.call("HEAD")
    assert (await second.call()).body == b"real"


@pytest.mark.parametrize("method", ["LIST", "BAN", "DESCRIBE", "x-y_Z.1!"])
@pytest.mark.parametrize("cut", [0, 2, 12])
async def test_any_token_is_a_method(raw_origin, proxy, method, cut):
    upstream = await raw_origin()
    wire = await (await proxy(upstream)).connect()
    data = request(method, "/secret", body=b"in")
    wire.send(data[:cut])
    await asyncio.sleep(0.005)
    wire.send(data[cut:])
    assert (await wire.response()).status == 200
    assert (upstream.requests[0].head.method.decode(), upstream.requests[0].body) == (method, b"in")


@pytest.mark.parametrize("step", [1, 1000])
@pytest.mark.parametrize(
    ("start", "coding", "size"),
    [
        (b"POST  /a  HTTP/1.1", b"chunked", b"2"),
        (b"POST /a HTTP/1.2", b"chunked", b"2"),
        (b"POST /a HTTP/1.1", b"chunked\t", b"2 "),
        (b"POST /a HTTP/1.1", b"chunked", b'2 ; a = "b" ;=[]'),
    ],
)
async def test_an_odd_request_with_one_reading_passes(raw_origin, proxy, start, coding, size, step):
    upstream = await raw_origin()
    wire = await (await proxy(upstream)).connect()
    data = b"%b\r\nHost: a\r\nTransfer-Encoding: %b\r\n\r\n%b\r\nin\r\n0\r\n\r\n" % (start, coding, size)
    for at in range(0, len(data), step):
        wire.send(data[at : at + step])
        await asyncio.sleep(0)
    assert (await wire.response()).status == 200
    assert (upstream.requests[0].head.target, upstream.requests[0].body) == (b"/a", b"in")


async def test_a_route_can_match_a_rare_method(raw_origin, proxy):
    sidecar = await proxy(await raw_origin(), "match: {methods: [LIST]}")
    assert [(await sidecar.call(method)).status for method in ("LIST", "BAN")] == [200, 404]


async def test_a_host_may_have_sub_delimiters(raw_origin, proxy):
    upstream, host = await raw_origin(), "a!$&'()*+,;=b:80"
    assert (await (await proxy(upstream)).call(headers={"Host": host})).status == 200
    assert upstream.requests[0].header("Host") == host
