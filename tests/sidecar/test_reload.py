import asyncio
import gc
import signal
import weakref

import pytest

from proxy.sidecar import reload
from support.proxies import on_free_ports, policy_text
from support.sidecars import WITH_TOKEN
from support.wire import request, response, until


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(reload, "_POLL", 0.01)


def marked(origin, mark, route="", top=WITH_TOKEN):
    """A policy whose responses tell which one it is."""
    return policy_text(origin, f"headers: {{response: {{set: {{X-Policy: {mark}}}}}}}\n{route}", top)


async def in_force(sidecar):
    return (await sidecar.call()).header("x-policy")


async def test_an_emptied_file_is_refused_and_its_rewriting_applied(administered, raw_origin):
    origin = await raw_origin()
    sidecar = await administered(policy=marked(origin, "old"))
    reloads = sidecar.sidecar.reloads
    for count, spoil in enumerate([lambda: sidecar.path.write_text(""), sidecar.path.unlink], 1):
        spoil()
        await until(lambda count=count: reloads.refused == count)
        assert await in_force(sidecar) == "old"
    assert (await sidecar.metrics())["sidefuse_last_reload_successful"] == 0

    sidecar.write(marked(origin, "new"))
    await until(lambda: reloads.applied)
    assert await in_force(sidecar) == "new"
    assert (await sidecar.metrics())["sidefuse_last_reload_successful"] == 1
    assert (reloads.applied, reloads.refused) == (1, 2)


async def test_a_file_is_not_read_until_it_stands_still(administered, raw_origin, monkeypatch):
    sidecar = await administered(await raw_origin())
    versions = iter([(1,), (1,), (1,), (2,), (2,), (3,)] * 2)
    applied_while_moving = []

    def version_of(path):
        version = next(versions, None)
        if version is not None:
            applied_while_moving.append(sidecar.sidecar.reloads.applied)
        return version or (4,)

    monkeypatch.setattr(reload, "version_of", version_of)
    await until(lambda: sidecar.sidecar.reloads.applied)
    assert applied_while_moving == [0] * 12


async def test_a_swapped_configmap_is_applied(administered, raw_origin, tmp_path):
    origin = await raw_origin()
    sidecar = await administered(origin)
    for count, mark in enumerate(["one", "two"], 1):
        (tmp_path / mark).mkdir()
        (tmp_path / mark / "policy.yaml").write_text(on_free_ports(marked(origin, mark)))
        (tmp_path / "..data_tmp").symlink_to(mark)
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")
        if not sidecar.path.is_symlink():
            sidecar.path.unlink()
            sidecar.path.symlink_to("..data/policy.yaml")
        await until(lambda count=count: sidecar.sidecar.reloads.applied == count)
        assert await in_force(sidecar) == mark


async def test_a_breaker_keeps_its_counts_and_its_state(administered, raw_origin):
    origin, route = await raw_origin(500), "breaker: {min_calls: 2, open_for: 1m}"
    sidecar = await administered(policy=marked(origin, "first", route))
    statuses = []
    for mark in ("second", "third", "fourth"):
        statuses.append((await sidecar.call()).status)
        sidecar.write(marked(origin, mark, route))
        await sidecar.ask("POST", "/api/reload")
    assert statuses == [500, 500, 503]


async def test_a_running_call_and_a_websocket_outlive_their_route(administered, raw_origin):
    release = asyncio.Event()

    async def held(wire, request):
        await release.wait()
        wire.send(response(200))

    async def echo(wire, request):
        wire.send(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
        wire.send(await wire.reader.read(4))
        await wire.is_closed()
        wire.close()

    origin = await raw_origin(echo, held)
    sidecar = await administered(policy=marked(origin, "old"))
    socket = await sidecar.connect()
    socket.send(request(headers={"Connection": "Upgrade", "Upgrade": "websocket"}))
    assert (await socket.response_head()).status == 101
    running = asyncio.create_task(in_force(sidecar))
    await until(lambda: len(origin.requests) == 2)

    sidecar.write(marked(await raw_origin(), "new").replace("name: main", "name: other"))
    await sidecar.ask("POST", "/api/reload")
    release.set()
    socket.send(b"ping")
    assert (await running, await in_force(sidecar)) == ("old", "new")
    assert await socket.reader.read(4) == b"ping"


async def test_a_new_address_is_named_and_the_rest_applied(administered, raw_origin):
    origin = await raw_origin()
    sidecar = await administered(policy=marked(origin, "old"))
    sidecar.write(marked(origin, "new", top=WITH_TOKEN.replace(":0", ":2") + "listen: 127.0.0.1:1"))
    done = await sidecar.command("reload")
    assert (done.returncode, done.stderr) == (0, "these changes take a restart: listen, admin.listen\n")
    assert await in_force(sidecar) == "new"
    assert (await sidecar.metrics())['sidefuse_restart_required{key="listen"}'] == 1

    sidecar.write(marked(origin, "back"))
    assert (await (await sidecar.ask("POST", "/api/reload")).json())["needs_restart"] == []


@pytest.mark.parametrize("listen", ["'unix:out.sock'", "{inbound: 'unix:out.sock', outbound: '127.0.0.1:0'}"])
async def test_an_outbound_route_never_moves_to_an_inbound_listener(administered, raw_origin, listen):
    origin = await raw_origin()
    both = "listen: {inbound: '127.0.0.1:0', outbound: 'unix:out.sock'}"
    sidecar = await administered(origin, "match: {listener: outbound}", WITH_TOKEN + both)
    route = "match: {listener: inbound}" if "inbound" in listen else ""
    sidecar.write(policy_text(origin, route, f"{WITH_TOKEN}listen: {listen}"))
    refusal = await sidecar.ask("POST", "/api/reload")
    assert refusal.status == 422
    assert "takes a restart" in (await refusal.json())["detail"]
    assert (await sidecar.call(listener="inbound")).status == 404


async def test_a_hundred_reloads_under_load_fail_no_call_and_keep_no_policy(administered, raw_origin):
    origin, route = await raw_origin(), "hedge: 10s\nconcurrency: 50\nfallback: [cache: {}]"
    sidecar = await administered(policy=marked(origin, "v0", route))
    answers, policies = [], weakref.WeakValueDictionary()

    async def caller():
        wire = await sidecar.connect()
        while not answers or answers[-1].header("x-policy") != "v100":
            answers.append(await wire.call())

    callers = asyncio.gather(*[caller() for _ in range(4)])
    for number in range(1, 101):
        policies[number] = sidecar.sidecar.policy.routes[0]
        sidecar.write(marked(origin, f"v{number}", route))
        assert (await sidecar.ask("POST", "/api/reload")).status == 200
    await callers
    assert {(each.status, each.header("x-sidefuse-fallback")) for each in answers} == {(200, None)}
    assert origin.accepted <= 4
    gc.collect()
    assert not policies


async def test_sighup_reloads_and_errors_are_logged_with_their_lines(running, raw_origin):
    origin = await raw_origin()
    sidecar = await running(policy=marked(origin, "old"))
    sidecar.write(marked(origin, "new", "timeuot: 1s"))
    sidecar.signal(signal.SIGHUP)
    [error] = (await sidecar.line("reload refused"))["errors"]
    assert error.startswith(f"{sidecar.path}:5:5: routes[0].timeuot")
    assert await in_force(sidecar) == "old"
    sidecar.write(marked(origin, "new"))
    sidecar.signal(signal.SIGHUP)
    await sidecar.line("reloaded")
    assert await in_force(sidecar) == "new"


async def test_the_warnings_of_check_reach_the_log(running, raw_origin):
    sidecar = await running(await raw_origin(), "timeout: {total: 1s, attempt: 5s}")
    assert f"{sidecar.path}:4:" in (await sidecar.line("the policy may not work"))["detail"]
