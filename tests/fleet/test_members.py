"""Reading members, good and bad, and acting on them."""

import asyncio
import json

import pytest
from aiohttp import web

from proxy.fleet import client, member
from support.command import sidefuse
from support.fleets import FLEET_TOKEN, events_of, eventually
from support.origins import hang, hang_up
from support.pki import Authority
from support.proxies import policy_text
from support.sidecars import TOKEN, WITH_TOKEN
from support.wire import response

JSON = {"Content-Type": "application/json"}


@pytest.fixture
async def sidecars(administered, raw_origin):
    origin = await raw_origin()
    return [await administered(origin, top=WITH_TOKEN) for _ in range(3)]


@pytest.fixture
async def status(sidecars):
    return await (await sidecars[0].ask("GET", "/api/status")).json()


def urls(sidecars):
    return [each.admin_url for each in sidecars]


def name(url):
    return url.partition("//")[2]


def answer(document):
    return response(200, json.dumps(document).encode(), JSON)


async def test_a_cluster_adds_up_its_hosts_and_leads_down_to_each(fleet, sidecars):
    for calls, sidecar in enumerate(sidecars, 1):
        for _ in range(calls):
            await sidecar.call()
    await sidecars[1].ask("POST", "/api/breakers/main/force-open")
    watching = await fleet(*urls(sidecars), token=TOKEN)

    view = await eventually(
        lambda: watching.view(route="main"),
        lambda view: any(
            each["recent"] and each["recent"]["counts"]["successes"] == 6 for each in view["routes"]
        ),
    )
    assert view["routes"][0]["hosts"] == {"closed": 2, "forced_open": 1}
    assert view["fleet"]["clusters"] == [{"name": "shop", "hosts": 3, "live": 3, "open": 1}]
    assert view["fleet"]["route"]["hosts"][0]["host"] == name(sidecars[1].admin_url)
    assert TOKEN not in json.dumps(view)
    one = await watching.view(host=name(sidecars[2].admin_url))
    assert one["routes"][0]["recent"]["counts"]["successes"] == 3

    events = await events_of(f"{watching.url}/turbine.stream?cluster=shop", FLEET_TOKEN)
    command = events["main"]
    assert (command["reportingHosts"], command["requestCount"]) == (3, 6)
    assert json.loads(command["isCircuitBreakerOpen"]) == {"true": 1, "false": 2}
    assert command["propertyValue_circuitBreakerForceOpen"] is False
    assert command["propertyValue_metricsRollingStatisticalWindowInMilliseconds"] == 10_000
    assert events["meta"]["reportingHostsLast10Seconds"] == 3
    assert (await watching.ask("GET", "/turbine.stream", cluster="shoop")).status == 404


async def test_bad_members_are_shown_as_such_and_the_rest_go_on(
    fleet, sidecars, status, raw_origin, closed_port, monkeypatch
):
    monkeypatch.setattr(client, "_LARGEST_ANSWER", 100_000)
    elsewhere = await raw_origin()
    route = status["routes"][0]
    steps = [
        (hang, "silent"),
        (answer(status)[:-20], "silent"),
        (hang_up, "unreachable"),
        (401, "refused"),
        (500, "garbled"),
        (response(302, headers={"Location": elsewhere.url}), "garbled"),
        (b"\x00\xffSSH-2.0\r\n\r\n", "garbled"),
        (response(200, b"<html>", {"Content-Type": "text/html"}), "garbled"),
        (response(200, b"[" * 50_000, JSON), "garbled"),
        (response(200, b" " * 200_000, JSON), "garbled"),
        (
            b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
            "garbled",
        ),
        (answer({"routes": []}), "garbled"),
        (answer(status | {"at": float("nan")}), "garbled"),
        (answer(status | {"routes": [route | {"in_flight": -1}]}), "garbled"),
        (answer(status | {"routes": [route | {"breaker": route["breaker"] | {"state": "ajar"}}]}), "garbled"),
    ]
    expected = {(await raw_origin(step)).url: state for step, state in steps}
    expected |= {f"http://127.0.0.1:{closed_port}": "unreachable", sidecars[0].admin_url: "live"}
    watching = await fleet(*expected, token=TOKEN)

    await watching.until_states(*expected.values())
    await sidecars[0].ask("POST", "/api/breakers/main/force-open")
    view = await eventually(
        watching.view, lambda view: [each["hosts"] for each in view["routes"]] == [{"forced_open": 1}]
    )
    assert {f"http://{each['name']}": each["state"] for each in view["fleet"]["members"]} == expected
    assert not elsewhere.requests


async def test_a_member_that_hangs_leaves_the_figures_and_comes_back(fleet, status, raw_origin, monkeypatch):
    monkeypatch.setattr(client, "PATIENCE", 0.3)
    origin = await raw_origin(answer(status))
    watching = await fleet(origin.url)
    assert (await watching.until_states("live"))["routes"]
    origin.play(hang)
    assert not (await watching.until_states("silent"))["routes"]
    origin.play(answer(status))
    assert (await watching.until_states("live"))["routes"]


async def test_times_from_a_host_with_a_wrong_clock_are_corrected(fleet, status, raw_origin):
    status["at"] = 1000
    status["routes"][0]["breaker"]["since"] = 940
    view = await (await fleet((await raw_origin(answer(status))).url)).until_states("live")
    assert 60 <= view["at"] - view["routes"][0]["breaker"]["since"] <= 60 + member.SILENT_AFTER + 1


async def test_a_member_behind_tls_is_verified(fleet, status, aiohttp_server, tmp_path):
    async def report(request):
        return web.json_response(status)

    authority, app = Authority(tmp_path), web.Application()
    app.router.add_get("/admin/api/status", report)
    url = f"https://127.0.0.1:{(await aiohttp_server(app, ssl=authority.server())).port}/admin"
    await (await fleet(url, member_tls={"ca": str(authority.path)})).until_states("live")
    view = await (await fleet(url)).until_states("unreachable")
    assert view["fleet"]["members"][0]["detail"] == "the TLS handshake failed"


async def test_forcing_a_cluster_reports_each_host(fleet, sidecars, administered, raw_origin):
    origin = await raw_origin(hang_up)
    tokenless = await administered(origin)
    unrelated = await administered(policy=policy_text(origin, top=WITH_TOKEN).replace("main", "other"))
    watching = await fleet(*urls([*sidecars, tokenless, unrelated]), origin.url, token=TOKEN)
    await watching.until_states(*["live"] * 5, "unreachable")

    done = await watching.ask("POST", "/api/breakers/main/force-open", **{"for": "10m"})
    results = {
        f"http://{each['host']}": (each["ok"], each["detail"]) for each in (await done.json())["results"]
    }
    assert done.status == 502
    assert results.pop(tokenless.admin_url)[1].startswith("This needs a token")
    assert results.pop(origin.url) == (False, "the connection broke")
    assert results == dict.fromkeys(urls(sidecars), (True, "Forced open by an operator, for another 10m."))

    one = await watching.ask("POST", "/api/breakers/main/reset", host=name(sidecars[0].admin_url))
    assert one.status == 200
    assert [(await each.call()).status for each in sidecars] == [200, 503, 503]


async def test_the_breaker_command_reports_each_host_of_a_fleet(fleet, sidecars):
    watching = await fleet(*urls(sidecars), token=TOKEN)
    arguments = ["breaker", "force-open", "main", "--admin", watching.url]
    done = await asyncio.to_thread(sidefuse, *arguments, SIDEFUSE_TOKEN=FLEET_TOKEN)
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(done.stdout.splitlines()) == sorted(
        f"{name(url)}: Forced open by an operator, until it is reset." for url in urls(sidecars)
    )


async def test_it_acts_only_with_its_own_token_and_only_on_its_members(fleet, sidecars, raw_origin):
    stranger = await raw_origin()
    watching = await fleet(*urls(sidecars), token=TOKEN)
    await watching.until_states("live", "live", "live")
    force = "/api/breakers/main/force-open"
    answers = await asyncio.gather(
        watching.ask("GET", "/api/view", token=TOKEN),
        watching.ask("GET", "/turbine.stream", token=None),
        watching.ask("POST", force, token=TOKEN),
        watching.ask("POST", force, host=name(stranger.url)),
        watching.ask("GET", "/api/view", host=name(stranger.url)),
        watching.ask("POST", force, host=""),
        watching.ask("POST", "/api/breakers/..%2Fshutdown%3F/reset"),
        watching.ask("POST", force, hots="x"),
    )
    assert [each.status for each in answers] == [401, 401, 401, 404, 404, 404, 404, 400]
    assert not stranger.accepted
    assert {each.breaker.state for each in sidecars} == {"closed"}
