"""Every byte of body that is held is in one account, and the account keeps within `limits.buffers`."""

import asyncio
import random
import tracemalloc
from pathlib import Path

import pytest

from bench.certificates import Certificate
from bench.limits.memory import PATHS, open_calls
from bench.limits.stalling import HEALTHY_SIZE, Crowd, Http1End, Http2End, small_socket
from bench.peers import Service
from proxy.http import channel
from proxy.messages import Allowance
from proxy.messages.allowance import LARGEST_READ, SMALLEST_READ
from support.http2 import head
from support.pki import Authority, secure_wire
from support.wire import chunk, request, response, until

MIB = 1 << 20
STALLED = 100


async def at_rest(allowance):
    seen = [-1]
    while seen[-5:] != [allowance.used] * 5:
        seen.append(allowance.used)
        await asyncio.sleep(0.03)


def allocated_by_the_proxy():
    folder = Path(channel.__file__).parents[1]
    snapshot = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, f"{folder}/*")])
    return sum(trace.size for trace in snapshot.traces)


@pytest.mark.parametrize("uploads", [False, True], ids=["readers", "uploads"])
@pytest.mark.parametrize("name", PATHS)
async def test_stalled_bodies_keep_within_the_limit_and_starve_nobody(name, uploads, proxy, tmp_path):
    path, crowd, listening, authority = PATHS[name], Crowd(), small_socket(), Authority(tmp_path)
    listening.bind(("127.0.0.1", 0))
    origin = await asyncio.get_running_loop().create_server(
        lambda: Http2End(crowd, False) if path.upstream_http2 else Http1End(crowd),
        sock=listening,
        backlog=256,
    )
    endpoint, protocol = (
        f"http://127.0.0.1:{listening.getsockname()[1]}",
        "http2" if path.upstream_http2 else "http1",
    )
    tls = f", tls: {{{authority.write('own', 'localhost', '127.0.0.1')}}}" if path.tls else ""
    running = await proxy(
        policy=f"""
            listen: {{address: '127.0.0.1:0'{tls}}}
            limits: {{buffers: 8MiB}}
            upstreams: {{shop: {{endpoints: '{endpoint}', protocol: {protocol}}}}}
            routes: [{{name: main, upstream: shop, timeout: {{total: 60s, connect: 60s}}}}]
        """
    )
    running.sidecar.capacity.lag.stop()  # The crowd shares the proxy's loop.
    allowance = running.sidecar.frontend.allowance
    certificate = Certificate(str(authority.path), "") if path.tls else None
    try:
        await open_calls(crowd, Service(running.port, (), listener_tls=certificate), path, uploads, STALLED)
        tracemalloc.start()
        crowd.release()
        await until(lambda: allowance.used > MIB, 60)
        await at_rest(allowance)
        used, truth = allowance.used, allocated_by_the_proxy()
        tracemalloc.stop()
        if path.tls and uploads:
            truth += STALLED * 16384  # Each has a record half read in OpenSSL, which is not traced.
        assert used <= allowance.limit
        if channel.__file__.endswith(".py"):  # Compiled code leaves no trace of where it allocates.
            assert used == pytest.approx(truth, rel=0.2)

        wire = await (secure_wire(running, authority.client()) if path.tls else running.connect())
        assert len((await wire.call("GET", "/healthy")).body) == HEALTHY_SIZE
        assert crowd.lost == 0
    finally:
        tracemalloc.stop()
        origin.close()
        crowd.close()
    await until(lambda: allowance.used == allowance.promised == 0)


@pytest.mark.parametrize("left", [0, 2 * MIB, 20 * MIB])
@pytest.mark.parametrize("size", [3000, 60_000, 700_000])
async def test_bodies_pass_whole_however_short_the_memory(
    left, size, proxy, raw_origin, http2_origin, caller
):
    body = random.Random(size).randbytes(size)

    async def in_frames(peer, stream):
        await peer.end_of(stream)
        peer.headers(stream, [(":status", "200"), ("content-length", str(size))])
        sent = 0
        while sent < size:
            await until(lambda: peer.room(stream), 60)
            piece = body[sent : sent + min(peer.room(stream), 16384)]
            sent += len(piece)
            peer.data(stream, piece, sent == size)

    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(body) + b"0\r\n\r\n"
    old, new = await raw_origin(response(200, body), chunked), await http2_origin(in_frames)
    for upstream, running in [(old, await proxy(old)), (new, await proxy(policy=new.policy()))]:
        if upstream is new and size > 100_000 and left < 20 * MIB:
            continue  # The test's peer takes 5 ms for each window.
        allowance = running.sidecar.frontend.allowance
        allowance.spend(taken := allowance.limit - left - 200_000)
        assert (await running.call("POST", body=body)).body == body
        assert (await (await caller(running)).call("POST", body=body[:60_000])).body == body
        assert [bytes(seen.body) for seen in upstream.requests] == [body, body[:60_000]]
        await until(lambda: allowance.used == taken and not allowance.promised)  # noqa: B023


async def test_small_bodies_that_wait_for_an_answer_are_counted(proxy, raw_origin, caller):
    async def ignore(wire, seen):
        await wire.rest(seen)
        await wire.is_closed()

    upstream = await raw_origin(ignore)
    running = await proxy(upstream)
    (await running.connect()).send(request("POST", body=bytes(10_000)))
    peer = await caller(running)
    peer.data(peer.open(head("PUT"), False), bytes(5000), True)
    await until(lambda: [len(seen.body) for seen in upstream.requests] in ([10_000, 5000], [5000, 10_000]))
    assert running.sidecar.frontend.allowance.used == 15_000


async def test_connections_that_were_open_before_read_less_too_and_then_in_full_again(proxy, raw_origin):
    running = await proxy(await raw_origin(response(200, bytes(300_000))))
    allowance, idle, busy = (
        running.sidecar.frontend.allowance,
        await running.connect(),
        await running.connect(),
    )
    await until(lambda: len(allowance.full_readers) == 2)
    allowance.spend(40 * MIB)
    await busy.call()
    assert not allowance.full_readers
    allowance.give_back(40 * MIB)
    assert len((await idle.call()).body) == 300_000
    assert len(allowance.full_readers) == 2  # That caller's connection, and the upstream's.


def test_one_body_that_many_are_sending_counts_once():
    allowance, body = Allowance(MIB), bytes(1000)
    allowance.pin(body)
    allowance.pin(body)
    allowance.unpin(body)
    assert allowance.used == 1000
    allowance.unpin(body)
    assert allowance.used == 0


@pytest.mark.parametrize("kept", [0, 1, 100, 300])
def test_five_thousand_stalled_reads_fit_beside_whatever_is_kept(kept):
    allowance = Allowance(64 * MIB)
    for _ in range(kept):
        allowance.take(MIB // 4)
    for _ in range(5000):
        assert SMALLEST_READ <= allowance.share() <= LARGEST_READ
        allowance.spend(allowance.share())
    assert not allowance.is_exhausted
