"""The last good response, through real sockets, in memory and in Redis alike."""

import asyncio

import pytest

from support.origins import hang, hang_up
from support.proxies import policy_text
from support.stores import cache_route, metric, settled
from support.wire import chunk, response, until

GOOD = response(200, b"good")
CHUNKED = b"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n"


async def test_the_last_good_response_answers_with_its_age(cached):
    last = response(200, b"last", {"ETag": '"2"', "Age": "30", "X-Request-Id": "theirs"})
    running, in_outage = await cached(GOOD, last)
    for trace in "12":
        await running.call(headers={"Traceparent": trace})
    answer = await in_outage(headers={"Traceparent": "3"})
    assert (answer.body, answer.header("ETag"), answer.header("X-Sidefuse-Fallback")) == (
        b"last",
        '"2"',
        "cache",
    )
    assert 30 <= int(answer.header("Age")) < 60
    assert answer.header("X-Request-Id") != "theirs"
    assert (await in_outage("HEAD")).header("Content-Length") == "4"
    assert (await in_outage("GET", "/?other")).status == 503
    assert [metric(running, "sidefuse_cache_lookups_total", result=each) for each in ("hit", "miss")] == [
        2,
        1,
    ]


async def test_callers_who_differ_in_any_one_header_never_share(cached):
    names = [
        "Authorization",
        "Cookie",
        "X-Api-Key",
        "X-Request-Id-Owner",
        "Baggage",
        "Host",
        "X-Forwarded-For",
    ]
    running, in_outage = await cached(GOOD)
    for name in names:
        for who in ("ann", "bob"):
            running.upstream.play(response(200, f"{name} {who}".encode()))
            await running.call(headers={name: who})
    for name in names:
        for who in ("ann", "bob"):
            assert (await in_outage(headers={name: who})).body == f"{name} {who}".encode()
        assert (await in_outage(headers={name: "eve"})).status == 503
    assert (await in_outage()).status == 503


async def test_the_order_of_headers_counts_only_within_one_name(cached):
    running, in_outage = await cached(GOOD)
    await running.call(headers=[("X-A", "1"), ("X-B", "1"), ("X-A", "2")])
    assert (await in_outage(headers=[("X-B", "1"), ("X-A", "1"), ("X-A", "2")])).status == 200
    assert (await in_outage(headers=[("X-A", "2"), ("X-B", "1"), ("X-A", "1")])).status == 503


async def test_a_request_can_forbid_keeping_its_response(cached):
    running, in_outage = await cached(GOOD)
    await running.call(headers={"Cache-Control": "No-Store"})
    assert (await in_outage(headers={"Cache-Control": "No-Store"})).status == 503


async def test_callers_share_across_ignored_headers(cached):
    running, in_outage = await cached(GOOD, cache="ignore_headers: [User-Agent]")
    await running.call(headers={"user-agent": "a"})
    assert (await in_outage(headers={"USER-AGENT": "b"})).body == b"good"


async def test_what_may_not_be_kept_also_ends_the_response_before_it(cached):
    unfit = [
        {"Set-Cookie": "a=b"},
        {"Vary": "*"},
        {"Vary": "Accept, X-Ignored"},
        {"Cache-Control": "max-age=5, No-Store"},
        {"Cache-Control": 'no-cache="X-A"'},
        {"Cache-Control": "must-revalidate"},
        {"X-Sidefuse-Fallback": "static"},
    ]
    large = b"x" * 300_000
    answers = [response(200, b"unfit", headers) for headers in unfit]
    answers += [response(200, large), CHUNKED + chunk(large) + chunk(b""), 401, 403, 404, 410]
    running, in_outage = await cached(GOOD, cache="ignore_headers: [X-Ignored]")
    for at, answer in enumerate(answers):
        running.upstream.play(GOOD, answer)
        await running.call("GET", f"/{at}")
        await settled(running)
        await running.call("GET", f"/{at}")
        assert (await in_outage("GET", f"/{at}")).status == 503, answer
    assert running.sidecar.frontend.allowance.used == 0


@pytest.mark.parametrize("directive", ["no-store", "No-Cache"])
async def test_a_caller_who_refuses_a_kept_response_gets_none(cached, directive):
    running, in_outage = await cached(GOOD)
    await running.call("GET", "/", {"Cache-Control": directive})
    assert (await in_outage("GET", "/", {"Cache-Control": directive})).status == 503


async def test_what_a_sidefuse_further_on_found_bad_is_not_kept(cached):
    running, in_outage = await cached(response(200, b"{}", {"X-Sidefuse-Reason": "bad_body"}))
    await running.call()
    assert (await in_outage()).status == 503


async def test_cache_control_can_be_ignored(cached):
    unfit = response(200, b"kept", {"Cache-Control": "no-store"})
    running, in_outage = await cached(unfit, cache="ignore_cache_control: true")
    await running.call()
    assert (await in_outage()).body == b"kept"


async def test_a_streamed_body_is_passed_on_at_once_and_kept_only_when_whole(cached):
    running, in_outage = await cached(CHUNKED + chunk(b"one "))
    for target, end in (("/whole", chunk(b"two") + chunk(b"")), ("/cut", b"")):
        wire = await running.connect()
        wire.send(f"GET {target} HTTP/1.1\r\nHost: shop.test\r\n\r\n".encode())
        await wire.response_head()
        assert await wire.piece() == b"one "
        (source,) = running.upstream.open
        source.send(end)
        source.close()
        await until(lambda: running.state().traffic.in_flight == 0 and not running.upstream.open)
    assert (await in_outage("GET", "/whole")).body == b"one two"
    assert (await in_outage("GET", "/cut")).status == 503


async def test_a_response_past_max_age_is_not_served(cached):
    running, in_outage = await cached(GOOD, cache="max_age: 50ms")
    await running.call()
    await asyncio.sleep(0.1)
    assert (await in_outage()).status == 503


@pytest.mark.parametrize(
    ("verdict", "evicts"),
    [(204, True), (404, True), (hang, True), (hang_up, True), (403, False), (503, False)],
)
async def test_a_write_that_may_have_been_made_evicts_the_path_for_everyone(cached, verdict, evicts):
    running, in_outage = await cached(GOOD, GOOD, verdict, more="timeout: 300ms")
    await running.call("GET", "/a%20b?page=2", {"Cookie": "ann"})
    await running.call("GET", "/other")
    await settled(running)
    await running.call("DELETE", "/%61%20b/", {"Cookie": "bob"})
    assert (await in_outage("GET", "/a%20b?page=2", {"Cookie": "ann"})).status == (503 if evicts else 200)
    assert (await in_outage("GET", "/other")).status == 200


async def test_a_write_on_another_route_evicts_too(proxy, raw_origin, store):
    upstream = await raw_origin(GOOD, 204, 503)
    writes = f"  - {{name: writes, match: {{methods: DELETE}}, upstream: '{upstream.url}'}}\n"
    running = await proxy(policy=store + "\n" + policy_text(upstream, cache_route()) + writes)
    await running.call()
    await settled(running)
    await running.call("DELETE")
    assert (await running.call()).status == 503


async def test_a_reload_keeps_responses_unless_it_changes_the_request(cached, store):
    running, in_outage = await cached(GOOD)
    await running.call()
    for more, status in (
        ("timeout: 5s", 200),
        ("headers: {request: {set: {X-Tenant: b}}}", 503),
        ("rewrite: {prefix: /v2}", 503),
    ):
        await running.apply(policy_text(running.upstream, cache_route(more=more), store))
        assert (await in_outage()).status == status
