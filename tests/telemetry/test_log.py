import asyncio
import json
import os
import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.messages import Call, Caller, Headers, Request, Response
from proxy.telemetry.access_log import access_line
from proxy.telemetry.log_format import as_text
from proxy.telemetry.log_sink import LogSink
from proxy.telemetry.throttle import Throttle
from support.wire import Wire, until


async def test_a_calls_line_has_its_attempts_and_no_secret(running, raw_origin):
    origin = await raw_origin(503, 200)
    sidecar = await running(origin, top="log: {access: all, level: debug}")
    secrets = {"Authorization": "Bearer hunter2", "Cookie": "session=hunter2"}
    await sidecar.call("GET", "/cart;jsessionid=hunter2?key=hunter2", secrets)
    line = await sidecar.line("call")
    assert [line[name] for name in ("route", "method", "path", "status")] == ["main", "GET", "/cart", 200]
    assert line["id"] == origin.requests[0].header("x-request-id")
    assert datetime.fromisoformat(line["time"]).timestamp() - line["ms"] / 1000 == pytest.approx(
        line["start"], abs=1e-4
    )
    first, second = line["attempts"]
    assert (first["reason"], second["reason"], second["endpoint"]) == ("503", "200", origin.url)
    assert first["start_ms"] + first["ms"] <= second["start_ms"] + 0.01 <= line["ms"]
    assert "hunter2" not in json.dumps(sidecar.log)


async def test_an_outage_takes_a_few_lines_and_says_how_many_were_left_out(running, raw_origin):
    origin = await raw_origin(500)
    sidecar = await running(origin, "breaker: {consecutive_failures: 10, open_for: 5ms}")
    wire, failures = await Wire.open(sidecar.port), 0
    while (await wire.call()).status != 200:
        failures += 1
        if failures == 500:
            origin.play(200)
    assert (await sidecar.metrics())[
        'sidefuse_breaker_transitions_total{from="half_open",route="main",to="open"}'
    ]
    wire.close()
    sidecar.signal()
    await sidecar.exit_status()
    assert [line["message"] for line in sidecar.lines("circuit")] == ["circuit open", "circuit closed"]
    assert len(sidecar.log) < 40
    assert len(sidecar.lines("call")) + sum(line["lines"] for line in sidecar.lines("left out")) == failures


@pytest.mark.parametrize(("access", "levels"), [("failures", []), ("all", ["info"])])
async def test_a_write_that_is_always_queued_is_no_failure(running, raw_origin, access, levels):
    route = "idempotent: key\nfallback: [queue: {on: always}]"
    top = f"stores: {{queue: {{path: queue.db}}}}\nlog: {{access: {access}}}"
    sidecar = await running(await raw_origin(), route, top)
    assert (await sidecar.call("POST", body=b"order")).status == 202
    assert not [name for name in await sidecar.metrics() if name.startswith("sidefuse_failures_total")]
    sidecar.signal()
    await sidecar.exit_status()
    assert [line["level"] for line in sidecar.lines("call")] == levels


async def test_a_log_that_nobody_reads_stalls_neither_traffic_nor_the_exit(running, raw_origin):
    sidecar = await running(await raw_origin(), top="log: {access: all}")
    sidecar.reader.cancel()
    wire = await Wire.open(sidecar.port)
    for _ in range(1000):  # Several times what the pipe and its reader's buffer hold.
        assert (await wire.call(target="/" + "x" * 500)).status == 200
    wire.close()
    sidecar.signal()
    await until(lambda: sidecar.process.returncode is not None)
    assert sidecar.process.returncode == 0
    sidecar.reader = asyncio.create_task(sidecar.process.stdout.read())


@pytest.mark.parametrize("blocking", [True, False])
def test_a_blocked_sink_holds_a_bounded_amount_and_counts_the_rest(blocking):
    reading, writing = os.pipe()
    os.set_blocking(writing, blocking)
    sink, line = LogSink(writing), "x" * 999 + "\n"
    for _ in range(20_000):
        sink.write(line)
    kept = 20_000 - sink.lost
    assert 0 < kept < 9000
    with os.fdopen(reading) as pipe:
        assert pipe.read(kept * len(line)) == line * kept
    sink.write(line)  # Its reader is gone now.
    sink.close(10)
    os.close(writing)
    assert sink.lost == 20_000 - kept + 1


@given(st.binary(), st.binary(), st.binary())
def test_whatever_a_caller_sends_stays_within_one_line(method, target, request_id):
    call = Call(Caller(), 0.0)
    call.id = request_id
    request, response = Request(method, target, b"", Headers(b"")), Response(200, Headers(b""))
    line = access_line(request, call, response, 0.5, time.time())
    fields = json.loads(line)
    assert fields["id"] == request_id.decode("latin-1")
    assert line[:-1].isprintable()
    assert as_text(0.0, "info", fields["path"], fields, colour=False)[:-1].isprintable()


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("uvwxyz"))))
def test_a_throttle_accounts_for_every_line_within_its_bounds(kinds):
    throttle = Throttle(each=2, total=5)
    passed = [kind for kind in kinds if throttle.passes(kind)]
    left_out = throttle.start_over()
    assert len(passed) + left_out.total() == len(kinds)
    assert len(passed) <= 5
    assert len(left_out) <= 6
    assert all(passed.count(kind) <= 2 for kind in passed)
    assert all(map(throttle.passes, kinds[:2]))
