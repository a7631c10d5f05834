"""Crowds, kinds of caller, and upstreams that fail from load. Policies here have written thresholds."""

import math
from pathlib import Path

import pytest

from proxy.simulator.scenario_file import load_scenario
from support.simulating import figures, invoke, refusal, scenario

PLAIN = "retry: off\nbreaker: off"
TRIPS = "retry: off\nbreaker: {consecutive_failures: 5, open_for: 1h}"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bad_tenant():
    fault = "{at: 5s, for: 10s, callers: bad, fail: 100%}"
    return scenario(fault, more="others: [{name: bad, rate: 200/s, tenant: acme}]")


def calls(more, seed=1):
    scenario(more=more)
    return list(load_scenario(Path("scenario.yaml")).calls(seed))


@pytest.mark.parametrize(("more", "options"), [("sidecars: 4", []), ("sidecars: 9", ["--sidecars=4"])])
def test_each_sidecar_has_its_own_rate_and_must_learn_of_an_outage_itself(more, options):
    policy, _ = figures(scenario("{at: 0s, for: 20s, fail: 100%}", more=more), *options, route=TRIPS)
    assert policy["calls"] == pytest.approx(4 * 50 * 20, rel=0.1)
    assert (policy["sidecars"], policy["trips"]) == (4, 4)
    assert 4 * 5 <= policy["upstream_requests"] < 4 * 7


def test_a_built_in_fault_is_sized_for_the_whole_crowd():
    policy, none = figures("--fault=overload", "--rate=2/s", "--sidecars=10", route=PLAIN)
    alone, _ = figures("--fault=overload", "--rate=20/s", route=PLAIN)
    assert policy["late"] == none["late"] == alone["late"] > 100


def test_callers_whom_a_fault_names_are_scored_apart():
    policy, none = figures(bad_tenant(), route=TRIPS)
    main, bad = none["callers"].values()
    assert (main["scored_apart"], bad["scored_apart"]) == (False, True)
    assert (main["succeeded"], none["bad_during"]) == (main["calls"], 0)
    assert bad["succeeded"] == pytest.approx(bad["calls"] / 2, rel=0.1)
    assert none["faulty_load"] == pytest.approx(1, rel=0.1)
    assert policy["bad_during"] > 0.9 * policy["calls_during"] > 400


def test_the_report_and_the_picture_keep_those_callers_apart():
    pytest.importorskip("matplotlib")
    lines = invoke(bad_tenant(), "--plot=run.svg", route=PLAIN).stdout.splitlines()
    assert any(line.startswith("succeeded, of main") and line.endswith("100.0%") for line in lines)
    assert "  failed        │" + " " * 60 + "│" in lines
    assert "  failed, apart │" + " " * 15 + "█" * 30 + " " * 15 + "│" in lines
    assert "failed, apart" in Path("run.svg").read_text()


def test_callers_send_their_paths_and_headers_and_leave_the_calls_of_others_alone():
    made = calls("others: [{name: t, rate: 9/s, path: /a/b/, paths: 2, tenants: 2, deadline: 5ms}]")
    assert [call for call in made if call.callers.name == "main"] == calls("")
    assert [call.at for call in made] == sorted(call.at for call in made)
    theirs = [call for call in made if call.callers.name == "t"]
    assert {call.target for call in theirs} == {b"/a/b/0", b"/a/b/1"}
    assert {tuple(call.headers()) for call in theirs} == {
        ((b"X-Tenant", tenant), (b"X-Request-Timeout-Ms", b"5")) for tenant in (b"t-1", b"t-2")
    }


def test_periods_change_the_rate():
    made = calls("periods: [{at: 15s, for: 1h, rate: 0/s}, {at: 5s, for: 5s, rate: 500/s}]")
    counts = [sum(start <= call.at < start + 5 for call in made) for start in (0, 5, 10, 15)]
    assert counts == pytest.approx([250, 2500, 250, 0], rel=0.2)


@pytest.mark.parametrize(
    ("more", "p99"), [("spread: 1", 0.01 * math.exp(2.33)), ("spread: 0\nhump: {share: 5%, latency: 2s}", 2)]
)
def test_a_healthy_tail_is_not_counted_as_late(more, p99):
    for each in figures(scenario(more=more), route=PLAIN):
        assert each["latency_p50"] == pytest.approx(0.01, rel=0.15)
        assert each["latency_p99"] == pytest.approx(p99, rel=0.25)
        assert each["late"] == 0


def test_long_polls_meet_the_routes_timeout():
    polls = scenario(more="others: [{name: polls, rate: 1/s, latency: 25s, spread: 0}]")
    policy, none = figures(polls, route=f"{PLAIN}\ntimeout: 15s")
    assert policy["failed_by_reason"] == {"timeout": policy["callers"]["polls"]["calls"]}
    assert (none["failed"], none["late"]) == (0, 0)


@pytest.mark.parametrize(("every", "is_cut"), [("4s", False), ("6s", True)])
def test_a_stream_may_be_as_quiet_as_the_idle_timeout(every, is_cut):
    streams = scenario(more=f"stream: {{for: 30s, every: {every}}}")
    policy, none = figures(streams, route=f"{PLAIN}\ntimeout: {{total: 1s, idle: 5s}}")
    assert (policy["failed"], none["failed"]) == (policy["calls"] * is_cut, 0)


@pytest.mark.parametrize(
    ("fault", "more", "reason"),
    [
        ("cut: 100%", "", "reset"),
        ("wrong: 100%", "", "bad_body"),
        ("hang: true", "patience: 800ms", "cancelled"),
        ("fail: 100%, status: 500, fail_after: 3s", "", "500"),
        ("down: true", "stream: {for: 1m}", "reset"),
    ],
)
def test_a_call_fails_alike_with_and_without_a_proxy(fault, more, reason):
    policy, none = figures(scenario(f"{{at: 10s, for: 10s, {fault}}}", more=more), route=PLAIN)
    assert policy["failed_by_reason"] == none["failed_by_reason"]
    assert policy["latency_p99"] == none["latency_p99"]
    assert policy["failed_by_reason"][reason] > 400


def test_only_a_route_that_expects_a_body_retries_a_wrong_one():
    wrong = scenario("{at: 0s, for: 20s, wrong: 30%}")
    route = "retry: {attempts: 3, budget: off, on: [bad_body]}\nbreaker: off"
    policy, none = figures(wrong, route=f"{route}\nexpect: {{json: {{status: fine}}}}")
    assert policy["failed"] < none["failed"] / 5
    assert figures(wrong, route=PLAIN)[0]["failed"] == none["failed"]


def test_a_deadline_reaches_the_proxy():
    policy, none = figures(scenario(more="others: [{name: hasty, rate: 5/s, deadline: 1ms}]"), route=PLAIN)
    assert policy["callers"]["hasty"]["scored_apart"]
    assert (policy["callers"]["hasty"]["succeeded"], policy["bad_during"], none["failed"]) == (0, 0, 0)


def test_a_stalled_endpoint_works_off_its_queue():
    _, none = figures(scenario("{at: 2s, for: 3s, stall: true}", more="capacity: 100/s"))
    assert none["failed"] == 0
    # 150 requests wait, and their queue shrinks by 50 a second until a wait is no longer late.
    assert none["time_to_recover"] == pytest.approx(2, abs=0.7)


def test_retries_can_keep_an_upstream_down_after_the_cause_is_gone():
    dip = scenario("{at: 2s, for: 3s, capacity: 20/s}", more="capacity: 65/s\nbacklog: 200ms")
    policy, none = figures(dip, route="retry: {attempts: 3, budget: off}\nbreaker: off")
    assert policy["bad_after"] > 0.9 * policy["calls_after"]
    assert none["bad_after"] < 0.1 * none["calls_after"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("spread: 20%", "4:9: spread: expected a number from 0 to 3"),
        ("path: reports", "path: expected a path such as /reports"),
        ("path: /a/../b", "path: expected a path such as /reports"),
        ("patience: 2d", "patience: must be at most 1d"),
        ("sidecars: 0", "sidecars: must be at least 1"),
        ("backlog: 1s", "backlog: belongs with `capacity`"),
        ("others: [{name: main, rate: 1/s}]", "others[0].name: is taken"),
        ("others: [{name: a, rate: 0/s}]", "others[0].rate: must be more than 0, here or in one of"),
        ("periods: [{at: 1m, for: 1s, rate: 1/s}]", "periods[0].at: is after the scenario's end"),
        ("periods: [{at: 2s, for: 1s, rate: 1/s}, {at: 0s, for: 3s, rate: 0/s}]", "periods[0]: overlaps"),
        ("stream: {for: 1d, every: 1ms}", "over the limit of 20,000,000 calls and events"),
        ("sidecars: 1000\nendpoints: 1000", "over the limit of 100,000 routes and endpoints"),
    ],
)
def test_bad_traffic_is_named(more, message):
    assert message in refusal(scenario(more=more))
