"""What happens to calls that the proxy itself has no room for."""

import asyncio

from support.origins import after, hang
from support.wire import request, until


def two_routes(hung, well, top="", more=""):
    return f"""
        {top}
        routes:
          - {{name: hung, match: {{path: /hung}}, upstream: "{hung.url}", {more}}}
          - {{name: well, upstream: "{well.url}"}}
    """


async def fill(sidecar, count, target="/hung"):
    """Starts calls one by one, and returns when each is running or has been refused."""
    traffic = sidecar.state("hung" if target == "/hung" else "main").traffic
    for _ in range(count):
        seen = traffic.in_flight + sum(traffic.failures.values())
        (await sidecar.connect()).send(request(target=target))
        await until(lambda seen=seen: traffic.in_flight + sum(traffic.failures.values()) > seen)
    return traffic


async def test_calls_beyond_the_limit_are_shed_and_counted_against_nothing(raw_origin, administered):
    upstream = await raw_origin(hang, hang, hang, 200)
    sidecar = await administered(upstream, "breaker: {consecutive_failures: 1}", "limits: {calls: 3}")
    await fill(sidecar, 3, "/")
    answer = await sidecar.call("POST", body=b"x")
    assert (answer.status, answer.header("Retry-After")) == (503, "1")
    told = answer.json()
    assert (told["reason"], told["attempts"], told["maybe_applied"]) == ("overloaded", [], False)
    assert "The proxy" in told["detail"]
    metrics = await sidecar.metrics()
    assert metrics['sidefuse_shed_total{cause="calls"}'] == 1
    assert metrics['sidefuse_failures_total{reason="overloaded",route="main"}'] == 1
    await until(lambda: len(upstream.requests) == 3)
    sidecar.wires[0].reset()
    await until(lambda: sidecar.sidecar.capacity.running == 2)
    assert (await sidecar.call()).status == 200


async def test_a_hung_route_leaves_a_fifth_of_the_calls_to_the_others(raw_origin, proxy):
    sidecar = await proxy(
        policy=two_routes(await raw_origin(hang), await raw_origin(), "limits: {calls: 20}")
    )
    assert (await fill(sidecar, 25)).in_flight == 16
    assert (await sidecar.call()).status == 200


async def test_fallbacks_answer_a_shed_call(raw_origin, proxy):
    hung, well = await raw_origin(hang), await raw_origin()
    sidecar = await proxy(policy=two_routes(hung, well, "limits: {calls: 5}", "fallback: [{route: well}]"))
    await fill(sidecar, 4)
    answer = await sidecar.call(target="/hung")
    assert (answer.status, answer.header("X-Sidefuse-Reason")) == (200, "overloaded")


async def test_the_limit_on_calls_follows_a_higher_one_on_connections(raw_origin, proxy):
    sidecar = await proxy(await raw_origin(), top="limits: {connections: 50000}")
    assert sidecar.sidecar.capacity.most_calls == 50_000


async def with_descriptors(count, proxy, monkeypatch, policy):
    monkeypatch.setattr("proxy.sidecar.sidecar.allowed_for_calls", lambda listeners: count)
    return await proxy(policy=policy)


async def test_a_hung_route_leaves_descriptors_to_the_others(raw_origin, proxy, monkeypatch):
    hung, well = await raw_origin(hang), await raw_origin(after(0.05, 200))
    sidecar = await with_descriptors(50, proxy, monkeypatch, two_routes(hung, well))
    assert (await fill(sidecar, 22)).in_flight == 20
    assert sidecar.sidecar.capacity.shed_calls["descriptors"] == 2
    assert (await sidecar.wires[-1].response()).header("Connection") == "close"
    assert [each.status for each in await asyncio.gather(*[sidecar.call() for _ in range(3)])] == [200] * 3


async def test_idle_connections_to_one_upstream_make_room_for_another(raw_origin, proxy, monkeypatch):
    first, second = await raw_origin(after(0.2, 200)), await raw_origin(after(0.2, 200))
    sidecar = await with_descriptors(20, proxy, monkeypatch, two_routes(first, second))
    wires = [await sidecar.connect() for _ in range(8)]
    for target in ("/hung", "/", "/hung"):
        answers = await asyncio.gather(*[wire.call(target=target) for wire in wires])
        assert [answer.status for answer in answers] == [200] * 8
        await until(
            lambda: len(first.open) + len(second.open) == sidecar.sidecar.capacity.descriptors.upstream
        )
        assert sidecar.sidecar.capacity.descriptors.upstream <= 12


async def test_no_descriptor_stays_counted(raw_origin, proxy, closed_port):
    upstream = await raw_origin(200, hang)
    sidecar = await proxy(upstream, "retry: off")
    await sidecar.call()
    await fill(sidecar, 3, "/")
    for wire in sidecar.wires:
        wire.close()
    await sidecar.apply(f"routes: [{{name: main, upstream: 'http://127.0.0.1:{closed_port}', retry: off}}]")
    assert (await sidecar.call()).status == 502
    await until(lambda: sidecar.sidecar.capacity.descriptors.upstream == 0)


async def test_status_says_what_the_proxy_is_short_of(raw_origin, administered):
    sidecar = await administered(await raw_origin(hang), top="limits: {calls: 1}")
    assert (await (await sidecar.ask("GET", "/api/status")).json())["short_of"] == []
    await fill(sidecar, 2, "/")
    assert "`limits.calls` allows, and sheds calls." in (await sidecar.command("status")).stdout


async def test_a_health_check_that_finds_no_descriptor_says_nothing(raw_origin, proxy, monkeypatch):
    upstream = await raw_origin()
    policy = f"""
        upstreams: {{pool: {{endpoints: '{upstream.url}', health: {{path: /, every: 10ms}}}}}}
        routes: [{{name: main, upstream: pool}}]
    """
    sidecar = (await with_descriptors(0, proxy, monkeypatch, policy)).sidecar
    await until(lambda: sidecar.capacity.shed_calls["descriptors"] > 5)
    assert sidecar.routes.upstreams["pool"].endpoints[0].passes_checks


async def test_idle_callers_make_room_when_descriptors_run_out(raw_origin, proxy, monkeypatch):
    upstream = await raw_origin()
    sidecar = await with_descriptors(10, proxy, monkeypatch, two_routes(upstream, upstream))
    for _ in range(30):
        await sidecar.connect()
    await until(lambda: sidecar.sidecar.frontend.connections <= 12)
    async with asyncio.timeout(10):  # A connection is not idle at once.
        while (await sidecar.call()).status != 200:
            await asyncio.sleep(0.1)


async def test_new_calls_are_shed_while_the_memory_for_bodies_is_used_up(raw_origin, proxy):
    sidecar = await proxy(await raw_origin())
    allowance = sidecar.sidecar.frontend.allowance
    allowance.used += 2 * allowance.limit
    assert "`limits.buffers`" in (await sidecar.call()).json()["detail"]
    allowance.used -= 2 * allowance.limit
    assert (await sidecar.call()).status == 200
