"""With nothing tuned, the proxy makes no healthy call worse off."""

import asyncio
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.messages import NO_HEADERS, Caller, Headers, Request
from proxy.policy.suspects import Suspects, traits_of
from support.origins import hang
from support.virtual import Service, in_turn, now, on_virtual_time
from support.wire import chunk, request, response, until

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n"


async def open_by(sidecar, call):
    for number in range(500):
        await call(number)
        if sidecar.breaker.state != "closed":
            return
        await asyncio.sleep(0.01)
    pytest.fail("the circuit stayed closed")


@pytest.mark.parametrize(
    ("bad", "good"),
    [
        (lambda n: ("GET", "/broken"), lambda n: ("GET", f"/{n}")),
        (lambda n: ("GET", f"/broken/{n}"), lambda n: ("GET", f"/fine/{n}")),
        (lambda n: ("GET", f"/?id={n}&broken=1"), lambda n: ("GET", f"/?id={n}")),
        (lambda n: ("GET", f"/{n}", {"X-Team": "broken"}), lambda n: ("GET", f"/{n}", {"X-Team": "b"})),
        (lambda n: ("POST", f"/{n}", None, b"broken"), lambda n: ("GET", f"/{n}")),
        (lambda n: ("POST", "/", None, b"broken"), lambda n: ("POST", "/", None, b"%d" % n)),
    ],
    ids=["url", "prefix", "parameter", "tenant", "method", "body"],
)
async def test_an_open_circuit_turns_away_only_what_is_failing(raw_origin, proxy, bad, good):
    async def serve(wire, seen):
        await wire.rest(seen)
        is_broken = b"broken" in seen.head.target + seen.body or seen.header("X-Team") == "broken"
        wire.send(response(500 if is_broken else 200))

    sidecar = await proxy(await raw_origin(serve), "breaker: {open_for: 1m}")
    await open_by(sidecar, lambda number: sidecar.call(*bad(number)))
    assert (await sidecar.call(*bad(999))).json()["reason"] == "circuit_open"
    answers = await asyncio.gather(*[sidecar.call(*good(number)) for number in range(20)])
    assert {answer.status for answer in answers} == {200}
    assert sidecar.breaker.state == "closed"


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.booleans()), min_size=1, max_size=200))
def test_a_real_outage_excuses_few_calls_and_none_twice(calls):
    def traits(path, tenant, is_write):
        headers = Headers.of([(b"X-Tenant", b"%d" % tenant)]) if tenant else NO_HEADERS
        return traits_of(Request(b"PUT" if is_write else b"GET", b"/%d" % path, b"a", headers), Caller())

    suspects, excused = Suspects(traits(*calls[0])), []
    for call in calls:
        if not suspects.include(traits(*call)):
            excused.append(call)
            suspects.add(traits(*call))
    assert len(set(excused)) == len(excused) <= 4 + 4 + 1


async def test_answers_that_die_after_their_head_open_the_circuit(raw_origin, proxy):
    async def die(wire, seen):
        wire.send(CHUNKED + b"\r\n" + chunk(b"some"))
        await asyncio.sleep(0.02)
        wire.reset()

    async def call(_):
        wire, before = await sidecar.connect(), sidecar.breaker.failures
        wire.send(request())
        await until(lambda: sidecar.breaker.failures > before)

    sidecar = await proxy(await raw_origin(die))
    await open_by(sidecar, call)
    assert sidecar.breaker.successes == 1


async def test_an_endless_stream_closes_the_circuit(raw_origin, proxy):
    upstream = await raw_origin(500)
    sidecar = await proxy(upstream)
    await open_by(sidecar, lambda _: sidecar.call())
    upstream.play(CHUNKED + b"\r\n")
    (await sidecar.connect()).send(request("GET", "/events"))
    await until(lambda: sidecar.breaker.state == "closed")


async def test_callers_that_all_leave_a_hung_upstream_open_the_circuit(raw_origin, proxy):
    sidecar = await proxy(await raw_origin(hang))

    async def leave(number):
        await asyncio.sleep(number / 50)
        wire = await sidecar.connect()
        wire.send(request())
        await asyncio.sleep(0.8)
        wire.close()

    await asyncio.gather(*map(leave, range(30)))
    await until(lambda: sidecar.breaker.state != "closed")


async def test_a_stream_that_is_cut_for_silence_is_held_against_nobody(raw_origin, proxy):
    upstream = await raw_origin(CHUNKED + b"Content-Type: text/event-stream\r\n\r\n")
    sidecar = await proxy(upstream, "timeout: {idle: 50ms}")
    (await sidecar.connect()).send(request())
    await until(lambda: sidecar.state().traffic.broken_bodies == 1)
    [endpoint] = sidecar.sidecar.routes.upstreams[sidecar.state().upstream].endpoints
    assert (endpoint.failures, sidecar.breaker.failures) == (0, 0)


@pytest.mark.parametrize(
    ("head", "keys", "idle"),
    [
        (CHUNKED + b"Content-Type: Text/Event-Stream; charset=utf-8", "", 3600),
        (CHUNKED + b"Content-Type: text/event-stream", "timeout: {idle: 5s}", 5),
        (CHUNKED + b"Content-Type: text/plain", "", 60),
        (b"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket", "", 3600),
        (b"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket", "timeout: off", math.inf),
    ],
)
async def test_how_long_an_answer_may_be_silent(raw_origin, proxy, head, keys, idle):
    sidecar = await proxy(await raw_origin(head + b"\r\n\r\n"), keys)
    frontend, calls = sidecar.sidecar.frontend, []
    handler = frontend.handler
    frontend.handler = lambda request, call: calls.append(call) or handler(request, call)
    (await sidecar.connect()).send(request(headers={"Connection": "upgrade", "Upgrade": "websocket"}))
    await until(lambda: calls and calls[0].attempts)
    assert calls[0].timeouts.idle == idle


@on_virtual_time
async def test_long_polls_are_answered():
    service = await Service.start(in_turn((25, 200)))
    assert await service.traffic(100, 0.25) == ["200"] * 25


@on_virtual_time
async def test_a_call_whose_hedge_fails_too_is_retried():
    service = await Service.start(in_turn((0.1, 503), (0.1, 503), (0.01, 200)), "hedge: 50ms")
    outcome = await service.call()
    assert (outcome.status, outcome.headers.get(b"x-sidefuse-attempts")) == (200, b"3")


async def test_once_the_wait_for_a_restart_has_run_out_calls_fail_at_once(raw_origin, proxy):
    upstream = await raw_origin()
    await upstream.stop()
    sidecar = await proxy(upstream, "retry: {connect_wait: 1s}")
    began = now()
    assert (await sidecar.call()).status == 502
    assert now() - began > 0.99
    began = now()
    assert [len((await sidecar.call()).json()["attempts"]) for _ in range(5)] == [1] * 5
    assert now() - began < 4
    await upstream.start()
    assert (await sidecar.call()).status == 200


@pytest.mark.parametrize(
    ("keys", "method", "wait"),
    [
        ("", b"GET", 5),
        ("fallback: [static: {text: a}]", b"GET", 1),
        ("fallback: [static: {text: a}]", b"POST", 5),
        ("fallback: [{static: {text: a}, on: [timeout]}]", b"GET", 5),
        ("fallback: [static: {text: a}]\nretry: {connect_wait: 5s}", b"GET", 5),
        ("retry: off", b"GET", 0),
    ],
)
@on_virtual_time
async def test_a_call_that_a_fallback_could_answer_waits_less_for_a_restart(keys, method, wait):
    service = await Service.start(in_turn((0, 200)), keys)
    assert service.state.settings.connect_wait(method, False) == wait
