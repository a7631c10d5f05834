import asyncio
import json
from pathlib import Path
from random import Random

import pytest

from support.sidecars import launch, running  # noqa: F401
from support.simulating import figures, refusal

PLAIN = "retry: off\nbreaker: off"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def line(second, *attempts, route="main", reason=None):
    """Each attempt is a reason and an endpoint."""
    listed = [{"reason": why, "start_ms": 0.2, "ms": 10, "endpoint": where} for why, where in attempts]
    call = {"message": "call", "route": route, "method": "GET", "start": 1.8e9 + second, "attempts": listed}
    return json.dumps(call | {"reason": reason or attempts[0][0]})


def replay(lines, ending="\n"):
    Path("access.log").write_text(ending.join(lines), newline="")
    return "--replay=access.log"


async def test_a_real_log_played_through_its_own_policy_gives_what_was_logged(running, raw_origin):  # noqa: F811
    upstream = await raw_origin(200, 200, 503, 404, 503, 500, 200)
    sidecar = await running(upstream, PLAIN, "log: {access: all, format: json}")
    for _ in range(10):
        await sidecar.call()
    await sidecar.line("call", 10)
    option = replay(map(json.dumps, sidecar.log))
    policy, none = await asyncio.to_thread(figures, option, route=PLAIN)
    assert policy["failed_by_reason"] == none["failed_by_reason"] == {"503": 2, "500": 1}
    assert policy["succeeded"] == 7


def test_requests_that_were_not_logged_fare_like_their_neighbours():
    random = Random(1)
    option = replay(line(n / 100, ("503" if random.random() < 0.3 else "200", "a")) for n in range(2000))
    policy, none = figures(option, route="retry: {attempts: 2, budget: off}\nbreaker: off")
    assert none["failed"] / 2000 == pytest.approx(0.3, abs=0.03)
    assert policy["failed"] / 2000 == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("reason", ["connect", "timeout", "reset"])
def test_each_endpoint_keeps_its_own_fault(reason):
    option = replay(line(n / 10, (reason, "a") if n % 2 == 0 else ("200", "b")) for n in range(200))
    policy, none = figures(option, route="timeout: {attempt: 100ms}")
    assert (policy["failed"], none["failed_by_reason"]) == (0, {reason: 100})


def test_the_endpoints_of_a_fallback_route_are_not_the_routes_own():
    own = [line(n, ("503" if n else "200", "a")) for n in range(20)]
    detours = [line(20, ("503", "a"), ("200", "spare")), line(21, ("200", "spare"), reason="circuit_open")]
    detours.append(line(22, ("cancelled", "spare"), reason="cancelled"))
    policy, none = figures(replay(own + detours), route=PLAIN)
    assert (policy["calls"], policy["succeeded"], none["succeeded"]) == (23, 1, 1)


def test_a_log_as_people_save_it_gives_the_same_result():
    clean = [line(n, ("503" if n % 3 else "200", "a")) for n in range(30)]
    expected = figures(replay(clean))
    other = ['{"message": "ready"}', "Traceback {", "", line(5, ("500", "z"), route="other")]
    messy = [f"sidecar-1  | {each}" for each in reversed(clean)]
    assert figures(replay(["\ufeff" + messy[0], *other, *messy[1:], clean[0][:40]], "\r\n")) == expected


def test_a_log_that_cannot_be_played_says_why():
    assert "access: all" in refusal(replay([line(0, ("503", "a"))]))
    assert "no call that succeeded on route `main`" in refusal(replay(["plain text"]))
    assert refusal(replay(["", line(0, ("fine", "a"))])).startswith("access.log:2: attempts[0].reason:")
    assert "cannot read the file" in refusal("--replay=missing.log")


def test_a_grpc_status_is_a_failure_only_if_it_speaks_of_the_upstream():
    reasons = ["200", "grpc_unavailable", "grpc_not_found"]
    policy, _ = figures(replay(line(n, (reason, "a")) for n, reason in enumerate(reasons)), route=PLAIN)
    assert (policy["succeeded"], policy["failed"]) == (2, 1)
