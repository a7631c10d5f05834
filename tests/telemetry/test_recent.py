"""Rolling figures from samples, against a plain list of every call."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.stages.state import Traffic
from proxy.telemetry.recent import HISTORY, WINDOW, Track

KINDS = {
    "": "successes",
    "503": "failures",
    "connect": "failures",
    "timeout": "timeouts",
    "circuit_open": "short_circuited",
    "overloaded": "overloaded",
    "rate_limited": "rate_limited",
    "bad_request": "bad_requests",
    "left": "abandoned",
}


def count(traffic, reason, seconds=0.01):
    if reason == "left":
        traffic.from_proxy[499] = traffic.from_proxy.get(499, 0) + 1
        return
    traffic.latency.add(seconds)
    if reason:
        traffic.failures[reason] = traffic.failures.get(reason, 0) + 1


@given(st.lists(st.tuples(st.sampled_from([1, 1, 2, 9, 10, 59, 60]), st.lists(st.sampled_from(list(KINDS))))))
def test_counts_and_sparklines_cover_exactly_their_seconds(steps):
    traffic, calls, tick = Traffic(), [], 0
    track = Track(traffic)
    for pause, reasons in steps:
        tick += pause
        for reason in reasons:
            count(traffic, reason)
            calls.append((tick, KINDS[reason]))
        assert track.is_behind() == bool(reasons)
        if reasons:
            track.sample(tick)
        recent = track.recent(tick, WINDOW)
        line = [sum(at == second for at, _ in calls) for second in range(tick - HISTORY + 1, tick + 1)]
        if not any(line):
            assert recent is None
            continue
        window = [kind for at, kind in calls if at > tick - WINDOW]
        assert recent["calls"] == line
        assert recent["rate"] == len(window) / WINDOW
        assert all(recent["counts"][kind] == window.count(kind) for kind in KINDS.values())


def test_latency_forgets_what_has_left_the_window():
    traffic = Traffic()
    track = Track(traffic)
    for tick, seconds in ((1, 2.0), (1 + WINDOW, 0.01)):
        for _ in range(100):
            count(traffic, "", seconds)
        track.sample(tick)
    latency = track.recent(1 + WINDOW, WINDOW)["latency"]
    assert latency["mean"] == 10
    assert 7.5 <= latency["p50"] <= latency["p99"] <= 10


def test_a_write_that_is_queued_untried_is_no_error():
    traffic = Traffic()
    for reason in ("always", "behind", "connect"):
        count(traffic, reason)
    traffic.fallbacks["queue"] = 3
    track = Track(traffic)
    track.sample(1)
    counts = track.recent(1, 1)["counts"]
    assert (counts["successes"], counts["failures"], counts["fallbacks"], counts["unrescued"]) == (2, 1, 3, 0)


@pytest.mark.parametrize("lasts", [1, 3 * WINDOW])
def test_a_stream_that_fails_long_after_its_head_is_one_failure(lasts):
    traffic = Traffic()
    track = Track(traffic)
    count(traffic, "")
    track.sample(1)
    traffic.failures["grpc_unavailable"] = 1
    assert track.is_behind()
    track.sample(1 + lasts)
    recent = track.recent(1 + lasts, WINDOW)
    assert (recent["counts"]["successes"], recent["counts"]["failures"], recent["error_share"]) == (0, 1, 1)
    assert (recent["calls"][-1], recent["errors"][-1]) == (1, 1)
