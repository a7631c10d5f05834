"""A queue of new connections whose callers are giving up."""

import socket
import sys

import pytest

from proxy.capacity.backlog import Backlog
from support.wire import request, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows the queue")


@pytest.mark.parametrize("callers_leave", [True, False])
async def test_it_is_swept_and_slowed_only_while_callers_leave(raw_origin, proxy, callers_leave):
    sidecar = await proxy(await raw_origin())
    listener, signs, waiting = sidecar.sidecar.listeners[0], [], []
    backlog = Backlog(listener, lambda: signs.append(True))

    for moment in (0.0, 1.0):  # The loop gets no turn, so all of these wait in the kernel.
        for _ in range(70):
            waiting.append(socket.create_connection(("127.0.0.1", sidecar.port)))
            if callers_leave:
                waiting.pop().close()
        waiting.append(socket.create_connection(("127.0.0.1", sidecar.port)))
        waiting[-1].sendall(request())
        backlog.tend(moment)
    assert bool(signs) == callers_leave

    await until(lambda: sidecar.state().traffic.from_upstream == {200: 2})
    await until(lambda: listener.connections == len(waiting))
    signs.clear()
    backlog.tend(2.0)
    assert not signs
    await until(lambda: len(listener._servers) > 1)
    for each in waiting:
        each.close()
