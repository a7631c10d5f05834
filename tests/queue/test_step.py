"""Queued writes, through real sockets and a real file."""

import asyncio

import pytest

from proxy.queue.ledger import Selection
from proxy.store_errors import StoreError
from support.origins import hang, hang_up
from support.proxies import policy_text
from support.stores import QUEUE_FILE, depth, metric, outbox_of, queue_route, stored
from support.wire import chunk, request, response, until

HELD = "backoff: 1h"  # A write that has failed once stays in the queue.


async def states(running):
    return [(write.request.method.decode(), write.state) for write in await stored(running)]


async def failed_once(running, count=1):
    await until(lambda: metric(running, "sidefuse_queue_deliveries_total", result="failed") >= count)
    await stored(running)


@pytest.mark.parametrize("failure", [503, hang, hang_up])
async def test_a_failed_write_is_accepted_and_delivered_with_its_first_key(proxy, raw_origin, failure):
    upstream = await raw_origin(failure, 429, 201)
    edits = "timeout: 300ms\nrewrite: {prefix: /v2}\nheaders: {request: {set: {X-Team: a}}}"
    running = await proxy(upstream, queue_route() + edits, QUEUE_FILE)
    answer = await running.call("POST", "/orders?a=%2F", {"Authorization": "secret"}, b"\x00order")
    assert (answer.status, answer.header("X-Sidefuse-Fallback")) == (202, "queue")
    assert answer.json()["id"].isdigit()
    await until(lambda: len(upstream.requests) == 3 and depth(running) == 0)
    for each in upstream.requests:
        assert (each.head.target, each.body) == (b"/v2/orders?a=%2F", b"\x00order")
        assert (each.header("Authorization"), each.header("X-Team")) == ("secret", "a")
        assert each.header("Idempotency-Key") == answer.json()["idempotency_key"]
    assert await stored(running) == []


async def test_verdicts_and_reads_are_not_queued(proxy, raw_origin):
    running = await proxy(await raw_origin(500, 400, 201, 503), queue_route(), QUEUE_FILE)
    statuses = [(await running.call(method)).status for method in ("POST", "POST", "POST", "GET")]
    assert (statuses, await stored(running)) == ([500, 400, 201, 503], [])


async def test_on_always_queues_without_trying_and_keeps_the_callers_key(proxy, raw_origin):
    upstream = await raw_origin(200)
    running = await proxy(upstream, queue_route("on: always"), QUEUE_FILE)
    answer = await running.call("POST", "/", {"Idempotency-Key": "mine"}, b"")
    assert (answer.status, answer.header("X-Sidefuse-Reason")) == (202, "always")
    await until(lambda: depth(running) == 0)
    (delivered,) = upstream.requests
    assert (delivered.header("Idempotency-Key"), delivered.header("Content-Length")) == ("mine", "0")


async def test_an_upload_that_waits_for_100_continue_is_asked_for_and_stored_whole(proxy, raw_origin):
    upstream = await raw_origin(200)
    running = await proxy(upstream, queue_route("on: always"), QUEUE_FILE)
    wire = await running.connect()
    wire.send(request("PUT", "/", {"Expect": "100-continue", "Transfer-Encoding": "chunked"}))
    assert (await wire.response_head()).status == 100
    body = bytes(range(256)) * 2000
    wire.send(chunk(body) + chunk(b""))
    assert (await wire.response()).status == 202
    await until(lambda: depth(running) == 0)
    assert (upstream.requests[0].body, upstream.requests[0].header("Expect")) == (body, None)
    assert running.sidecar.frontend.allowance.used == 0


async def test_a_cut_upload_is_never_stored(proxy, raw_origin):
    running = await proxy(await raw_origin(), queue_route("on: always") + "timeout: {idle: 50ms}", QUEUE_FILE)
    wire = await running.connect()
    wire.send(request("POST", body=b"whole")[:-2])
    assert ((await wire.response()).status, await stored(running)) == (408, [])


@pytest.mark.parametrize(("on", "refusal"), [("on: 503", 503), ("on: always", 413)])
async def test_a_body_over_the_replay_limit_gets_no_202(proxy, raw_origin, on, refusal):
    top = QUEUE_FILE + "\nlimits: {replay_body: 200KiB}"
    running = await proxy(await raw_origin(503), queue_route(on, HELD), top)
    assert (await running.call("POST", body=bytes(200 * 1024))).status == 202
    assert (await running.call("POST", body=bytes(200 * 1024 + 1))).status == refusal
    assert metric(running, "sidefuse_queue_writes_total", result="too_large") == 1


async def test_a_full_queue_answers_503_and_loses_nothing(proxy, raw_origin):
    upstream = await raw_origin(503)
    running = await proxy(upstream, queue_route(), "stores: {queue: {path: q.db, max_size: 10KiB}}")
    answers = await asyncio.gather(*[running.call("POST", body=bytes(1500)) for _ in range(20)])
    accepted = {each.json()["idempotency_key"] for each in answers if each.status == 202}
    refused = [each for each in answers if each.status != 202]
    assert len(accepted) == 5
    assert {(each.status, each.header("Retry-After")) for each in refused} == {(503, "5")}
    assert refused[0].json()["detail"] == "The write was not queued: the queue is full"
    upstream.play(200)
    await until(lambda: depth(running) == 0)
    assert metric(running, "sidefuse_queue_deliveries_total", result="delivered") == 5
    assert accepted <= {each.header("Idempotency-Key") for each in upstream.requests[20:]}


@pytest.mark.parametrize(
    ("verdict", "reason"), [(400, "400"), (404, "404"), (302, "302"), (response(200, b"{}"), "bad_body")]
)
async def test_a_refused_write_is_a_dead_letter_until_retried(proxy, raw_origin, verdict, reason):
    upstream = await raw_origin(503, verdict, 204)
    running = await proxy(upstream, queue_route() + "expect: {json: {ok: true}}", QUEUE_FILE)
    await running.call("POST")
    await until(lambda: metric(running, "sidefuse_queue_dead_letters", state="dead") == 1)
    assert [(write.state, write.reason) for write in await stored(running)] == [("dead", reason)]
    assert await outbox_of(running).retry(Selection()) == (1, 0)
    await until(lambda: depth(running) == 0)
    assert (len(upstream.requests), await stored(running)) == (3, [])


async def test_a_write_queues_behind_a_waiting_one_to_its_target(proxy, raw_origin):
    upstream = await raw_origin(503, 503, 200)
    running = await proxy(upstream, queue_route(HELD), QUEUE_FILE)
    await running.call("PUT", "/a", body=b"1")
    await failed_once(running)
    calls = [("PATCH", "/a"), ("PUT", "/b"), ("POST", "/a"), ("DELETE", "/a")]
    answers = [await running.call(*each) for each in calls]
    assert [each.header("X-Sidefuse-Reason") for each in answers] == ["behind", None, None, "behind"]
    await outbox_of(running).retry(Selection(state="waiting"))
    await until(lambda: depth(running) == 0)
    assert [each.head.method for each in upstream.requests[4:]] == [b"PUT", b"PATCH", b"DELETE"]


async def test_a_write_that_a_later_one_overtook_while_it_ran_is_never_delivered(proxy, raw_origin):
    overtaken = asyncio.Event()

    async def fail_late(wire, request):
        await overtaken.wait()
        wire.send(response(503))

    upstream = await raw_origin(fail_late, 200)
    running = await proxy(upstream, queue_route(), QUEUE_FILE)
    first = asyncio.create_task(running.call("PUT", body=b"old"))
    await until(lambda: upstream.requests)
    await running.call("PUT", body=b"new")
    overtaken.set()
    assert (await first).json()["state"] == "superseded"
    assert await outbox_of(running).retry(Selection()) == (0, 0)
    assert (await states(running), len(upstream.requests)) == ([("PUT", "superseded")], 2)


@pytest.mark.parametrize("redelivery", [503, 400])
async def test_a_write_on_a_route_without_a_queue_overtakes_too(proxy, raw_origin, redelivery):
    upstream = await raw_origin(503, redelivery, 200)
    other = f"  - {{name: other, match: {{methods: DELETE}}, upstream: '{upstream.url}'}}\n"
    running = await proxy(policy=QUEUE_FILE + "\n" + policy_text(upstream, queue_route(HELD)) + other)
    await running.call("PUT")
    await until(lambda: len(upstream.requests) == 2)
    assert (await running.call("DELETE")).status == 200
    assert await states(running) == [("PUT", "superseded")]


async def test_a_queued_write_evicts_when_accepted_and_again_when_delivered(proxy, raw_origin):
    upstream = await raw_origin(200, 503)
    running = await proxy(upstream, queue_route(HELD, before="cache, "), QUEUE_FILE)
    await running.call()
    await running.call("DELETE")
    await failed_once(running)
    assert (await running.call()).status == 503
    upstream.play(200, 204, 503)
    await running.call()
    await outbox_of(running).retry(Selection(state="waiting"))
    await until(lambda: depth(running) == 0)
    assert (await running.call()).status == 503


@pytest.mark.parametrize("top", [QUEUE_FILE, ""])
async def test_writes_whose_queue_leaves_the_policy_become_dead_letters(proxy, raw_origin, top):
    upstream = await raw_origin(503)
    running = await proxy(upstream, queue_route(HELD), QUEUE_FILE)
    await running.call("POST")
    await running.apply(policy_text(upstream, "", top).replace("main", "renamed"))
    await until(lambda: metric(running, "sidefuse_queue_dead_letters", route="main", state="dead") == 1)
    assert (await stored(running))[0].reason == "no_queue"
    upstream.play(200)
    await running.apply(policy_text(upstream, queue_route(), QUEUE_FILE))
    await outbox_of(running).retry(Selection())
    await until(lambda: metric(running, "sidefuse_queue_deliveries_total", result="delivered") == 1)


async def test_a_reload_cannot_leave_the_file_behind(proxy, raw_origin, tmp_path):
    upstream = await raw_origin(503)
    running = await proxy(upstream, queue_route(), QUEUE_FILE)
    with pytest.raises(StoreError, match="cannot change while"):
        await running.apply(policy_text(upstream, queue_route(), QUEUE_FILE.replace("queue.db", "other.db")))
    assert (await running.call("POST")).status == 202
    assert not (tmp_path / "other.db").exists()


async def test_redelivery_waits_for_the_routes_breaker(proxy, raw_origin):
    upstream = await raw_origin(503)
    route = queue_route().replace("breaker: off", "breaker: {consecutive_failures: 1, open_for: 1h}")
    running = await proxy(upstream, route, QUEUE_FILE)
    answers = [await running.call("POST") for _ in range(2)]
    assert [each.header("X-Sidefuse-Reason") for each in answers] == ["503", "circuit_open"]
    await asyncio.sleep(0.2)
    assert (len(upstream.requests), [write.attempts for write in await stored(running)]) == (1, [0, 0])
    assert metric(running, "sidefuse_queue_oldest_seconds") >= 0.19


@pytest.mark.parametrize("restart", [False, True])
async def test_writes_keep_their_order_when_their_route_gets_another_upstream(proxy, raw_origin, restart):
    old, new = await raw_origin(503), await raw_origin(200)
    running = await proxy(old, queue_route(HELD), QUEUE_FILE)
    await running.call("PUT", body=b"old")
    await failed_once(running)
    if restart:
        await running.sidecar.abort()
        running = await proxy(new, queue_route(HELD), QUEUE_FILE)
    else:
        await running.apply(policy_text(new, queue_route(HELD), QUEUE_FILE))
    assert (await running.call("PUT", body=b"new")).header("X-Sidefuse-Reason") == "behind"
    await outbox_of(running).retry(Selection(state="waiting"))
    await until(lambda: depth(running) == 0)
    assert [each.body for each in new.requests] == [b"old", b"new"]


async def test_a_write_that_hangs_at_the_old_upstream_is_overtaken_at_the_new_one(proxy, raw_origin):
    old, new = await raw_origin(hang), await raw_origin(200)
    running = await proxy(old, queue_route(), QUEUE_FILE)
    first = asyncio.create_task(running.call("PUT", body=b"old"))
    await until(lambda: old.requests)
    await running.apply(policy_text(new, queue_route(), QUEUE_FILE))
    await running.call("PUT", body=b"new")
    await old.stop()
    assert (await first).json()["state"] == "superseded"


@pytest.mark.parametrize(("base", "target", "state"), [("/b", "/1", "waiting"), ("", "/a/1", "superseded")])
async def test_order_goes_by_the_path_that_the_upstream_sees(proxy, raw_origin, base, target, state):
    upstream = await raw_origin(503, 503, 200)
    other = f"  - {{name: other, match: {{methods: DELETE}}, upstream: '{upstream.url}{base}'}}\n"
    main = policy_text(upstream.url + "/a", queue_route(HELD))
    running = await proxy(policy=f"{QUEUE_FILE}\n{main}{other}")
    await running.call("PUT", "/1")
    await failed_once(running)
    assert (await running.call("DELETE", target)).status == 200
    assert await states(running) == [("PUT", state)]
