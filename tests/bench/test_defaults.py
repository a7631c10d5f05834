"""What the default policy achieves in the fault benchmark, on virtual time."""

from statistics import fmean

import pytest

from bench.faults.cases import SETS, busy, cases
from bench.faults.figures import FAILED, LOAD, LOST, SUCCESSES
from bench.faults.simulated import play_case, simulate


@pytest.mark.parametrize(("rate", "latency"), [(20, 0.002), (20, 0.2), (200, 0.02), (200, 2)])
def test_an_upstream_that_is_down_gets_at_most_a_tenth_of_its_load(rate, latency):
    assert simulate(busy("outage", rate, latency), seed=2).load <= 0.1


@pytest.mark.parametrize(("rate", "latency"), [(20, 0.002), (20, 2), (200, 0.2)])
def test_an_upstream_that_fails_most_calls_is_not_taken_for_down(rate, latency):
    score = simulate(busy("flaky-60", rate, latency), seed=2).score
    assert score.bad_during < 0.4 * score.calls_during  # With one retry for each success, a third fail.
    assert score.bad_after == 0


def mean(figure, name, seeds=(1, 2)):
    return fmean(figure.of(*play_case(case, seed)) for case in cases(SETS["tune"], [name]) for seed in seeds)


@pytest.mark.parametrize("family", ["calm", "adaptive", "bad", "lone/quiet-streams", "idle/adaptive"])
def test_no_healthy_call_is_lost(family):
    assert mean(LOST, family, seeds=[1]) < 0.0001


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("crowd/outage", 0.4),
        ("crowd/outage-2m", 0.15),
        ("crowd/outage-many", 1.7),
        ("crowd/flaky-85", 1.25),
        ("lone/one-says-404", 1.0),
        ("lone/one-says-429", 0.5),
        ("lone/one-is-wrong", 0.5),
        ("lone/cut-bodies", 0.15),
        ("lone/hang-and-leave", 0.15),
    ],
)
def test_a_sick_upstream_gets_little_load(name, most):
    assert mean(LOAD, name) <= most


@pytest.mark.parametrize("name", ["crowd/flaky-85", "lone/flaky-90"])
def test_an_upstream_that_mostly_fails_keeps_its_successes(name):
    assert mean(SUCCESSES, name) >= 0.9


def test_a_restart_of_three_seconds_is_waited_out():
    assert mean(FAILED, "lone/restart-medium") == 0
