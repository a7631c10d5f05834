import asyncio
import json

import pytest
from pydantic import TypeAdapter

from proxy.telemetry.monitor import Monitor
from proxy.telemetry.status import Status, encode
from support.proxies import policy_text


def monitor_of(running, clock=None):
    return Monitor(running.sidecar.routes, lambda: False, clock or running.sidecar.clock)


async def test_an_open_breaker_says_why_and_when_it_probes(proxy, raw_origin):
    origin = await raw_origin(200, 500)
    running = await proxy(origin, "breaker: {min_calls: 4, open_for: 10m}\nfallback: [static: {text: x}]")
    monitor = monitor_of(running)
    for _ in range(6):
        await running.call()
    await monitor.sample()

    status = await monitor.status()
    (route,) = status["routes"]
    breaker = route["breaker"]
    assert breaker["summary"].startswith(
        "Opened because 3 of 4 calls failed (75%; the limit is 50%). It probes in"
    )
    assert breaker["probes_at"] - breaker["since"] == pytest.approx(600, abs=1)
    assert [each["target"] for each in breaker["transitions"]] == ["open"]
    counts = {name: count for name, count in route["recent"]["counts"].items() if count}
    assert counts == {"successes": 1, "failures": 3, "short_circuited": 2, "fallbacks": 5}
    assert status["upstreams"][route["upstream"]][0]["attempts"] == 4


@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        ("{}", "when its usual successes stop, and 20 calls fail in a row"),
        ("{consecutive_failures: 3}", "after 3 failures in a row"),
        ("{window: 50 calls}", "when 50% of 20 or more calls in the last 50 fail"),
        (
            "{slow_after: 2s, slow_rate: 80%, consecutive_failures: 3}",
            "when 50% of 20 or more calls in 10s fail, or 80% take over 2s, or after 3 failures in a row",
        ),
    ],
)
async def test_a_closed_breaker_says_what_would_open_it(proxy, raw_origin, settings, rule):
    running = await proxy(await raw_origin(), f"breaker: {settings}")
    assert monitor_of(running).route("main")["breaker"]["summary"] == f"Closed. It opens {rule}."


async def test_a_forced_state_is_over_when_its_time_is_up_even_without_a_call(proxy, raw_origin):
    running, now = await proxy(await raw_origin()), 1000.0
    monitor = monitor_of(running, lambda: now)
    running.breaker.force("forced_open", now, now + 600)
    assert monitor.route("main")["breaker"]["summary"] == "Forced open by an operator, for another 10m."
    now += 600
    assert monitor.route("main")["breaker"]["state"] == "closed"


async def test_figures_outlive_a_reload_but_not_their_route(proxy, raw_origin):
    origin = await raw_origin()
    running = await proxy(origin)
    monitor = monitor_of(running)
    await running.call()
    await monitor.sample()
    await running.apply(policy_text(origin, "breaker: off"))
    assert monitor.route("main")["recent"]["counts"]["successes"] == 1
    await running.apply(policy_text(origin).replace("main", "other"))
    await running.apply(policy_text(origin))
    assert monitor.route("main")["recent"] is None


async def test_many_routes_are_reported_whole_with_turns_for_traffic(proxy, raw_origin):
    origin = await raw_origin()
    routes = [{"name": f"r{n}", "match": {"path": f"/{n}"}, "upstream": origin.url} for n in range(450)]
    monitor = monitor_of(await proxy(policy=f"routes: {json.dumps(routes)}"))
    reporting, turns = asyncio.create_task(monitor.status()), 0
    while not reporting.done():
        await asyncio.sleep(0)
        turns += 1
    assert turns >= 9
    status = reporting.result()
    assert len(status["routes"]) == 450
    assert TypeAdapter(Status).validate_json(await encode(status)) == status
