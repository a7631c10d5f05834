"""Which bucket a latency is counted in."""

from bisect import bisect_left

from hypothesis import given
from hypothesis import strategies as st

from proxy.policy.histogram import BOUNDS, Histogram


@given(st.lists(st.floats(0, 200) | st.sampled_from(BOUNDS)))
def test_each_goes_to_the_first_bound_that_it_does_not_exceed(latencies):
    histogram, expected = Histogram(), [0] * (len(BOUNDS) + 1)
    for seconds in latencies:
        histogram.add(seconds)
        expected[bisect_left(BOUNDS, seconds)] += 1
    assert histogram.counts == expected
