"""Endpoints from a Eureka registry, and a listener's own entry there."""

import asyncio
import base64
import json

import pytest
from aiohttp import web

from proxy.config.eureka import EurekaApp
from proxy.upstream.dns import LookupFailed
from proxy.upstream.eureka import find_instances
from proxy.upstream.eureka_peers import Peers
from support.network import Registry, upstream_of, upstream_policy
from support.origins import free_port
from support.proxies import policy_text
from support.wire import response, until


def from_registry(registry, more=""):
    return f"eureka: {{url: '{registry.url}', app: shop, every: 20ms, {more}}}"


def ports(running):
    return [endpoint.url.port for endpoint in upstream_of(running).endpoints]


def listed(registry, more="", address="127.0.0.1:0"):
    return (
        f"listen: {{address: '{address}', eureka: {{url: '{registry.url}', app: shop, every: 20ms, {more}}}}}"
    )


async def test_calls_go_to_the_instances_that_are_up(registry, raw_origin, proxy_to, dns):
    up, down = await raw_origin(), await raw_origin()
    registry.add("pod-1", up.port)
    registry.add("pod-2", down.port, status="OUT_OF_SERVICE")
    running = await proxy_to(from_registry(registry))
    assert [(await running.call()).status for _ in range(5)] == [200] * 5
    assert (up.requests[0].header("Host"), down.requests, dns.asked) == (f"pod-1:{up.port}", [], [])


async def test_instances_come_and_go(registry, raw_origin, proxy_to):
    old, new = await raw_origin(), await raw_origin(response(200, b"new"))
    record = registry.add("pod-1", old.port)
    running = await proxy_to(from_registry(registry), "retry: {connect_wait: 10s}")
    await running.call()
    record["status"] = "DOWN"
    await until(lambda: ports(running) == [] and not old.open)
    call = asyncio.create_task(running.call())
    registry.add("pod-2", new.port)
    assert (await call).body == b"new"


async def test_an_instance_can_be_reached_by_its_name(registry, origin_at, proxy_to, dns):
    origin = await origin_at(host="127.0.0.2")
    dns.names["pod.test"] = ["127.0.0.2"]
    registry.add("pod.test", origin.port, ip="127.0.0.9")
    assert (await (await proxy_to(from_registry(registry, "connect_to: hostname"))).call()).status == 200


async def test_with_tls_set_only_secure_ports_are_used(registry, origin_at, proxy_to, ca):
    secure, plain = await origin_at(tls=ca.server("pod.test")), await origin_at()
    registry.add("pod.test", secure.port, secure=True)
    registry.add("pod.test", plain.port)
    running = await proxy_to(from_registry(registry) + ", tls: {ca: ca.pem}")
    assert (await running.call()).status == 200
    assert ports(running) == [secure.port]


@pytest.mark.parametrize(
    "answer",
    [500, 403, 404, 302, b"<html>", b"[]", b'{"application": {"instance": []}}', b"[" * 100_000],
    ids=range(8),
)
async def test_the_last_known_instances_stay(registry, raw_origin, proxy_to, answer):
    registry.add("pod-1", (await raw_origin()).port)
    running = await proxy_to(from_registry(registry))
    await running.call()
    registry.answer = answer
    await until(lambda: upstream_of(running).discovery.is_failing)
    await running.apply(upstream_policy(from_registry(registry).replace("20ms", "30ms")))
    assert (await running.call()).status == 200


async def test_old_shapes_are_read_and_bad_records_skipped(registry):
    app = EurekaApp(url=registry.url, app="shop")
    old = {
        "hostName": "Pod",
        "status": "UP",
        "port": {"$": "81", "@enabled": True},
        "metadata": {"zone": "a"},
    }
    bad = [None, 7, {}, old | {"hostName": "a\r\nX: y"}, old | {"hostName": 5}, old | {"port": "x"}]
    bad.append(old | {"hostName": "::1%\r\nX-Added"})
    for records in (old, [*bad, old]):
        registry.answer = json.dumps({"application": {"instance": records}}).encode()
        [instance] = await find_instances(Peers(app))
        assert (instance.id, str(instance.url(True)), instance.metadata) == (
            "pod",
            "http://pod:81",
            {"zone": "a"},
        )


async def test_the_next_server_is_tried_and_the_password_stays_secret(registry):
    registry.add("pod-1", 81)
    dead, live = (
        f"http://me:s%40cret@127.0.0.1:{free_port()}/eureka",
        registry.url.replace("//", "//me:s%40cret@"),
    )
    [instance] = await find_instances(Peers(EurekaApp(url=f"{dead},{live}/", app="shop")))
    assert instance.metadata == {}
    assert registry.requests[0].headers["Authorization"] == "Basic " + base64.b64encode(b"me:s@cret").decode()
    with pytest.raises(LookupFailed, match=r"^the registry could not be reached$"):
        await find_instances(Peers(EurekaApp(url=dead, app="shop")))


async def test_an_https_registry_is_verified(registry, aiohttp_server, ca):
    registry.add("pod-1", 81)
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", registry.handle)
    url = f"https://127.0.0.1:{(await aiohttp_server(app, ssl=ca.server())).port}/eureka"
    assert await find_instances(Peers(EurekaApp(url=url, app="shop", tls={"ca": ca.path})))
    with pytest.raises(LookupFailed, match="TLS handshake"):
        await find_instances(Peers(EurekaApp(url=url, app="shop")))


async def test_one_sidecar_finds_another_until_that_drains(registry, raw_origin, proxy, proxy_to):
    serving = await proxy(
        await raw_origin(response(200, b"hi")), top=listed(registry, "metadata: {version: 1.10}")
    )
    await until(lambda: registry.count("PUT") >= 2)
    [record] = registry.instances.values()
    assert (record["app"], record["vipAddress"], record["metadata"]["version"]) == ("SHOP", "shop", "1.10")
    assert registry.count("POST") == 1
    assert (await (await proxy_to(from_registry(registry))).call()).body == b"hi"

    serving.sidecar.drain()
    await until(lambda: not registry.instances)
    await serving.apply(policy_text(await raw_origin(), top=listed(registry)))
    await asyncio.sleep(0.1)
    assert not registry.instances
    assert (await serving.call()).status == 200


async def test_it_registers_once_the_registry_is_up_and_again_when_that_forgets(registry, raw_origin, proxy):
    registry.answer = 503
    running = await proxy(await raw_origin(), top=listed(registry))
    assert (await running.call()).status == 200
    registry.answer = None
    for _ in range(2):
        await until(lambda: registry.instances)
        registry.instances.clear()


async def test_a_reload_changes_the_entry_or_ends_it(registry, raw_origin, proxy):
    origin = await raw_origin()
    running = await proxy(origin, top=listed(registry))
    await until(lambda: registry.instances)
    await running.apply(policy_text(origin, top=listed(registry, "host: shop.test, port: 80")))
    await until(lambda: list(registry.instances) == ["shop.test:shop:80"])
    await running.apply(policy_text(origin))
    await until(lambda: not registry.instances)


async def test_an_exit_waits_for_the_withdrawal(registry, raw_origin, proxy):
    running = await proxy(await raw_origin(), top=listed(registry))
    await until(lambda: registry.instances)
    await running.sidecar.abort()
    assert not registry.instances


class Peer(Registry):
    is_hung = False

    async def serve(self, request):
        if self.is_hung:
            self.requests.append(request)
            await until(lambda: not self.is_hung, 60)
        return await self.handle(request)


@pytest.fixture
async def pair(origin):
    """Two servers that share their instances, as replication makes them. The first has both URLs."""
    first, second = Peer(), Peer()
    second.instances = first.instances
    first.url = ",".join([await origin(peer.serve) + "/eureka" for peer in (first, second)])
    yield first, second
    first.is_hung = False


@pytest.mark.parametrize("answer", [404, 403, 500, b"<html>", b'{"application": {"instance": []}}'])
async def test_lookups_move_to_the_next_server_and_stay_while_it_works(pair, answer):
    first, second = pair
    first.add("pod-1", 81)
    peers = Peers(EurekaApp(url=first.url, app="shop"))
    first.answer = answer
    for _ in range(3):
        assert await find_instances(peers)
    assert (first.count("GET"), second.count("GET")) == (1, 3)
    first.answer, second.answer = None, answer
    for _ in range(3):
        assert await find_instances(peers)
    assert (first.count("GET"), second.count("GET")) == (4, 4)


async def test_in_time_the_first_server_is_tried_again(pair):
    first, _ = pair
    first.add("pod-1", 81)
    now = [0.0]
    peers = Peers(EurekaApp(url=first.url, app="shop"), lambda: now[0])
    first.answer = 500
    for now[0], asked in [(0, 1), (599, 1), (1801, 2)]:
        await find_instances(peers)
        assert first.count("GET") == asked


async def test_polls_and_heartbeats_leave_a_failed_server_alone(pair, raw_origin, proxy, proxy_to):
    first, second = pair
    first.answer = 503
    await proxy(await raw_origin(), top=listed(first))
    await until(lambda: second.count("PUT") >= 2)
    await proxy_to(from_registry(first))
    await until(lambda: second.count("GET") >= 3)
    assert [request.method for request in first.requests] == ["POST", "GET"]


async def test_a_server_that_has_forgotten_the_instance_is_told_again(pair, raw_origin, proxy):
    first, second = pair
    await proxy(await raw_origin(), top=listed(first))
    await until(lambda: first.count("PUT"))
    first.instances.clear()
    await until(lambda: first.instances)
    assert (first.count("POST"), second.requests) == (2, [])


@pytest.mark.parametrize("fault", ["hung", 404, 500])
async def test_the_withdrawal_reaches_a_server_that_works(pair, raw_origin, proxy, fault):
    first, _ = pair
    running = await proxy(await raw_origin(), top=listed(first))
    await until(lambda: first.count("PUT"))
    if fault == "hung":
        first.is_hung, beats = True, first.count("PUT")
        await until(lambda: first.count("PUT") > beats)
    else:
        first.answer = fault
    await running.sidecar.abort()
    assert not first.instances
