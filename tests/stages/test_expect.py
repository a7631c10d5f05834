"""A 2xx whose body says that it failed."""

import asyncio
import gzip
import zlib

import pytest

from support.wire import chunk, response, until

EXPECT = "retry: off\nexpect: {json: {result: {ok: true}}, max_size: 100KiB}\n"
GOOD, BAD = b'{"result": {"ok": true, "more": 1}}', b'{"result": {"ok": false}}'
CHUNKED = b"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunked(body):
    return CHUNKED + chunk(body[:5]) + chunk(body[5:]) + b"0\r\nX-Sum: 1\r\n\r\n"


FORMS = {
    "plain": lambda body: response(200, body),
    "bom": lambda body: response(200, b"\xef\xbb\xbf" + body),
    "long": lambda body: response(200, body + b" " * 90_000),
    "chunked": chunked,
    "gzip": lambda body: response(200, gzip.compress(body), {"Content-Encoding": "gzip"}),
    "members": lambda body: response(
        200, gzip.compress(body[:5]) + gzip.compress(body[5:]), {"Content-Encoding": "GZIP"}
    ),
    "deflate": lambda body: response(200, zlib.compress(body), {"Content-Encoding": "deflate"}),
}


@pytest.mark.parametrize("form", FORMS)
async def test_the_body_decides_and_passes_unchanged(proxy, raw_origin, form):
    answers = [FORMS[form](GOOD), FORMS[form](BAD)]
    running = await proxy(await raw_origin(*answers), EXPECT)
    for sent, body, reason in zip(answers, (GOOD, BAD), (None, "bad_body"), strict=True):
        answer = await running.call(headers={"TE": "trailers"})
        assert (answer.status, answer.header("X-Sidefuse-Reason")) == (200, reason)
        if form == "chunked":
            assert (answer.body, answer.trailers) == (body, [("X-Sum", "1")])
        else:
            assert answer.body == sent.partition(b"\r\n\r\n")[2]
    assert running.sidecar.frontend.allowance.used == 0


@pytest.mark.parametrize(
    "body", [BAD, b"", b"<html>", b"[]", b'{"result": {"ok": 1}}', b"[" * 50_000, b"\xff"]
)
async def test_a_bad_body_trips_the_breaker_and_falls_back(proxy, raw_origin, body):
    more = "breaker: {consecutive_failures: 1}\nfallback: [static: {text: x}]"
    running = await proxy(await raw_origin(response(200, body)), EXPECT + more)
    reasons = [(await running.call()).header("X-Sidefuse-Reason") for _ in range(2)]
    assert reasons == ["bad_body", "circuit_open"]


async def test_what_is_too_large_or_has_no_body_passes_unchecked(proxy, raw_origin):
    large = BAD + b" " * 300_000
    bomb = gzip.compress(large)
    members = gzip.compress(b"") * 40
    answers = [
        chunked(large),
        response(200, large),
        response(200, bomb, {"Content-Encoding": "gzip"}),
        response(200, members, {"Content-Encoding": "gzip"}),
        204,
        404,
    ]
    running = await proxy(await raw_origin(*answers), EXPECT)
    for body in (large, large, bomb, members, b"", b""):
        answer = await running.call()
        assert (answer.body, answer.header("X-Sidefuse-Reason")) == (body, None)


async def test_a_body_that_stalls_is_a_timeout(proxy, raw_origin):
    upstream = await raw_origin(CHUNKED + chunk(b"{"))
    running = await proxy(upstream, EXPECT + "timeout: 100ms")
    assert (await running.call()).status == 504
    await until(lambda: not upstream.open)


async def test_the_upstream_is_offered_only_codings_that_can_be_checked(proxy, raw_origin):
    upstream = await raw_origin(response(200, GOOD))
    running = await proxy(upstream, EXPECT)
    for offered in ("br, gzip;q=0.5, zstd", "br"):
        await running.call(headers={"Accept-Encoding": offered})
    assert [each.header("Accept-Encoding") for each in upstream.requests] == ["gzip;q=0.5", "identity"]


@pytest.mark.parametrize("form", ["chunked", "long"])
@pytest.mark.parametrize("buffers", ["1KiB", "150KiB"])
async def test_every_body_is_checked_though_the_buffers_are_used_up(proxy, raw_origin, form, buffers):
    body = BAD + b" " * (200_000 if form == "long" else 10)
    route = EXPECT.replace("100KiB", "1MiB") + "breaker: off"
    top = f"limits: {{buffers: {buffers}, replay_body: 1KiB}}"
    running = await proxy(await raw_origin(chunked(body)), route, top)
    allowance = running.sidecar.frontend.allowance
    allowance.spend(1024)
    answers = await asyncio.gather(*[running.call() for _ in range(20)])
    assert {(each.header("X-Sidefuse-Reason"), each.body) for each in answers} == {("bad_body", body)}
    assert allowance.used == 1024
