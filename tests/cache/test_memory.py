"""The memory cache stays within its size, whatever is done to it."""

import os
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.cache.memory import MemoryCache
from proxy.cache.store import Entry


def entry(path, size, group=b""):
    made = Entry(path, b"", bytes(size), 0.0, 60.0)
    made.group = group
    return made


@given(
    st.lists(
        st.tuples(st.sampled_from(["put", "put", "forget", "evict"]), st.integers(0, 8), st.integers(0, 6000))
    )
)
def test_its_size_is_bounded_and_returns_to_zero(changes):
    cache = MemoryCache(5000)
    for change, number, size in changes:
        key, path = b"%d" % number, b"/%d" % (number % 3)
        group = b"*%d" % (number % 6) if number % 2 else b""
        if change == "put":
            cache.put(key, entry(path, size, group))
        else:
            getattr(cache, change)(key if change == "forget" else group or path)
        assert 0 <= cache.size <= 5000
    for path in (b"/0", b"/1", b"/2"):
        cache.evict(path)
    assert (cache.size, len(cache)) == (0, 0)


async def test_the_least_recently_used_response_makes_room():
    cache = MemoryCache(50_000)
    for key in (b"a", b"b", b"a", b"c"):
        cache.put(key, entry(b"/", 10_000))
    assert [await cache.get(key, b"/", b"", 0.0, 0.0) is not None for key in (b"a", b"b", b"c")] == [
        True,
        False,
        True,
    ]


@pytest.mark.parametrize("shared", [False, True])
def test_small_responses_and_large_ones_together_take_no_more_than_its_size(shared):
    """Memory that the one kind has freed is of no use to the other, so their peaks add up."""
    peaks = []
    for size, count in ((20, 10_000), (100_000, 100)):
        cache = MemoryCache(4_000_000)
        tracemalloc.start()
        for number in range(count):
            cache.put(os.urandom(32), entry(b"/products/%d" % number, size, os.urandom(33 * shared)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert 3_000_000 < sum(peaks) <= 4_000_000
