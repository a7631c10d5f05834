"""Sidecars that share their responses through a real Redis."""

import asyncio
import signal
import sys
from hashlib import sha256

import pytest
from aiohttp import web

from proxy.sidecar import StartError
from support.proxies import policy_text
from support.servers import Gate, running_redis
from support.stores import fallbacks_of, metric, settled
from support.wire import response, until

Redis = pytest.importorskip("redis").Redis

ROUTE = "retry: off\nbreaker: off\nfallback: [cache, static: {text: fixed}]"
GOOD = response(200, b"good")


@pytest.fixture
def server(redis):
    return redis


@pytest.fixture
def replica(server, tmp_path_factory):
    with running_redis(tmp_path_factory.mktemp("replica")) as second:
        yield second


async def follow(follower, primary):
    with Redis(port=primary.port) as client:
        client.replicaof("NO", "ONE")
    with Redis(port=follower.port) as client:
        client.replicaof("127.0.0.1", primary.port)
        await until(lambda: client.info("replication")["master_link_status"] == "up")


async def until_up(running, value):
    await until(lambda: metric(running, "sidefuse_cache_up") == value)


def store(url, timeout="5s"):
    return f"stores: {{cache: {{url: '{url}', timeout: {timeout}}}}}"


async def remembered(running, *call):
    await settled(running)
    await running.call(*call)
    await settled(running)


async def test_two_sidecars_share_a_response_and_its_eviction(proxy, raw_origin, server):
    upstream = await raw_origin(GOOD, 503, 204, 503)
    one, other = [await proxy(upstream, ROUTE, store(server.url)) for _ in range(2)]
    await remembered(one)
    assert (await other.call()).body == b"good"
    await remembered(other, "DELETE")
    assert (await one.call()).body == b"fixed"


async def test_a_read_begun_before_another_sidecars_write_is_not_kept(proxy, raw_origin, server):
    deleted = asyncio.Event()

    async def slow_read(wire, request):
        await deleted.wait()
        wire.send(GOOD)

    upstream = await raw_origin(slow_read, 204, 503)
    one, other = [await proxy(upstream, ROUTE, store(server.url)) for _ in range(2)]
    reading = asyncio.create_task(remembered(one))
    await until(lambda: upstream.requests)
    await remembered(other, "DELETE")
    deleted.set()
    await reading
    assert [(await each.call()).body for each in (one, other)] == [b"fixed", b"fixed"]


async def test_redis_holds_nothing_in_the_clear(proxy, raw_origin, server, tmp_path):
    upstream = await raw_origin(response(200, b'{"token": "hunter2"}', {"X-Echo": "hunter2"}))
    running = await proxy(upstream, ROUTE, store(server.url))
    await remembered(running, "GET", "/hunter2?key=hunter2", {"Authorization": "hunter2"})
    with Redis(port=server.port) as client:
        assert [client.pttl(key) > 0 for key in client.scan_iter()] == [True, True]
        client.save()
    assert b"hunter2" not in (tmp_path / "dump.rdb").read_bytes()


async def test_no_call_fails_while_redis_is_killed_and_restarted_under_load(proxy, origin, server):
    failing = False

    async def upstream(request):
        return web.Response(text="good", status=503 if failing else 200)

    running = await proxy(await origin(upstream), ROUTE, store(server.url, "250ms"))
    answers = []

    async def load():
        wire = await running.connect()
        while True:
            answer = await wire.call()
            answers.append((answer.status, answer.header("X-Sidefuse-Fallback")))

    async def seen(kind):
        start = len(answers)
        await until(lambda: answers[start:].count((200, kind)) > 50)

    callers = [asyncio.create_task(load()) for _ in range(8)]
    for _ in range(2):
        failing = False
        await seen(None)
        failing = True
        await seen("cache")
        server.kill()
        await seen("static")
        assert metric(running, "sidefuse_cache_up") == 0
        failing = False
        await seen(None)
        await asyncio.to_thread(server.start)
        await until(lambda: metric(running, "sidefuse_cache_up") == 1)
        await asyncio.sleep(0.05)
    assert not any(caller.done() for caller in callers)
    for caller in callers:
        caller.cancel()
    assert {status for status, _ in answers} == {200}


async def test_a_hung_redis_is_waited_for_only_by_a_fallback_and_only_once(proxy, raw_origin, server):
    upstream = await raw_origin(GOOD)
    patient, hasty = [await proxy(upstream, ROUTE, store(server.url, each)) for each in ("1h", "100ms")]
    await remembered(hasty)
    server.signal(signal.SIGSTOP)
    assert [(await patient.call(method)).body for method in ("GET", "PUT")] == [b"good", b"good"]
    upstream.play(503)
    assert (await hasty.call()).body == b"fixed"
    assert metric(hasty, "sidefuse_cache_up") == 0
    server.signal(signal.SIGCONT)
    await settled(hasty)


@pytest.mark.parametrize("more_evictions", [0, 25_000])
async def test_an_eviction_that_redis_missed_reaches_it_later(proxy, raw_origin, server, more_evictions):
    upstream = await raw_origin(GOOD, 204, 503)
    async with Gate(server.port) as gate:
        cut_off = await proxy(upstream, ROUTE, store(f"redis://127.0.0.1:{gate.port}"))
        other = await proxy(upstream, ROUTE, store(server.url))
        await remembered(other)
        gate.shut()
        await cut_off.call("DELETE")
        for number in range(more_evictions):
            fallbacks_of(cut_off).stores.cache.evict(b"/%d" % number)
        await until(lambda: metric(cut_off, "sidefuse_cache_up") == 0)
        gate.is_open = True
        await settled(cut_off)
        assert (await other.call()).body == b"fixed"


async def test_neither_an_old_snapshot_nor_a_lost_key_brings_deleted_data_back(proxy, raw_origin, server):
    upstream = await raw_origin(GOOD, 204, 503)
    running = await proxy(upstream, ROUTE, store(server.url))
    await remembered(running)
    with Redis(port=server.port) as client:
        client.save()
        await remembered(running, "DELETE")
        assert client.delete(*client.keys("sidefuse:1:path:*")) == 1
        assert (await running.call()).body == b"fixed"
    server.kill()
    server.start()
    with Redis(port=server.port) as client:
        assert len(client.keys("sidefuse:1:*:*")) == 2
    await until(lambda: metric(running, "sidefuse_cache_up") == 1)
    assert (await running.call()).body == b"fixed"
    assert metric(running, "sidefuse_cache_lookups_total", result="miss") == 2


async def test_the_cache_follows_a_failover_that_closes_no_connection(proxy, raw_origin, server, replica):
    await follow(replica, server)
    upstream = await raw_origin(GOOD, 503, response(200, b"new"), 503)
    async with Gate(server.port) as address:
        running = await proxy(upstream, ROUTE, store(f"redis://127.0.0.1:{address.port}"))
        await remembered(running)
        assert (await running.call()).body == b"good"
        await follow(server, replica)
        address.target = replica.port
        await remembered(running)
        assert (await running.call()).body == b"new"
        assert metric(running, "sidefuse_cache_up") == 1


async def test_an_idle_cache_is_down_while_its_address_leads_to_a_replica(proxy, raw_origin, server, replica):
    upstream = await raw_origin(GOOD, 204, 503)
    running = await proxy(upstream, ROUTE, store(server.url))
    await remembered(running)
    await follow(replica, server)
    await follow(server, replica)
    await until_up(running, 0)
    await running.call("DELETE")
    await asyncio.sleep(0.6)  # Some tries, none of which may pass for a success.
    assert metric(running, "sidefuse_cache_up") == 0
    await follow(replica, server)
    await settled(running)
    assert (await running.call()).body == b"fixed"


async def test_a_server_that_is_the_primary_again_serves_nothing_from_before(
    proxy, raw_origin, server, replica
):
    upstream = await raw_origin(GOOD, 204, 503)
    async with Gate(server.port) as address:
        running = await proxy(upstream, ROUTE, store(f"redis://127.0.0.1:{address.port}"))
        await remembered(running)
        await follow(replica, server)
        with Redis(port=replica.port) as client:
            client.replicaof("NO", "ONE")
        await remembered(running, "DELETE")  # Which the failover loses.
        for follower, primary in ((server, replica), (replica, server)):
            await follow(follower, primary)
            address.target = primary.port
            upstream.play(204)
            await remembered(running, "PUT", "/other")
        upstream.play(503)
        assert (await running.call()).body == b"fixed"


@pytest.mark.parametrize("setting", ["maxmemory", "min-replicas-to-write"])
async def test_a_redis_that_takes_no_writes_is_down(proxy, raw_origin, server, setting):
    running = await proxy(await raw_origin(), ROUTE, store(server.url))
    with Redis(port=server.port) as client:
        for value in (1, 0):
            client.config_set(setting, value)
            await until_up(running, 1 - value)


async def test_an_eviction_by_0_1_0_ends_a_shared_response(proxy, raw_origin, server):
    upstream = await raw_origin(response(200, b"good", {"Cache-Control": "public", "Vary": "Accept"}), 503)
    running = await proxy(upstream, ROUTE, store(server.url))
    await remembered(running, "GET", "/a")
    assert (await running.call("GET", "/a")).body == b"good"
    with Redis(port=server.port) as client:
        client.set(f"sidefuse:1:path:{sha256(b'/a').hexdigest()}", "%011d%06d" % client.time())  # noqa: UP031
    assert (await running.call("GET", "/a")).body == b"fixed"


async def test_a_reload_moves_the_cache_to_redis_and_back(proxy, raw_origin, server):
    upstream = await raw_origin(GOOD)
    running = await proxy(upstream, ROUTE)
    for url in (server.url, "memory"):
        await running.apply(policy_text(upstream, ROUTE, store(url)))
        upstream.play(503, GOOD, 503)
        assert (await running.call()).body == b"fixed"
        await remembered(running)
        assert (await running.call()).body == b"good"
    with Redis(port=server.port) as client:
        await until(lambda: len(client.client_list()) == 1)


async def test_a_missing_extra_stops_the_start(proxy, monkeypatch):
    for module in ("proxy.cache.redis", "proxy.redis_link"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.setitem(sys.modules, "redis.asyncio", None)
    with pytest.raises(StartError, match="with its `redis` extra"):
        await proxy("http://upstream.test", ROUTE, store("redis://127.0.0.1:1"))


async def test_a_wrong_password_is_logged_without_it(proxy, raw_origin, server, caplog):
    running = await proxy(await raw_origin(503), ROUTE, store(f"redis://me:hunter2@127.0.0.1:{server.port}"))
    await until(lambda: metric(running, "sidefuse_cache_up") == 0)
    assert (await running.call()).body == b"fixed"
    (record,) = [each for each in caplog.records if "Redis" in each.message]
    assert "password" in record.cause
    assert "hunter2" not in repr(vars(record))


async def test_an_unknown_option_in_the_url_stops_the_start(proxy, raw_origin, server):
    with pytest.raises(StartError, match="has an option"):
        await proxy(await raw_origin(), ROUTE, store(server.url + "?colour=red"))
