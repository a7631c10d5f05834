import socket
from pathlib import Path

import pytest

from proxy.simulator.faults import FAULTS
from support.proxies import policy_text
from support.simulating import figures, invoke, refusal, scenario, write

OUTAGE = "{at: 5s, for: 10s, fail: 100%}"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_policy_that_does_nothing_matches_no_policy_on_one_endpoint_and_every_call_is_counted(fault):
    policy, none = figures(f"--fault={fault}", "--rate=20/s", route="retry: off\nbreaker: off")
    assert policy["calls"] == none["calls"] == policy["succeeded"] + policy["failed"] > 100
    if FAULTS[fault].endpoints == 1:
        for figure in ("succeeded", "late", "failed_by_reason", "upstream_requests"):
            assert policy[figure] == none[figure]


def test_the_seed_decides_the_result():
    first, again, other = (figures("--fault=flaky-30", "--rate=20/s", f"--seed={seed}") for seed in (1, 1, 2))
    assert first == again != other


def test_retries_turn_failures_into_successes_at_the_expected_rate():
    flaky = scenario("{at: 0s, for: 20s, fail: 50%}")
    policy, none = figures(flaky, route="retry: {attempts: 3, budget: off}\nbreaker: off")
    assert none["failed"] / none["calls"] == pytest.approx(0.5, abs=0.05)
    assert policy["failed"] / policy["calls"] == pytest.approx(0.125, abs=0.03)
    assert policy["faulty_load"] == pytest.approx(1.75, rel=0.1)


def test_times_to_trip_and_to_recover_follow_the_breaker():
    policy, none = figures(
        scenario(OUTAGE), route="retry: off\nbreaker: {consecutive_failures: 5, open_for: 6s}"
    )
    assert (policy["trips"], none["trips"]) == (1, 0)
    assert 0 < policy["time_to_trip"] < 0.5
    # It probes 6 s and 12 s after the trip, and the outage lasts 10 s.
    assert policy["time_to_recover"] == pytest.approx(2 + policy["time_to_trip"], abs=0.2)
    assert none["time_to_recover"] == 0
    assert policy["failed_by_reason"]["503"] in (6, 7)
    open_slices = sum(each["circuit_open"] for each in policy["timeline"])
    assert open_slices * policy["slice_seconds"] == pytest.approx(12, abs=0.7)


def test_a_circuit_that_is_still_open_at_the_end_has_not_recovered():
    policy, _ = figures(scenario(OUTAGE), route="breaker: {consecutive_failures: 5, open_for: 1h}")
    assert policy["time_to_recover"] is None
    assert policy["timeline"][-1]["circuit_open"]


def test_a_post_is_not_sent_twice():
    policy, _ = figures(scenario("{at: 0s, for: 20s, fail: 30%}", more="method: POST"))
    assert policy["upstream_requests"] == policy["calls"]


def test_calls_running_on_an_endpoint_that_dies_are_reset():
    policy, none = figures("--fault=restart", "--latency=1s", "--rate=20/s")
    assert policy["failed_by_reason"] == {"reset": none["failed_by_reason"]["reset"]}
    assert none["failed_by_reason"]["connect"] > 5


def test_a_hang_ends_though_the_route_has_no_timeout():
    policy, _ = figures(
        scenario("{at: 5s, for: 1s, hang: true}"), route="timeout: {total: off}\nbreaker: off"
    )
    assert policy["failed_by_reason"].keys() == {"timeout"}
    assert policy["latency_p99"] == 60


def test_work_over_capacity_queues():
    _, none = figures(scenario("{at: 0s, for: 20s, capacity: 25/s}"))
    assert none["latency_p99"] == pytest.approx(20, rel=0.15)


@pytest.mark.parametrize("step", ["static: {text: later}", "route: spare", "cache: {}"])
def test_fallbacks_answer(step):
    spare = "  - {name: spare, match: off, upstream: 'http://spare.invalid', expect: {json: {ok: 1}}}"
    write("two.yaml", policy_text("http://shop.invalid", f"fallback: [{{{step}}}]") + spare)
    plain, fallback = figures(scenario(OUTAGE, more="paths: 5"), "--against=two.yaml")
    assert (fallback["failed"], plain["fell_back"]) == (0, 0)
    assert fallback["fell_back"] == plain["failed"] > 400


def test_it_touches_no_network_or_store(monkeypatch):
    for name in ("connect", "connect_ex"):
        monkeypatch.setattr(socket.socket, name, lambda *_: pytest.fail("connected"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("resolved"))
    policy, _ = figures(
        scenario(OUTAGE, more="method: POST"),
        route="idempotent: always\nfallback: [cache, queue]",
        top="stores: {cache: {url: 'redis://cache.invalid'}, queue: {path: queue.db}}",
    )
    assert policy["fell_back"] > 400
    assert policy["failed"] == 0
    assert {path.name for path in Path().iterdir()} == {"policy.yaml", "scenario.yaml"}


def test_health_checks_take_a_hung_endpoint_out_before_calls_find_it():
    def timeouts(health):
        upstreams = f"upstreams: {{shop: {{eureka: {{url: 'http://eureka.invalid', app: SHOP}}, {health}}}}}"
        write("checked.yaml", policy_text("shop", "timeout: 1s\nretry: off", upstreams))
        hang = scenario("{at: 0s, for: 20s, endpoints: 1, hang: true}", more="endpoints: 2")
        checked = figures(hang, "--against=checked.yaml")[1]
        assert checked["upstream_requests"] == checked["calls"]
        return checked["failed"]

    assert (
        timeouts("eject: off, health: {path: /health, every: 1s, timeout: 1ms}") == 0 < timeouts("eject: off")
    )


@pytest.mark.parametrize("methods", ["POST", "[DELETE, POST]"])
def test_a_route_for_writes_is_sent_writes(methods):
    route = f"match: {{path: /orders, methods: {methods}}}"
    for options in (["--fault=flaky-30", "--rate=20/s"], [scenario("{at: 0s, for: 20s, fail: 30%}")]):
        policy, _ = figures(*options, route=route)
        assert policy["upstream_requests"] == policy["calls"]
    said = refusal(scenario(OUTAGE, more="method: GET"), route=route)
    assert said.startswith("scenario.yaml:4:9: method: the route does not take it")


def test_routes_on_one_upstream_each_get_the_body_that_they_expect():
    others = """\
  - {name: other, match: {path: /other}, upstream: 'http://spare.invalid'}
  - {name: spare, match: off, upstream: 'http://spare.invalid', expect: {json: {ok: 1}}}
"""
    write("two.yaml", policy_text("http://shop.invalid", "fallback: [{route: spare}]") + others)
    plain, fallback = figures(scenario(OUTAGE), "--against=two.yaml")
    assert (fallback["failed"], fallback["fell_back"]) == (0, plain["failed"])


def test_the_overview_counts_fallbacks_from_the_start_of_the_fault():
    route = "match: {methods: POST}\nidempotent: key\nfallback: [{queue: {}, on: always}]"
    top = "stores: {queue: {path: q}}"
    rows = [line.split() for line in invoke("--rate=5/s", route=route, top=top).stdout.splitlines()]
    assert [row[3] for row in rows if "policy.yaml" in row] == ["100.0%"] * len(FAULTS)


def test_the_heading_spells_out_a_high_rate():
    write("brief.yaml", "{rate: 20000/s, latency: 1ms, duration: 10ms}")
    assert invoke("--scenario=brief.yaml").stdout.startswith("Route main, 20,000 calls/s of 1ms")


def test_the_overview_has_a_row_for_each_fault():
    rows = {line.split()[0] for line in invoke("--rate=5/s").stdout.splitlines() if line.strip()}
    assert rows >= FAULTS.keys()


def test_the_timeline_shows_when_calls_failed():
    lines = invoke(scenario(OUTAGE)).stdout.splitlines()
    assert lines[-2] == "  failed        │" + " " * 15 + "█" * 30 + " " * 15 + "│"


@pytest.mark.parametrize(("name", "start"), [("run.png", b"\x89PNG"), ("run.svg", b"<?xml")])
def test_a_picture_is_drawn(name, start):
    pytest.importorskip("matplotlib")
    assert invoke(scenario(OUTAGE), f"--plot={name}").exit_code == 0
    assert Path(name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--fault=outgae", "--fault: unknown fault; did you mean `outage`?"),
        ("--route=mian", "policy.yaml: has no route `mian`; did you mean `main`?"),
        ("--latency=20", "--latency: a bare number is ambiguous"),
        ("--rate=0/s", "--rate: must be more than 0"),
        ("--rate=99999999/s", "over the limit of 20,000,000 calls"),
        ("--latency=9d --rate=1/h", "over the limit of 90 days"),
        ("--fault=hang --replay=log", "give only one of"),
        ("--plot=run.png", "--plot: draws one run"),
        ("--fault=hang --plot=run.doc", "--plot: name a file that ends in"),
        ("--against=missing.yaml", "missing.yaml: cannot read the file"),
    ],
)
def test_a_bad_option_is_named(options, message):
    assert message in refusal(*options.split())


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        (["{at: 1s, for: 1s, hnag: true}"], "5:28: faults[0].hnag: unknown key; did you mean `hang`?"),
        (["{at: 1, for: 1s, hang: true}"], "faults[0].at: a bare number is ambiguous"),
        (["{at: 1s, for: 1s}"], "nothing goes wrong here"),
        (["{at: 1s, for: 1s, hang: true, fail: 5%}"], "keep one effect"),
        (["{at: 1s, for: 1s, slow: 5%}"], "faults[0].slow: belongs with `delay`"),
        (["{at: 1s, for: 1s, fail: 5%, status: 200}"], "faults[0].status: must be at least 400"),
        (["{at: 1s, for: 1s, fail_after: 1s}"], "faults[0].fail_after: belongs with `fail`"),
        (["{at: 1s, for: 1s, fail: 60%, cut: 60%}"], "add up to over 100%"),
        (["{at: 1s, for: 1s, stall: true, delay: 1s}"], "keep one effect"),
        (["{at: 1s, for: 1s, down: true, callers: main}"], "faults[0].callers: `down`, `stall` and"),
        (["{at: 1s, for: 1s, hang: true, callers: mian}"], "no callers have this name; did you mean `main`?"),
        (["{at: 1m, for: 1s, down: true}"], "is after the scenario's end"),
        (["{at: 1s, for: 1s, down: true, endpoints: 2}"], "names an endpoint beyond"),
        ([OUTAGE, "{at: 6s, for: 1s, down: true}"], "faults[1]: overlaps an earlier fault"),
    ],
)
def test_a_bad_scenario_is_located(faults, message):
    said = refusal(scenario(*faults))
    assert said.startswith("scenario.yaml:5:")
    assert message in said
