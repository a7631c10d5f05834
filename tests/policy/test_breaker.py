"""The breaker's state machine, with no sockets and no clock."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.config.loader import parse_policy
from proxy.policy.breaker import REFUSED, Breaker
from proxy.policy.latency import Latency


def breaker_settings(keys):
    return parse_policy(f"routes: [{{name: a, upstream: 'http://a', breaker: {{{keys}}}}}]").routes[0].breaker


class Rig:
    def __init__(self, keys=""):
        self.transitions = []
        self.latency = Latency()
        self.breaker = Breaker(breaker_settings(keys), self.latency, self.transitions.append)
        self.now = 1000.0

    def admit(self):
        return self.breaker.admit(self.now)

    def end(self, ticket, failed, seconds=0.0):
        assert ticket != REFUSED
        if failed:
            self.breaker.fail(ticket, seconds, self.now, {}, seconds)
        else:
            self.latency.record(seconds)
            self.breaker.succeed(ticket, seconds, self.now)
        return self.breaker.state

    def ok(self, seconds=0.0):
        return self.end(self.admit(), False, seconds)

    def fail(self, seconds=0.0):
        return self.end(self.admit(), True, seconds)

    def trip(self):
        while self.fail() == "closed":
            self.now += 0.01
        return self

    def counts(self):
        return self.breaker.rule.window.counts(self.now)

    def refuses_after(self, seconds):
        self.now += seconds
        return self.admit() == REFUSED


class TestAsResilience4jDoes:
    """The sequences of Resilience4j's own state machine tests, on settings that match theirs."""

    @pytest.fixture
    def rig(self):
        return Rig("window: 20s, min_calls: 5, slow_after: 4s, slow_rate: 50%, probes: 4, open_for: 5s")

    @pytest.fixture
    def probing(self, rig):
        rig.trip().now += 5
        return rig

    def test_a_success_that_reaches_the_minimum_trips(self, rig):
        assert [rig.fail(), rig.fail(), rig.fail(), rig.ok(), rig.ok()] == ["closed"] * 4 + ["open"]
        assert rig.counts() == (5, 3, 0)
        assert rig.admit() == REFUSED
        assert rig.breaker.opened_because == "3 of 5 calls failed (60%; the limit is 50%)"

    def test_exactly_the_threshold_trips_across_buckets(self, rig):
        states = []
        for call in [rig.ok] * 3 + [rig.fail] * 3:
            states.append(call())
            rig.now += 1
        assert states == ["closed"] * 5 + ["open"]

    def test_slow_calls_trip_and_a_slow_failure_is_slow(self, rig):
        assert [rig.fail(5), rig.ok(5), rig.fail(0.1), rig.ok(0.1), rig.ok(5)] == ["closed"] * 4 + ["open"]
        assert rig.counts() == (5, 2, 3)

    def test_the_first_call_after_the_wait_is_a_probe(self, rig):
        rig.trip()
        assert [rig.refuses_after(0), rig.refuses_after(3), rig.refuses_after(3)] == [True, True, False]
        assert (rig.breaker.state, rig.counts()) == ("half_open", (0, 0, 0))

    def test_permits_run_out_and_a_released_one_is_reused(self, probing):
        tickets = [probing.admit() for _ in range(6)]
        assert [ticket == REFUSED for ticket in tickets] == [False] * 4 + [True] * 2
        probing.breaker.release(tickets[0])
        assert [probing.admit() == REFUSED for _ in range(2)] == [False, True]

    def test_failed_probes_reopen_only_once_all_are_in(self, probing):
        assert [probing.fail(), probing.fail(), probing.ok(), probing.fail()] == ["half_open"] * 3 + ["open"]
        assert probing.counts() == (4, 3, 0)

    def test_slow_probes_reopen(self, probing):
        assert [probing.ok(5), probing.ok(5), probing.ok(5), probing.ok(1)] == ["half_open"] * 3 + ["open"]
        assert probing.counts() == (4, 0, 3)

    def test_one_failed_probe_in_four_closes_with_an_empty_window(self, probing):
        assert [probing.fail(), probing.ok(), probing.ok(), probing.ok()] == ["half_open"] * 3 + ["closed"]
        assert probing.counts() == (0, 0, 0)
        assert (probing.ok(), probing.counts()) == ("closed", (1, 0, 0))

    def test_an_ignored_outcome_returns_its_permit(self, probing):
        assert [probing.ok(), probing.ok(), probing.ok()] == ["half_open"] * 3
        probing.breaker.release(probing.admit())
        assert (probing.breaker.state, probing.counts()) == ("half_open", (3, 0, 0))
        assert (probing.fail(), probing.counts()) == ("closed", (0, 0, 0))

    def test_the_wait_grows_and_closing_resets_it(self):
        rig = Rig("window: 5 calls, open_for: {initial: 5s, max: 7.5s}").trip()
        assert [rig.refuses_after(0), rig.refuses_after(3)] == [True, True]
        rig.now += 3
        assert rig.fail() == "open"
        assert rig.refuses_after(6)
        rig.now += 5
        assert rig.ok() == "closed"
        assert not rig.trip().refuses_after(5)

    def test_forced_open_never_times_out(self, rig):
        rig.breaker.force("forced_open", rig.now)
        assert [rig.refuses_after(0), rig.refuses_after(6000)] == [True, True]
        assert (rig.breaker.state, rig.counts()) == ("forced_open", (0, 0, 0))

    def test_old_calls_leave_a_time_window(self, rig):
        for _ in range(4):
            rig.fail()
        rig.now += 20
        assert (rig.fail(), rig.counts()) == ("closed", (1, 1, 0))

    def test_a_minimum_below_the_probes_gives_an_earlier_verdict(self):
        rig = Rig("min_calls: 2, probes: 4").trip()
        rig.now += 5
        assert [rig.ok(), rig.ok()] == ["half_open", "closed"]


class TestAutomatic:
    def busy(self, rate, latency=0.0, keys=""):
        rig = Rig(keys)
        for _ in range(100):
            rig.now += 1 / rate
            rig.ok(latency)
        return rig

    def test_with_no_history_it_takes_twenty_failures(self):
        rig = Rig().trip()
        assert rig.breaker.failures == 20

    def test_a_route_that_mostly_fails_stays_closed(self):
        rig = Rig()
        for run in [15, 25, 40, 10, 80, 3, 60] * 10:
            rig.ok()
            for _ in range(run):
                rig.now += 1
                assert rig.fail() == "closed"

    @pytest.mark.parametrize(
        ("rate", "latency", "quiet"), [(2000, 0.002, 0.1), (4, 0.0, 2.25), (90, 2.0, 2.1)]
    )
    def test_any_number_of_failures_trips_only_once_successes_are_missing(self, rate, latency, quiet):
        rig = self.busy(rate, latency)
        assert {rig.fail() for _ in range(500)} == {"closed"}
        rig.now += quiet * 0.9
        assert rig.fail() == "closed"
        rig.now += quiet * 0.2
        assert rig.fail() == "open"

    def test_an_idle_hour_is_no_evidence_and_leaves_no_mark(self):
        rig = self.busy(100)
        rig.now += 3600
        assert {rig.fail() for _ in range(50)} == {"closed"}
        rig.ok()
        began = rig.now
        assert rig.trip().now - began < 2

    def test_the_success_of_an_older_call_does_not_hide_an_outage(self):
        rig = self.busy(100)
        older = rig.admit()
        rig.now += 1
        assert rig.trip().end(older, False, 2.0) == "open"

    def test_the_pause_between_probes_is_a_quarter_of_the_outage_up_to_two_seconds(self):
        rig = Rig().trip()
        for age, pause in [(1, 0.25), (4, 1.0), (40, 2.0)]:
            rig.now = 1000.0 + age
            assert rig.fail() == "open"
            assert rig.breaker.admits_at(rig.now) - rig.now == pytest.approx(pause)

    def test_a_busy_route_probes_sooner(self):
        rig = Rig().trip()
        rig.now += 20
        rig.fail()
        assert all(rig.refuses_after(0) for _ in range(1000))
        assert not rig.refuses_after(0.1)

    def test_a_written_open_for_is_exact(self):
        rig = Rig("open_for: 3s").trip()
        assert all(rig.refuses_after(0.002) for _ in range(1000))
        assert not rig.refuses_after(1)

    def test_an_unanswered_probe_makes_room_and_still_counts(self):
        rig = Rig().trip()
        rig.now += 8
        probe = rig.admit()
        assert rig.refuses_after(1.9)
        rig.now += 0.1
        assert rig.fail() == "open"
        assert rig.end(probe, False, 2.0) == "closed"


@pytest.mark.parametrize(("keys", "after"), [("", 60.1), ("consecutive_failures: 1, open_for: 5m", 360)])
def test_a_circuit_that_nobody_asks_does_not_stay_open(keys, after):
    rig = Rig(keys).trip()
    rig.breaker.refresh(rig.now + after - 1)
    assert rig.breaker.state == "open"
    rig.breaker.refresh(rig.now + after + 1)
    assert rig.breaker.state == "closed"


@pytest.mark.parametrize("keys", ["", "consecutive_failures: 1"])
def test_a_spare_call_uses_up_no_probe_and_can_close_the_circuit(keys):
    rig = Rig(keys).trip()
    assert rig.breaker.admit(rig.now, spare=True) == REFUSED
    rig.now += 5
    spare = rig.breaker.admit(rig.now, spare=True)
    assert not rig.refuses_after(0)
    assert rig.end(spare, False) == "closed"


def test_consecutive_failures_trip_alone_or_beside_the_rates():
    for keys in ("consecutive_failures: 3", "consecutive_failures: 3, min_calls: 100"):
        rig = Rig(keys)
        calls = [rig.fail, rig.fail, rig.ok, rig.fail, rig.fail, rig.fail]
        assert [call() for call in calls] == ["closed"] * 5 + ["open"]


def test_a_forced_state_can_end_by_itself():
    rig = Rig("consecutive_failures: 1")
    rig.breaker.force("forced_closed", rig.now, until=rig.now + 10)
    assert rig.fail() == "forced_closed"
    rig.now += 10
    assert rig.fail() == "open"
    assert [each.target for each in rig.transitions] == ["forced_closed", "closed", "open"]


def test_new_settings_keep_the_state_and_the_counts():
    rig = Rig("min_calls: 10")
    rig.fail(), rig.fail()
    rig.breaker.configure(breaker_settings("min_calls: 3"))
    assert rig.fail() == "open"
    rig.breaker.configure(breaker_settings("min_calls: 3, open_for: 1s"))
    assert [rig.refuses_after(0.5), rig.refuses_after(0.5)] == [True, False]


KEYS = [
    "",
    "probes: 2",
    "open_for: 2s",
    "mode: observe",
    "consecutive_failures: 1",
    "window: 2 calls, probes: 3",
    "min_calls: 2, probes: 2, mode: observe",
]
CHOICES = [breaker_settings(keys) for keys in KEYS]
ACTIONS = ["admit", "admit", "ok", "fail", "fail", "release", "abandon", "wait", "configure", "force"]
LEGAL = {
    ("closed", "open"),
    ("open", "half_open"),
    ("half_open", "open"),
    ("half_open", "closed"),
    ("open", "closed"),
}


@settings(max_examples=300)
@given(st.sampled_from(KEYS), st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 11)), max_size=60))
def test_whatever_happens_a_healed_upstream_closes_the_circuit(keys, actions):
    rig, running = Rig(keys).trip(), []
    for action, number in actions:
        if action == "admit" and (ticket := rig.admit()) != REFUSED:
            running.append(ticket)
        elif action == "wait":
            rig.now += number
        elif action == "configure":
            rig.breaker.configure(CHOICES[number % len(CHOICES)])
        elif action == "force":
            rig.breaker.force(("forced_open", "forced_closed", "closed")[number % 3], rig.now, rig.now + 3)
        elif running and action != "admit":
            ticket = running.pop(number % len(running))
            if action in ("ok", "fail"):
                rig.end(ticket, action == "fail")
            elif action == "abandon" and rig.breaker.suspects_hang(number, rig.now):
                rig.end(ticket, True, number)
            else:
                rig.breaker.release(ticket)
    for _ in range(10):
        rig.now += 5
        rig.ok()
    assert rig.breaker.state == "closed"
    for before, after in pairwise(rig.transitions):
        assert before.target == after.source
        assert (after.source, after.target) in LEGAL or "operator" in after.why or "forced" in after.why
