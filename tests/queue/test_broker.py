"""Queued writes that go to a real RabbitMQ, and a sidecar that is killed again and again."""

import asyncio
import os
import random
import sqlite3
import uuid
from contextlib import closing, suppress

import h11
import pytest
from aiohttp import web

from support.servers import Gate, running_rabbitmq, sidecar_process
from support.stores import QUEUE_FILE, depth, metric, queue_route, stored
from support.wire import Wire, until

aio_pika = pytest.importorskip("aio_pika")

pytestmark = [pytest.mark.xdist_group("rabbitmq"), pytest.mark.timeout(300)]

ALARM_SECONDS = float(os.environ.get("SIDEFUSE_ALARM_SECONDS", "4"))


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with running_rabbitmq(tmp_path_factory.mktemp("rabbitmq")) as server:
        yield server


@pytest.fixture
def rabbitmq(broker):
    return broker.port


@pytest.fixture
async def channel(rabbitmq):
    async with await aio_pika.connect(url(rabbitmq)) as connection:
        yield await connection.channel()


def url(port, password="guest"):
    return f"amqp://guest:{password}@127.0.0.1:{port}"


async def taken(queue):
    messages = []
    while message := await queue.get(no_ack=True, fail=False):
        messages.append(message)
    return messages


async def emptied(running):
    async with asyncio.timeout(90):
        while depth(running):
            await asyncio.sleep(0.02)


async def failing_with(running, reason):
    async with asyncio.timeout(20):
        while {write.reason for write in await stored(running)} != {reason}:
            await asyncio.sleep(0.02)


async def test_a_write_is_published_with_its_key_and_without_credentials(
    proxy, raw_origin, rabbitmq, channel
):
    queue = await channel.declare_queue("orders", durable=True)
    upstream = await raw_origin(503)
    publish = f"publish: {{url: '{url(rabbitmq)}', routing_key: orders, headers: [X-Tenant]}}"
    running = await proxy(upstream, queue_route(publish), QUEUE_FILE)
    headers = dict.fromkeys(("Authorization", "Cookie", "X-Unheard-Of"), "hunter2")
    headers |= {"Content-Type": "text/csv", "X-Tenant": "a", "X-Request-Id": "r"}
    answer = await running.call("POST", "/orders?page=2&api_key=hunter2", headers, b"\x00\xff")
    await until(lambda: depth(running) == 0)
    (message,) = await taken(queue)
    assert (message.body, message.content_type, message.delivery_mode) == (b"\x00\xff", "text/csv", 2)
    assert message.message_id == answer.json()["idempotency_key"]
    assert message.headers == {
        "method": "POST",
        "target": "/orders?page=2&api_key=***",
        "route": "main",
        "content-type": "text/csv",
        "idempotency-key": message.message_id,
        "x-request-id": "r",
        "x-tenant": "a",
        "via": "1.1 sidefuse",
        "x-forwarded-for": "127.0.0.1",
        "x-forwarded-host": upstream.requests[0].header("Host"),
        "x-forwarded-proto": "http",
    }
    assert len(upstream.requests) == 1


async def test_writes_wait_until_a_queue_has_taken_them(proxy, rabbitmq, channel):
    publish = f"publish: {{url: '{url(rabbitmq)}', exchange: shop, routing_key: late}}"
    running = await proxy("http://upstream.test", queue_route("on: always", publish), QUEUE_FILE)
    await running.call("POST", headers={"Idempotency-Key": "k" * 300})
    await failing_with(running, "reset")  # There is no such exchange.
    exchange = await channel.declare_exchange("shop")
    await failing_with(running, "unroutable")
    full = await channel.declare_queue("full", arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    await full.bind(exchange, "late")
    await failing_with(running, "refused")
    await full.delete(if_unused=False, if_empty=False)
    queue = await channel.declare_queue("late")
    await queue.bind(exchange, "late")
    await until(lambda: depth(running) == 0)
    assert [len(message.message_id) for message in await taken(queue)] == [64]


async def test_a_target_and_its_headers_arrive_as_they_were_written(proxy, rabbitmq, channel):
    queue = await channel.declare_queue("text")
    publish = f"publish: {{url: '{url(rabbitmq)}', routing_key: text, headers: [X-Name], parameters: [q]}}"
    running = await proxy("http://upstream.test", queue_route("on: always", publish), QUEUE_FILE)
    wire = await running.connect()
    head = "POST /café/%C3%A9/\udce9;sid=1?q=☕&pw=1 HTTP/1.1\r\nHost: a\r\nX-Name: Zoë\r\nIdempotency-Key: é"
    wire.send(head.encode(errors="surrogateescape") + b"\r\nContent-Length: 0\r\n\r\n")
    await until(lambda: metric(running, "sidefuse_queue_deliveries_total", result="delivered"))
    (message,) = await taken(queue)
    assert message.headers["target"] == "/café/%C3%A9/%E9;sid=***?q=☕&pw=***"
    assert (message.headers["x-name"], message.message_id) == ("Zoë", "é")


async def test_a_message_over_the_brokers_limit_is_a_dead_letter_and_no_other(proxy, rabbitmq, channel):
    queue = await channel.declare_queue("sizes")
    publish = f"publish: {{url: '{url(rabbitmq)}', routing_key: sizes}}"
    running = await proxy("http://upstream.test", queue_route("on: always", publish), QUEUE_FILE)
    sizes = [*range(40), 1_000_001, 1_000_000, *range(40, 60)]
    await asyncio.gather(*[running.call("POST", body=bytes(size)) for size in sizes])
    await emptied(running)
    assert [(write.state, write.reason) for write in await stored(running)] == [("dead", "too_large")]
    assert {len(message.body) for message in await taken(queue)} == set(sizes) - {1_000_001}


@pytest.mark.parametrize("size", [10, 900_000])
async def test_a_memory_alarm_costs_no_connection_and_repeats_no_message(
    proxy, broker, channel, caplog, size
):
    queue = await channel.declare_queue(f"alarm-{size}")
    async with Gate(broker.port) as gate:
        publish = f"publish: {{url: '{url(gate.port)}/?heartbeat=2', routing_key: {queue.name}}}"
        running = await proxy("http://upstream.test", queue_route("on: always", publish), QUEUE_FILE)
        await asyncio.to_thread(broker.control, "set_vm_memory_high_watermark", "absolute", "1")
        try:
            answers = [await running.call("POST", body=bytes(size)) for _ in range(10)]
            await asyncio.sleep(ALARM_SECONDS)
            assert depth(running) >= 9
            assert sum("memory or disk alarm" in getattr(each, "cause", "") for each in caplog.records) == 1
        finally:
            await asyncio.to_thread(broker.control, "set_vm_memory_high_watermark", "0.4")
        await emptied(running)
        assert gate.connections == 1
    keys = sorted(answer.json()["idempotency_key"] for answer in answers)
    assert sorted(message.message_id for message in await taken(queue)) == keys


async def test_a_broker_that_is_killed_and_restarted_loses_no_write_and_no_order(proxy, broker):
    async with await aio_pika.connect(url(broker.port)) as connection:
        await (await connection.channel()).declare_queue("restarted", durable=True)
    publish = f"publish: {{url: '{url(broker.port)}', routing_key: restarted}}"
    running = await proxy("http://upstream.test", queue_route("on: always", publish), QUEUE_FILE)
    for number in range(60):
        assert (await running.call("PATCH", body=b"%d" % number)).status == 202
        if number == 30:
            await until(lambda: metric(running, "sidefuse_queue_deliveries_total", result="delivered") > 5)
            broker.kill()
    await asyncio.to_thread(broker.start)
    await emptied(running)
    async with await aio_pika.connect(url(broker.port)) as connection:
        messages = await taken(await (await connection.channel()).get_queue("restarted"))
    assert list(dict.fromkeys(int(message.body) for message in messages)) == list(range(60))
    assert (len(messages) <= 61, await stored(running)) == (True, [])


async def test_a_wrong_password_is_logged_without_it(proxy, rabbitmq, caplog):
    publish = f"publish: {{url: '{url(rabbitmq, 'hunter2')}', routing_key: orders}}"
    running = await proxy("http://upstream.test", queue_route("on: always", publish), QUEUE_FILE)
    await running.call("POST")
    await failing_with(running, "connect")
    assert "ACCESS_REFUSED" in repr([vars(record) for record in caplog.records])
    assert "hunter2" not in repr([vars(record) for record in caplog.records])


async def test_every_accepted_write_survives_fifty_kills(origin, rabbitmq, channel, tmp_path):
    chance = random.Random(5)
    queue = await channel.declare_queue("survivors", durable=True)
    accepted = {}  # Each write's body, and the key in its 202.
    keys_seen = {}  # Each body, and every key that it came with.
    delivered = set()
    healthy = True

    async def upstream(request):
        body = await request.read()
        keys_seen.setdefault(body, set()).add(request.headers["Idempotency-Key"])
        status = 503 if not healthy else 400 if chance.random() < 0.05 else 200
        if status == 200:
            delivered.add(body)
        await asyncio.sleep(chance.random() / 100)
        return web.Response(status=status)

    async def write(port, method, path):
        wire = await Wire.open(port)
        with closing(wire), suppress(ConnectionError, h11.RemoteProtocolError, AttributeError):
            while True:
                body = uuid.uuid4().bytes
                answer = await wire.call(method, f"{path}/{body.hex()}", body=body)
                if answer.status == 202:
                    accepted[body] = answer.json()["idempotency_key"]
                await asyncio.sleep(chance.random() / 50)

    async def flap(gate):
        nonlocal healthy
        while True:
            healthy = gate.is_open = True
            await asyncio.sleep(chance.random() / 2)
            healthy = False
            gate.shut()
            await asyncio.sleep(chance.random() / 4)

    async with Gate(rabbitmq) as gate:
        publish = f"publish: {{url: '{url(gate.port)}', routing_key: survivors}}"
        policy = f"""
defaults: {{idempotent: key, retry: off, breaker: {{consecutive_failures: 3, open_for: 50ms}}}}
routes:
  - name: http
    match: {{path: /http}}
    upstream: {await origin(upstream)}
    fallback: [queue: {{backoff: 10ms}}]
  - name: amqp
    upstream: http://upstream.test
    fallback: [queue: {{on: always, backoff: 10ms, {publish}}}]
{QUEUE_FILE}"""
        sidecar = sidecar_process(tmp_path, policy)
        flapping = asyncio.create_task(flap(gate))
        try:
            for _ in range(50):
                await asyncio.to_thread(sidecar.start)
                lanes = [("POST", "/http"), ("PUT", "/http"), ("POST", "/amqp")]
                writers = asyncio.gather(*[write(sidecar.port, *lane) for lane in lanes])
                await asyncio.sleep(chance.uniform(0.02, 0.35))
                sidecar.kill()
                await writers
            flapping.cancel()
            healthy = gate.is_open = True
            while (held := _held(tmp_path / "queue.db")) and "waiting" in held.values():
                await asyncio.to_thread(sidecar.start)
                await _until_quiet(lambda: len(delivered), queue)
                sidecar.kill()
        finally:
            flapping.cancel()
            sidecar.kill()

    messages = await taken(queue)
    for message in messages:
        keys_seen.setdefault(message.body, set()).add(message.message_id)
        delivered.add(message.body)
    assert len(accepted) > len(messages) / 2 > 25
    assert [body for body in accepted if body not in delivered and held.get(body) != "dead"] == []
    assert [body for body, key in accepted.items() if keys_seen[body] != {key}] == []


def _held(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return dict(db.execute("SELECT body, state FROM writes"))


async def _until_quiet(count_delivered, queue):
    last = None
    while last != (now := (count_delivered(), (await queue.declare()).message_count)):
        last = now
        await asyncio.sleep(1)
