"""grpcio's client and server, with the proxy between them."""

import asyncio
import os

import pytest
from grpc import StatusCode
from grpc.aio import EOF

from support.grpcs import Service, Stub, error_of
from support.origins import free_port
from support.pki import Authority
from support.proxies import policy_text
from support.wire import until

pytestmark = pytest.mark.grpcio

REPEATABLE = "idempotent: always"


@pytest.fixture
async def service():
    service = Service()
    await service.start()
    yield service
    await service.server.stop(0)


@pytest.fixture
async def stub():
    stubs = []

    def connect(running, authority=None):
        stubs.append(Stub(running.port, authority))
        return stubs[-1]

    yield connect
    for each in stubs:
        await each.channel.close()


async def echoes(call, message):
    await call.write(message)
    return await call.read() == message


def hang(context):
    return asyncio.Event().wait()


@pytest.mark.parametrize("path", ["plain", "tls", "two sidecars", "an HTTP/1.1 hop"])
async def test_every_kind_of_call(proxy, service, stub, path, tmp_path):
    ca = Authority(tmp_path) if path == "tls" else None
    top = f"listen: {{address: '127.0.0.1:0', tls: {{{ca.write('proxy')}}}}}" if ca else ""
    running = await proxy(service, top=top)
    if path == "two sidecars":
        running = await proxy(running)
    elif path == "an HTTP/1.1 hop":
        running = await proxy(
            "next", top=f"upstreams: {{next: {{endpoints: '{running.url}', protocol: http1}}}}"
        )
    client = stub(running, ca)

    call = client.unary_unary(b"one", metadata=[("team", "orders")])
    assert await call == b"one"
    assert dict(await call.trailing_metadata()) == {"checksum-bin": b"\x00\xff"}
    assert service.metadata["team"] == "orders"
    large = os.urandom(3 << 20)
    assert await client.unary_unary(large) == large
    assert [word async for word in client.unary_stream(b"a b c")] == [b"a", b"b", b"c"]
    assert await client.stream_unary(iter([b"a", b"b"])) == b"a b"
    both = client.stream_stream()
    assert [await echoes(both, word) for word in (b"a", large, b"c")] == [True] * 3
    await both.done_writing()
    assert await both.code() == StatusCode.OK
    service.fail(StatusCode.NOT_FOUND)
    error = await error_of(client.unary_unary(b""))
    assert (error.code(), error.details()) == (StatusCode.NOT_FOUND, "as planned")
    await until(lambda: running.sidecar.running_calls == 0)
    assert running.state().traffic.grpc == {"grpc_ok": 5, "grpc_not_found": 1}
    assert running.state().traffic.failures == {}


@pytest.mark.parametrize("how", [{}, {"head_first": True}, {"head_first": True, "after": 0.05}])
async def test_unavailable_is_retried(proxy, service, stub, how):
    running = await proxy(service, REPEATABLE)
    service.fail(StatusCode.UNAVAILABLE, 2, **how)
    call = stub(running).unary_unary(b"again")
    assert await call == b"again"
    assert (await call.initial_metadata())["x-sidefuse-attempts"] == "3"
    assert running.state().traffic.retries == {"grpc_unavailable": 2}


async def test_a_stream_is_retried_from_its_first_message(proxy, service, stub):
    service.fail(StatusCode.UNAVAILABLE, 1, after=0.05)
    both = stub(await proxy(service, REPEATABLE)).stream_stream()
    assert await echoes(both, b"first")
    assert await echoes(both, b"second")
    assert service.calls == 2


@pytest.mark.parametrize(
    ("route", "code", "trailers", "calls"),
    [
        ("", StatusCode.UNAVAILABLE, (), 1),  # A call is a write.
        (REPEATABLE, StatusCode.ABORTED, (), 1),
        (REPEATABLE + "\nretry: {on: [grpc_aborted]}", StatusCode.ABORTED, (), 3),
        (REPEATABLE, StatusCode.UNAVAILABLE, [("grpc-retry-pushback-ms", "-1")], 1),
    ],
)
async def test_what_is_retried(proxy, service, stub, route, code, trailers, calls):
    service.fail(code, trailers=trailers)
    error = await error_of(stub(await proxy(service, route)).unary_unary(b""))
    assert (error.code(), error.details(), service.calls) == (code, "as planned", calls)


@pytest.mark.parametrize("how", [{}, {"head_first": True, "after": 0.02}])
async def test_a_circuit_opens_and_recovers(proxy, service, stub, how):
    running = await proxy(service, "breaker: {consecutive_failures: 3, open_for: 300ms}")
    client = stub(running)
    service.fail(StatusCode.INTERNAL, **how)
    assert [(await error_of(client.unary_unary(b""))).code() for _ in range(3)] == [StatusCode.INTERNAL] * 3
    error = await error_of(client.unary_unary(b""))
    assert (error.code(), service.calls) == (StatusCode.UNAVAILABLE, 3)
    assert error.trailing_metadata()["x-sidefuse-reason"] == "circuit_open"
    assert running.state().traffic.failures == {"grpc_internal": 3, "circuit_open": 1}
    assert running.sidecar.routes.upstreams[service.url].endpoints[0].failures == 3

    await asyncio.sleep(0.31)
    assert (await error_of(client.unary_unary(b""))).code() == StatusCode.INTERNAL
    assert running.breaker.state == "open"
    service.before = None
    await asyncio.sleep(0.31)
    assert await client.unary_unary(b"back") == b"back"
    assert running.breaker.state == "closed"


async def test_a_deadline_reaches_the_upstream_and_is_not_held_against_it(proxy, service, stub):
    running = await proxy(service, "breaker: {consecutive_failures: 1}")
    client = stub(running)
    await client.unary_unary(b"", timeout=100)
    assert 90 < service.time_remaining < 102
    await client.unary_unary(b"")
    assert service.time_remaining is None
    service.before = hang
    errors = await asyncio.gather(*[error_of(client.unary_unary(b"", timeout=0.2)) for _ in range(20)])
    assert {error.code() for error in errors} == {StatusCode.DEADLINE_EXCEEDED}
    await until(lambda: service.ended == service.calls and not running.sidecar.running_calls)
    assert running.breaker.state == "closed"
    assert running.sidecar.routes.upstreams[service.url].endpoints[0].failures == 0


async def test_a_written_timeout_applies(proxy, service, stub):
    service.before = hang
    error = await error_of(stub(await proxy(service, "timeout: 200ms")).unary_unary(b""))
    assert error.code() == StatusCode.DEADLINE_EXCEEDED
    assert error.trailing_metadata()["x-sidefuse-maybe-applied"] == "true"


async def test_a_quiet_stream_outlasts_total(proxy, service, stub):
    both = stub(await proxy(service, "timeout: 100ms")).stream_stream()
    await asyncio.sleep(0.3)
    assert await echoes(both, b"late")
    await asyncio.sleep(0.3)
    assert await echoes(both, b"later")


async def test_a_head_reaches_a_caller_that_waits_for_it(proxy, service, stub):
    service.before = lambda context: context.send_initial_metadata([("ready", "yes")])
    both = stub(await proxy(service, REPEATABLE)).stream_stream()
    assert (await both.initial_metadata())["ready"] == "yes"
    assert await echoes(both, b"now")


async def test_a_cancel_reaches_the_upstream(proxy, service, stub):
    running = await proxy(service)
    service.before = hang
    call = stub(running).unary_unary(b"")
    await until(lambda: service.calls)
    assert running.sidecar.running_calls == 1
    call.cancel()
    await until(lambda: service.ended and not running.sidecar.running_calls)
    assert running.state().traffic.grpc == {"grpc_cancelled": 1}


async def test_an_upstream_that_dies_ends_a_stream_with_a_status(proxy, service, stub):
    both = stub(await proxy(service)).stream_stream()
    assert await echoes(both, b"alive")
    await service.server.stop(0)
    assert (await error_of(both.read())).code() in (
        StatusCode.UNAVAILABLE,
        StatusCode.INTERNAL,
        StatusCode.CANCELLED,
    )


@pytest.mark.parametrize(
    ("route", "code", "reason"),
    [
        ("retry: off", StatusCode.UNAVAILABLE, "connect"),
        ("retry: off\nheaders: {response: {set: {Team: orders}}}", StatusCode.UNAVAILABLE, "connect"),
        ("retry: off\nrate_limit: {rate: 1/h, burst: 1}", StatusCode.RESOURCE_EXHAUSTED, "rate_limited"),
        ("match: {path: /other}", StatusCode.UNIMPLEMENTED, "no_route"),
    ],
)
async def test_the_proxy_answers_with_a_status(proxy, stub, route, code, reason):
    client = stub(await proxy(f"http://127.0.0.1:{free_port()}", route))
    error = [await error_of(client.unary_unary(b"")) for _ in range(2)][-1]
    assert (error.code(), error.trailing_metadata()["x-sidefuse-reason"]) == (code, reason)


async def test_a_stream_survives_a_reload(proxy, service, stub):
    running = await proxy(service)
    client = stub(running)
    both = client.stream_stream()
    assert await echoes(both, b"before")
    await running.apply(policy_text(f"http://127.0.0.1:{free_port()}", "retry: off"))
    assert (await error_of(client.unary_unary(b""))).code() == StatusCode.UNAVAILABLE
    assert await echoes(both, b"after")
    await both.done_writing()
    assert await both.code() == StatusCode.OK


async def test_a_drain_cuts_no_call(running, service, stub):
    process = await running(service)
    client = stub(process)
    both = client.stream_stream()
    assert await echoes(both, b"before")
    release = asyncio.Event()
    service.before = lambda context: release.wait()
    calls = [client.unary_unary(b"%d" % number) for number in range(50)]
    await until(lambda: service.calls == 51)
    process.signal()
    await asyncio.sleep(0.5)
    release.set()
    assert await asyncio.gather(*calls) == [b"%d" % number for number in range(50)]
    assert await echoes(both, b"after")
    await both.done_writing()
    assert await both.read() is EOF
    assert await process.exit_status() == 0


async def test_a_stream_with_no_deadline_is_no_cut_call(running, service, stub):
    process = await running(service, top="shutdown: {timeout: 500ms}")
    both = stub(process).stream_stream()
    assert await echoes(both, b"alive")
    process.signal()
    assert (await error_of(both.read())).code() == StatusCode.INTERNAL
    assert await process.exit_status() == 0
