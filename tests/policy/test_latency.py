"""The one estimator of latency."""

from random import Random

import pytest

from proxy.policy.latency import Latency


@pytest.mark.parametrize("spread", [0.2, 1.0])
@pytest.mark.parametrize("change", [0.1, 1, 10])
def test_one_answer_in_twenty_is_slower_than_p95_also_after_a_change(spread, change):
    random, latency, slower = Random(7), Latency(), 0
    for number in range(5000):
        seconds = (0.05 if number < 500 else 0.05 * change) * random.lognormvariate(0, spread)
        slower += number >= 1000 and seconds > latency.p95
        latency.record(seconds)
    assert slower / 4000 == pytest.approx(0.05, abs=0.005)


def test_the_first_answers_are_averaged():
    latency = Latency()
    for seconds in (1, 2, 6):
        latency.record(seconds)
    assert (latency.mean, latency.knows_p95) == (3, False)
