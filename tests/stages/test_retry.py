"""Retries, deadlines and the rule on writes, around real calls."""

import asyncio
import random
from email.utils import formatdate

import pytest

from support.origins import hang, hang_up
from support.virtual import Service, in_turn, on_virtual_time
from support.wire import chunk, request, response, until

QUICK = "timeout: {attempt: 150ms}\nretry: {backoff: 0}\n"
KEY = {"Idempotency-Key": "k"}


@pytest.mark.parametrize(
    ("idempotent", "method", "headers", "resent_after"),
    [
        ("methods", "GET", None, "503 close silence"),
        ("methods", "PUT", None, "503 close"),
        ("methods", "DELETE", None, "503 close"),
        ("methods", "POST", None, ""),
        ("methods", "PATCH", KEY, ""),
        ("key", "POST", None, ""),
        ("key", "POST", KEY, "503 close silence"),
        ("always", "POST", None, "503 close silence"),
        ("never", "GET", KEY, ""),
    ],
)
@pytest.mark.parametrize("fault", ["503", "close", "silence"])
async def test_the_rule_on_writes(raw_origin, proxy, idempotent, method, headers, resent_after, fault):
    upstream = await raw_origin(200, {"503": 503, "close": hang_up, "silence": hang}[fault], 200)
    sidecar = await proxy(upstream, QUICK + f"idempotent: {idempotent}")
    await sidecar.call()  # So that the call goes out on a pooled connection.
    answer = await sidecar.call(method, "/", headers, b"body")
    resent = fault in resent_after
    assert (len(upstream.requests) - 1, answer.status == 200) == (1 + resent, resent)
    if not resent and fault != "503":
        assert answer.json()["maybe_applied"] is (method != "GET")


async def test_the_rule_applies_to_the_rewritten_method(raw_origin, proxy):
    upstream = await raw_origin(503, 200)
    assert (await (await proxy(upstream, "rewrite: {method: POST}")).call("GET")).status == 503


async def test_attempts_are_counted_and_the_last_response_is_returned(raw_origin, proxy):
    upstream = await raw_origin(502, 504, response(503, b"last"), 503, 200, 500)
    sidecar = await proxy(upstream)
    answers = [await sidecar.call() for _ in range(3)]
    assert [(each.status, each.header("X-Sidefuse-Attempts")) for each in answers] == [
        (503, "3"),
        (200, "2"),
        (500, None),
    ]
    assert answers[0].body == b"last"
    assert sidecar.state().traffic.retries == {"502": 1, "504": 1, "503": 1}


@pytest.mark.parametrize("size", [99_999, 100_000, 100_001, 400_000])
@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("read", ["whole", "half"])
async def test_a_put_is_replayed_exactly_or_not_at_all(raw_origin, proxy, size, chunked, read):
    async def half(wire, seen):
        await wire.piece()
        wire.reset()

    upstream = await raw_origin(503 if read == "whole" else half, 200)
    sidecar = await proxy(upstream, top="limits: {replay_body: 100000B}")
    body = random.Random(size).randbytes(size)
    framing = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": size}
    data = chunk(body) + b"0\r\n\r\n" if chunked else body
    wire = await sidecar.connect()
    wire.send(request("PUT", "/", framing) + data[:50_000])
    await until(lambda: upstream.requests)
    wire.send(data[50_000:])
    answer = await wire.response()
    if answer.status == 200:
        assert upstream.requests[1].body == body
    else:
        assert not any(seen.body for seen in upstream.requests[1:])
    if size <= 100_000 or read == "whole":
        assert (answer.status == 200) is (size <= 100_000)
    await until(lambda: sidecar.sidecar.frontend.allowance.used == 0)


async def test_uploads_are_not_kept_beyond_the_shared_buffers(raw_origin, proxy):
    sidecar = await proxy(await raw_origin(503, 200), top="limits: {buffers: 300KiB, replay_body: 300KiB}")
    assert sidecar.sidecar.frontend.allowance.take(100_000)
    assert (await sidecar.call("PUT", body=b"x" * 300_000)).status == 503


async def test_a_small_body_that_is_cut_is_retried(raw_origin, proxy):
    async def cut(wire, seen):
        wire.send(response(200, b"x" * 1000)[:-1])
        await asyncio.sleep(0.02)
        wire.close()

    sidecar = await proxy(await raw_origin(cut, response(200, b"whole"), cut))
    assert (await sidecar.call()).body == b"whole"
    assert (await sidecar.call("POST")).header("Proxy-Status") == "sidefuse; error=http_response_incomplete"


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_best_effort_ends_at_the_deadline_and_lists_its_attempts(raw_origin, proxy, method):
    upstream = await raw_origin(hang_up, hang, 503)
    route = """
        idempotent: always
        timeout: {total: 700ms, attempt: 200ms}
        retry: {attempts: until_deadline, backoff: 50ms}
    """
    sidecar = await proxy(upstream, route)
    began = sidecar.sidecar.clock()
    answer = await sidecar.call(method)
    assert 0.69 <= sidecar.sidecar.clock() - began < 5
    problem = answer.json()
    assert (answer.status, problem["reason"], problem["maybe_applied"]) == (504, "timeout", method == "POST")
    assert [attempt["reason"] for attempt in problem["attempts"]][:4] == ["reset", "timeout", "503", "503"]
    assert problem["attempts"][1]["ms"] >= 199
    left = [int(seen.header("X-Request-Timeout-Ms")) for seen in upstream.requests]
    assert max(left) <= 200
    assert left[-1] < left[0]


async def test_a_write_that_was_never_sent_is_known_not_to_be_applied(raw_origin, proxy):
    upstream = await raw_origin()
    await upstream.stop()
    sidecar = await proxy(upstream, "timeout: 200ms\nretry: {attempts: until_deadline, connect_wait: off}")
    problem = (await sidecar.call("POST", body=b"order")).json()
    assert (problem["status"], problem["maybe_applied"]) == (504, False)
    assert {attempt["reason"] for attempt in problem["attempts"]} <= {"connect", "timeout"}


async def test_a_restart_is_invisible_and_spends_no_attempts(raw_origin, proxy):
    upstream = await raw_origin()
    sidecar = await proxy(upstream, "retry: {attempts: 1, connect_wait: 10s}")
    await sidecar.call()
    await upstream.stop()
    calls = asyncio.gather(*[sidecar.call("POST", body=b"%d" % number * 40_000) for number in range(30)])
    await asyncio.sleep(0.2)
    await upstream.start()
    assert {(each.status, each.header("X-Sidefuse-Attempts")) for each in await calls} == {(200, None)}
    assert len({seen.body for seen in upstream.requests[1:]}) == len(upstream.requests) - 1 == 30
    assert sidecar.state().traffic.retries == {}


async def test_the_wait_for_a_connection_ends(raw_origin, proxy):
    upstream = await raw_origin()
    await upstream.stop()
    answer = await (await proxy(upstream, "retry: {connect_wait: 50ms}")).call()
    assert (answer.status, answer.header("Proxy-Status")) == (502, "sidefuse; error=connection_refused")
    assert str(upstream.port).encode() not in answer.body


async def test_retry_after_is_honoured(raw_origin, proxy):
    sidecar = await proxy(await raw_origin(response(503, headers={"Retry-After": "1"}), 200))
    began = sidecar.sidecar.clock()
    assert (await sidecar.call()).status == 200
    assert sidecar.sidecar.clock() - began >= 0.99


@pytest.mark.parametrize("attempts", [3, "until_deadline"])
@pytest.mark.parametrize(
    "when", ["60", "9" * 400, formatdate(4e9, usegmt=True)], ids=["seconds", "huge", "date"]
)
async def test_a_retry_after_past_the_deadline_returns_at_once(raw_origin, proxy, when, attempts):
    upstream = await raw_origin(response(503, headers={"Retry-After": when}), 200)
    sidecar = await proxy(upstream, f"retry: {{attempts: {attempts}}}")
    assert (await asyncio.wait_for(sidecar.call(), 5)).header("Retry-After") == when


@pytest.mark.parametrize(
    ("budget", "successes", "retries"),
    [
        ("{share: 20%, min_per_second: 0}", 0, 0),
        ("{share: 20%, min_per_second: 0}", 20, 4),
        ("{share: 0%, min_per_second: 3}", 20, 30),
        ("{}", 0, 5),
        ("off", 0, 100),
    ],
)
@on_virtual_time
async def test_retries_are_earned_and_a_written_budget_is_a_ceiling(budget, successes, retries):
    route = f"breaker: off\nretry: {{backoff: 0, budget: {budget}}}"
    service = await Service.start(in_turn(*[(0.001, 200)] * successes, (0.001, 503)), route)
    for _ in range(successes + 50):
        await service.call()
    assert len(service.seen) == successes + 50 + retries


async def test_retries_stop_when_the_circuit_opens(raw_origin, proxy):
    upstream = await raw_origin(response(503, b"mine"), 500)
    sidecar = await proxy(upstream, "retry: {backoff: 300ms}\nbreaker: {consecutive_failures: 1}")
    waiting = asyncio.create_task(sidecar.call())
    await until(lambda: upstream.requests)
    await sidecar.call()
    assert ((await waiting).body, len(upstream.requests)) == (b"mine", 2)


async def test_sidecars_in_a_row_do_not_multiply_load(raw_origin, proxy):
    upstream = await raw_origin(503)
    answer = await (await proxy(await proxy(upstream))).call()
    assert (len(upstream.requests), answer.header("X-Sidefuse-Attempts")) == (3, "3")
    assert upstream.requests[0].header("Via") == "1.1 sidefuse, 1.1 sidefuse"


@pytest.mark.parametrize(("asked", "attempts"), [("1", 1), ("2", 2), ("9", 3)])
async def test_a_caller_can_only_lower_the_attempts(raw_origin, proxy, asked, attempts):
    upstream = await raw_origin(503)
    await (await proxy(upstream)).call(headers={"X-Sidefuse-Max-Attempts": asked})
    assert len(upstream.requests) == attempts


@pytest.mark.parametrize(("asked", "allowed"), [("100", 100), ("100.5", 101), ("999999", 300)])
async def test_a_caller_can_only_shorten_the_time(raw_origin, proxy, asked, allowed):
    upstream = await raw_origin(hang)
    answer = await (await proxy(upstream, "timeout: 300ms")).call(headers={"X-Request-Timeout-Ms": asked})
    assert (answer.status, answer.header("Proxy-Status")) == (504, "sidefuse; error=http_response_timeout")
    assert [0 < int(seen.header("X-Request-Timeout-Ms")) <= allowed for seen in upstream.requests] == [True]


async def test_discarded_streams_leave_nothing_behind(raw_origin, proxy):
    upstream = await raw_origin(b"HTTP/1.1 503 X\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(b"slow"))
    route = "breaker: off\nretry: {attempts: 5, backoff: 0, budget: off}\nfallback: [{static: {text: spare}}]"
    wire = await (await proxy(upstream, route)).connect()
    await wire.call()
    await until(lambda: not upstream.open)
    tasks = len(asyncio.all_tasks())
    for _ in range(50):
        assert (await wire.call()).body == b"spare"
    await until(lambda: not upstream.open and len(asyncio.all_tasks()) == tasks)


STRATEGIES = """
def on_conflict(request, reasons, default):
    assert (request.target, request.headers["x-tenant"]) == ("/a?b", "acme")
    return 0 if reasons == ("409",) else None

def broken(request, reasons, default):
    raise KeyError(request.headers["x-tenant"])

def muddled(request, reasons, default):
    return "soon"

def patient(request, reasons, default):
    return 3600
"""


@pytest.mark.parametrize(
    ("function", "method", "steps", "status"),
    [
        ("on_conflict", "GET", [409, 200], 200),
        ("on_conflict", "GET", [503, 200], 503),
        ("on_conflict", "POST", [409, 200], 409),
        ("broken", "GET", [503, 404, 200], 404),
        ("muddled", "GET", [503, 200], 200),
        ("patient", "GET", [503, 200], 503),
    ],
)
async def test_a_strategy_decides_within_the_rules(
    raw_origin, proxy, tmp_path, caplog, function, method, steps, status
):
    (tmp_path / "strategies.py").write_text(STRATEGIES)
    sidecar = await proxy(await raw_origin(*steps), f"retry: {{strategy: 'strategies:{function}'}}")
    assert (await sidecar.call(method, "/a?b", {"X-Tenant": "acme"})).status == status
    assert len(caplog.records) == (function in ("broken", "muddled"))
    assert "acme" not in str([vars(record) for record in caplog.records])
