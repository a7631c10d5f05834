"""The order in which listeners close.

The service needs its outbound calls, through loopback, to finish its inbound ones. So the listeners that
face the network close first, and then those on loopback, one by one. Nothing says which of those is the
outbound one, so each also stays for the calls that the later ones were running when the shutdown began.
"""

import asyncio

from proxy.config.operations import ShutdownSettings
from proxy.http.listener import Listener
from proxy.timing import Clock, poll_until

_LAST_WORDS = 1.0  # For the later listeners after an endless stream, and for a WebSocket's goodbye.


async def close_in_turn(
    outer: list[Listener], loopback: list[Listener], settings: ShutdownSettings, clock: Clock
) -> None:
    began = clock()
    deadline = began + settings.timeout

    async def close(listener: Listener, later: list[Listener]) -> None:
        streams_end = deadline - _LAST_WORDS if later else deadline
        await listener.wind_down(deadline, streams_end, settings.new_requests == "reject")

    async def outwait(later: list[Listener]) -> None:
        # What the listener takes meanwhile needs time to finish too.
        halfway = began + settings.timeout / 2
        await poll_until(lambda: all(each.busy_since() > began for each in later), halfway, clock)

    await asyncio.gather(*[close(listener, loopback) for listener in outer])
    for at, listener in enumerate(loopback, 1):
        await outwait(loopback[at:])
        await close(listener, loopback[at:])
    await asyncio.gather(*[each.close_websockets(clock() + _LAST_WORDS) for each in outer + loopback])
