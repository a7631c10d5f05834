"""What the default policy achieves in the fault benchmark, on virtual time."""

import pytest

from bench.faults.cases import busy
from bench.faults.simulated import simulate


@pytest.mark.parametrize(("rate", "latency"), [(20, 0.002), (20, 0.2), (200, 0.02), (200, 2)])
def test_an_upstream_that_is_down_gets_at_most_a_tenth_of_its_load(rate, latency):
    assert simulate(busy("outage", rate, latency), seed=2).load <= 0.1


@pytest.mark.parametrize(("rate", "latency"), [(20, 0.002), (20, 2), (200, 0.2)])
def test_an_upstream_that_fails_most_calls_is_not_taken_for_down(rate, latency):
    score = simulate(busy("flaky-60", rate, latency), seed=2).score
    assert score.bad_during < 0.4 * score.calls_during  # With one retry for each success, a third fail.
    assert score.bad_after == 0
