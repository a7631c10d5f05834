"""Options apply even where Python has no name for them, and no call depends on one."""

import asyncio
import importlib
import socket
import sys
from unittest.mock import Mock

import pytest

from proxy.http import socket_options
from support.wire import response

LINUX_NOTSENT_LOWAT = 25
BODY = bytes(300_000)


@pytest.mark.skipif(sys.platform != "linux", reason="the numbers are those of Linux")
async def test_an_option_applies_though_python_lacks_its_name(monkeypatch, raw_origin):
    monkeypatch.delattr(socket, "TCP_NOTSENT_LOWAT", raising=False)
    _, writer = await asyncio.open_connection("127.0.0.1", (await raw_origin()).port)
    socket_options.try_options(
        writer.transport, [socket_options.unsent_limit(12345), *socket_options.KEEP_ALIVE]
    )
    sock = writer.get_extra_info("socket")
    assert sock.getsockopt(socket.IPPROTO_TCP, LINUX_NOTSENT_LOWAT) == 12345
    assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 60
    writer.close()


def test_those_after_a_missing_or_refused_option_are_still_tried():
    transport = Mock(is_closing=lambda: False)
    setsockopt = transport.get_extra_info().setsockopt
    setsockopt.side_effect = [PermissionError(), None]
    socket_options.try_options(transport, [(6, None, 1), (6, 1, 2), (6, 3, 4)])
    assert [call.args for call in setsockopt.call_args_list] == [(6, 1, 2), (6, 3, 4)]


@pytest.mark.parametrize("number", [None, 9999], ids=["missing", "refused"])
async def test_no_call_needs_an_option(number, proxy, raw_origin, caller):
    options = importlib.import_module("proxy.http.v2.sending")._TCP_OPTIONS
    usual, options[:] = options[:], [(socket.IPPROTO_TCP, number, 1)]  # In place, for the compiled build.
    try:
        upstream = await raw_origin(response(200, BODY))
        answer = await (await caller(await proxy(upstream))).call("PUT", body=BODY)
    finally:
        options[:] = usual
    assert (answer.status, answer.body, upstream.requests[0].body) == (200, BODY, BODY)
