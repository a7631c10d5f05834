"""Whatever is wrong with the file or its disk, the error is clear, no 202 is given and nothing is lost."""

import asyncio
import resource
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from proxy.queue.ledger import Selection
from proxy.sidecar import StartError
from support.command import sidefuse
from support.proxies import on_free_ports, policy_text
from support.servers import sidecar_process
from support.stores import QUEUE_FILE, depth, outbox_of, queue_route, stored
from support.wire import Wire, response, until

FORMAT_1 = Path(__file__).with_name("format-1.sql")
# The file and its log as release 0.1.0 left them when it was killed.
WRITTEN_BY_0_1_0 = Path(__file__).with_name("format-1.tar.xz")


def make_database(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


async def test_a_file_of_format_1_opens_whole(proxy, raw_origin, tmp_path):
    make_database(tmp_path / "queue.db", FORMAT_1.read_text())
    upstream = await raw_origin(503)
    route = queue_route("max_age: 3650d") + "rewrite: {prefix: /v1}\n"
    policy = policy_text(
        "shop", route, QUEUE_FILE + f"\nupstreams: {{shop: {{endpoints: ['{upstream.url}']}}}}"
    )
    running = await proxy(policy=policy)
    assert [(write.request.method, write.state, write.key) for write in await stored(running)] == [
        (b"PUT", "superseded", "key-1"),
        (b"POST", "dead", "key-2"),
        (b"PUT", "waiting", "key-3"),
        (b"DELETE", "waiting", "key-4"),
    ]
    assert (await running.call("PATCH", "/items/7", {"Host": "shop.test"})).header(
        "X-Sidefuse-Reason"
    ) == "behind"
    upstream.play(200)
    await outbox_of(running).retry(Selection())
    await outbox_of(running).retry(Selection(state="waiting"))
    await until(lambda: depth(running) == 0)
    delivered = {each.header("Idempotency-Key"): each for each in upstream.requests}
    assert (delivered["key-2"].head.target, delivered["key-2"].body) == (b"/v1/orders?a=1", b"\x00\xff order")
    assert (delivered["key-3"].header("Authorization"), delivered["key-3"].body) == (
        "Bearer example",
        b"seven",
    )
    assert "key-1" not in delivered


@pytest.mark.parametrize("retried", [False, True])
async def test_the_writes_that_0_1_0_left_keep_their_order_by_path(proxy, raw_origin, tmp_path, retried):
    with tarfile.open(WRITTEN_BY_0_1_0) as archive:
        archive.extractall(tmp_path)
    landed = []

    async def the_earlier_the_slower(wire, request):
        await wire.rest(request)
        await asyncio.sleep(0.3 if request.head.target == b"/doc?v=1" else 0)
        landed.append(request.body.decode())
        wire.send(response(200))

    upstream = await raw_origin(503)
    top = QUEUE_FILE + f"\nupstreams: {{shop: {{endpoints: ['{upstream.url}']}}}}"
    policy = policy_text("shop", queue_route("max_age: 3650d"), top)
    await (await proxy(policy=policy)).sidecar.abort()
    running = await proxy(policy=policy)
    assert [write.state for write in await stored(running)] == ["superseded", "dead", *["waiting"] * 7]
    answer = await running.call("PUT", "/doc?v=2", {"Host": "shop.test", "Authorization": "ann"}, b"6")
    assert answer.header("X-Sidefuse-Reason") == "behind"
    if retried:
        await outbox_of(running).retry(Selection(state="waiting"))
    upstream.play(the_earlier_the_slower)
    await until(lambda: depth(running) == 0)
    assert [body for body in landed if body in "12345"] == list("12345")
    assert (landed.index("2") < landed.index("6"), sorted(landed)[6:]) == (True, ["me", "order"])
    assert [write.state for write in await stored(running)] == ["superseded", "dead"]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (FORMAT_1.read_text() + "PRAGMA user_version = 3;", "has format 3, and this release reads up to 2"),
        ("CREATE TABLE theirs (a);", "is another program's database"),
        (None, "file is not a database"),
    ],
    ids=["newer", "foreign", "text"],
)
async def test_a_file_that_cannot_be_read_is_refused_and_left_as_it_is(proxy, tmp_path, script, message):
    path = tmp_path / "queue.db"
    if script:
        make_database(path, script)
    else:
        path.write_text("notes\n" * 100)
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(StartError, match=message):
        await proxy("http://upstream.test", queue_route(), QUEUE_FILE)
    assert (path.read_bytes(), path.stat().st_mode) == before


async def test_a_path_that_cannot_be_a_file_is_refused(proxy, tmp_path):
    (tmp_path / "taken").touch()
    for path in ("taken/queue.db", "."):
        with pytest.raises(StartError, match="cannot open the queue file"):
            await proxy("http://upstream.test", queue_route(), QUEUE_FILE.replace("queue.db", path))


async def test_the_file_is_private_and_locked(proxy, raw_origin, tmp_path):
    (tmp_path / "queue.db").touch(0o664)
    upstream = await raw_origin(503)
    running = await proxy(upstream, queue_route(), QUEUE_FILE)
    assert (await running.call("POST")).status == 202
    assert {file.stat().st_mode & 0o777 for file in tmp_path.glob("queue.db*")} == {0o600}
    (tmp_path / "second.yaml").write_text(on_free_ports(policy_text(upstream, queue_route(), QUEUE_FILE)))
    second = await asyncio.to_thread(sidefuse, "run", tmp_path / "second.yaml")
    assert (second.returncode, second.stderr.count("\n")) == (2, 1)
    assert "is locked by another process" in second.stderr
    assert len(await stored(running)) == 1


async def test_a_nearly_full_disk_refuses_writes_and_still_drains(proxy, raw_origin, monkeypatch):
    upstream = await raw_origin(503)
    running = await proxy(upstream, queue_route(), QUEUE_FILE)
    assert (await running.call("POST")).status == 202
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1 << 20))
    refusal = await running.call("POST")
    assert (refusal.status, refusal.json()["detail"]) == (
        503,
        "The write was not queued: the queue's disk is full",
    )
    upstream.play(200)
    await until(lambda: depth(running) == 0)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux to limit a running process")
async def test_while_the_disk_takes_no_byte_nothing_is_accepted_lost_or_sent_twice(raw_origin, tmp_path):
    upstream = await raw_origin(503)
    policy = policy_text(upstream, queue_route("on: always"), QUEUE_FILE)
    with sidecar_process(tmp_path, policy) as sidecar:
        wire = await Wire.open(sidecar.port)
        accepted = [(await wire.call("POST", body=b"x")).json()["idempotency_key"] for _ in range(3)]
        sidecar.kill()
        upstream.requests.clear()
        released = asyncio.Event()

        async def succeed_late(wire, request):
            await released.wait()
            wire.send(b"HTTP/1.1 204 X\r\n\r\n")
            await wire.rest(request)

        upstream.play(succeed_late)
        sidecar.start()
        await until(lambda: len(upstream.requests) == 3)
        resource.prlimit(sidecar.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        released.set()
        wire = await Wire.open(sidecar.port)
        for _ in range(3):
            refusal = await wire.call("POST", body=b"x")
            assert refusal.status == 503
            assert "the queue file cannot be used" in refusal.json()["detail"]
            await asyncio.sleep(0.2)
        resource.prlimit(sidecar.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        accepted.append((await wire.call("POST", body=b"x")).json()["idempotency_key"])
        await until(lambda: len(upstream.requests) >= 4)
    assert sorted(each.header("Idempotency-Key") for each in upstream.requests) == sorted(accepted)
