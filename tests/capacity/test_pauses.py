"""A proxy that was held up reads what has arrived before it says that time is up."""

import asyncio
import signal
import socket
import time

import pytest

from proxy.capacity.lag import Lag
from proxy.timing import TimeLimit, Waiter
from support.virtual import Service, now, on_virtual_time
from support.wire import response, until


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


@pytest.mark.parametrize("route", ["timeout: 1s", "timeout: {total: 1s, attempt: 500ms}"])
async def test_a_stopped_proxy_passes_on_what_was_answered_meanwhile(running, raw_origin, route):
    stopped = asyncio.Event()

    async def answer(wire, request):
        await stopped.wait()
        wire.send(response(200))

    upstream = await raw_origin(answer)
    sidecar = await running(upstream, route)
    calls = asyncio.gather(*[sidecar.call() for _ in range(10)])
    await until(lambda: len(upstream.requests) >= 10)
    sidecar.signal(signal.SIGSTOP)
    stopped.set()
    await asyncio.sleep(1.2)
    sidecar.signal(signal.SIGCONT)
    assert [each.status for each in await calls] == [200] * 10


@pytest.mark.parametrize(
    ("behaviour", "route"),
    [
        ((10, 200), "timeout: 1s\nbreaker: {consecutive_failures: 1}"),
        ((0.9, 200), "breaker: {slow_after: 500ms, slow_rate: 50%, min_calls: 1}"),
    ],
)
@pytest.mark.parametrize("stalls", [True, False])
@on_virtual_time
async def test_time_lost_in_a_stall_is_not_the_upstreams(behaviour, route, stalls):
    service = await Service.start(lambda _: behaviour, f"retry: off\n{route}")
    lag = service.routes.capacity.lag
    lag.start()
    call = asyncio.create_task(service.call())
    await asyncio.sleep(0.001)
    if stalls:  # Its timer runs late, as it would have.
        lag._timer.cancel()
        asyncio.get_running_loop().call_later(0.8, lag._tick)
    await call
    lag.stop()
    assert service.state.breaker.state == ("closed" if stalls else "open")


@pytest.mark.parametrize("is_throttled", [True, False])
@on_virtual_time
async def test_callers_that_give_up_on_a_throttled_proxy_open_no_circuit(is_throttled):
    service = await Service.start(lambda _: (0.001, 200), "breaker: {consecutive_failures: 5}")
    await service.traffic(100, 3)
    service.behave = lambda _: (60, 200)
    lag = service.routes.capacity.lag
    lag.start()
    calls = [asyncio.create_task(service.call()) for _ in range(20)]
    await asyncio.sleep(0.001)
    for _ in range(30):  # Its timer runs only once in each period of the quota.
        if is_throttled:
            lag._timer.cancel()
        await asyncio.sleep(0.1)
        if is_throttled:
            lag._tick()
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    lag.stop()
    assert service.state.breaker.state == ("closed" if is_throttled else "open")
