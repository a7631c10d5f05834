"""A proxy that was held up reads what has arrived before it says that time is up."""

import asyncio
import socket
import time

import pytest

from proxy.capacity.lag import Lag
from proxy.timing import TimeLimit, Waiter
from support.virtual import now, on_virtual_time


@pytest.fixture
async def answered_in_a_pause():
    """A socket that becomes readable while the loop stands still, just after it has looked at its sockets."""
    loop = asyncio.get_running_loop()
    ours, theirs = socket.socketpair()

    def pause():
        loop.remove_reader(theirs)
        theirs.send(b"answer")
        time.sleep(0.1)

    with ours, theirs:
        ours.setblocking(False)
        yield ours, lambda: (loop.add_reader(theirs, pause), ours.send(b"question"))
        loop.remove_reader(ours)


async def test_a_waiter_is_woken_by_an_answer_that_came_in_time(answered_in_a_pause):
    ours, ask = answered_in_a_pause
    waiter = Waiter(time.monotonic)
    asyncio.get_running_loop().add_reader(ours, waiter.wake)
    ask()
    assert await waiter.wait(time.monotonic() + 0.02)


async def test_so_is_a_wait_under_a_time_limit(answered_in_a_pause):
    ours, ask = answered_in_a_pause
    ask()
    async with TimeLimit(0.02):
        assert await asyncio.get_running_loop().sock_recv(ours, 100) == b"answer"


@on_virtual_time
async def test_a_time_limit_ends_a_wait_on_time():
    with pytest.raises(TimeoutError):
        async with TimeLimit(3):
            await asyncio.sleep(10)
    assert now() == 3


@on_virtual_time
async def test_lag_is_shown_for_a_second_and_remembered_for_the_attempts_that_it_touched():
    paused = 0.0

    def clock():
        return now() + paused

    lag = Lag(clock)
    lag.start()
    await asyncio.sleep(1.1)
    began = clock()
    lag.watch(began)
    paused = 2.0
    assert lag.stalled(began, clock()) == pytest.approx(2, abs=0.03)  # Before its timer has seen it.
    await asyncio.sleep(0.5)
    assert lag.seconds == pytest.approx(2)
    assert lag.explains(began, clock())
    assert lag.stalled(clock() - 0.4, clock()) == 0
    await asyncio.sleep(2)
    assert lag.seconds == pytest.approx(0, abs=1e-6)
    assert not lag.explains(began, clock())
    lag.stop()
