"""A fleet in the test's own process, stand-ins for its members, and a reader of event streams."""

import asyncio
import json
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web

from proxy.admin.dashboard import feeds
from proxy.config.fleet import FleetSettings
from proxy.fleet import fleet_in_service, member

FLEET_TOKEN = "fleet-token"


def bearing(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


async def events_of(url, token=None):
    """One round of a Hystrix or Turbine stream, by name."""
    async with aiohttp.request("GET", url, headers=bearing(token)) as response:
        assert response.headers["Content-Type"] == "text/event-stream;charset=UTF-8"
        events = {}
        async for line in response.content:
            if line.startswith(b"data: "):
                event = json.loads(line[6:])
                if event["name"] in events:
                    break
                events[event["name"]] = event
        return events


async def eventually(read, holds):
    """Repeats `await read()` until its result holds, and returns that."""
    for _ in range(1000):
        if holds(result := await read()):
            return result
        await asyncio.sleep(0.02)
    raise AssertionError(f"still {result}")


class Fleet:
    def __init__(self, address):
        self.url = f"http://{address}"

    async def ask(self, method, path, token=FLEET_TOKEN, **query):
        async with aiohttp.request(method, self.url + path, params=query, headers=bearing(token)) as response:
            await response.read()
        return response

    async def view(self, **query):
        return await (await self.ask("GET", "/api/view", fresh="", **query)).json()

    async def until_states(self, *wanted, **query):
        """The view, once its members are in these states, in any order."""
        return await eventually(
            lambda: self.view(**query),
            lambda view: (
                "fleet" in view
                and sorted(each["state"] for each in view["fleet"]["members"]) == sorted(wanted)
            ),
        )


@pytest.fixture
def brisk(monkeypatch):
    monkeypatch.setattr(member, "INTERVAL", 0.05)
    monkeypatch.setattr(member, "_PAUSE_AFTER_RUBBISH", 0.05)
    monkeypatch.setattr(feeds, "INTERVAL", 0.05)
    monkeypatch.setattr(feeds, "_SHARED_FOR", 0.04)


@pytest.fixture
async def fleet(brisk, origin):
    """`await fleet(*urls, **cluster_keys)` watches the cluster `shop`. Or give the whole `settings`.

    It stops before any `origin`, which would wait for its streams to end.
    """

    async def start(*urls, settings=None, **keys):
        settings = settings or {"clusters": {"shop": {"members": list(urls), **keys}}}
        written = {"listen": "127.0.0.1:0", "token": FLEET_TOKEN, **settings}
        return Fleet(await stack.enter_async_context(fleet_in_service(FleetSettings.model_validate(written))))

    async with AsyncExitStack() as stack:
        yield start


def hystrix_command(**changes):
    """The fields that the fleet reads, as Hystrix 1.5 writes them."""
    counts = {"Success": 80, "Failure": 15, "Timeout": 5, "ShortCircuited": 20, "FallbackSuccess": 30}
    counts |= {"ExceptionsThrown": 10, "SemaphoreRejected": 0, "ThreadPoolRejected": 0}
    properties = {
        "circuitBreakerForceOpen": False,
        "circuitBreakerForceClosed": False,
        "circuitBreakerRequestVolumeThreshold": 20,
        "circuitBreakerErrorThresholdPercentage": 50,
        "circuitBreakerSleepWindowInMilliseconds": 5000,
        "executionIsolationThreadTimeoutInMilliseconds": 1000,
        "metricsRollingStatisticalWindowInMilliseconds": 10000,
    }
    return {
        "type": "HystrixCommand",
        "name": "GetStock",
        "group": "Warehouse",
        "isCircuitBreakerOpen": False,
        "errorCount": 20,
        "requestCount": 100,
        "currentConcurrentExecutionCount": 2,
        "latencyExecute_mean": 30,
        "latencyExecute": {"0": 2, "25": 10, "50": 20, "75": 40, "90": 60, "95": 100, "99": 200}
        | {"99.5": 300, "100": 500},
        **{f"rollingCount{name}": count for name, count in counts.items()},
        **{f"propertyValue_{name}": value for name, value in properties.items()},
        **changes,
    }


class Jvm:
    """An aiohttp handler that streams whatever `events` holds, with Hystrix's pings and a thread pool."""

    def __init__(self, *events):
        self.events = list(events)
        self.authorizations = []

    async def handle(self, request):
        self.authorizations.append(request.headers.get("Authorization"))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream;charset=UTF-8"})
        await response.prepare(request)
        while True:
            events = [*self.events, {"type": "HystrixThreadPool", "name": "Warehouse"}]
            await response.write("".join(f"ping: \n\ndata: {json.dumps(e)}\n\n" for e in events).encode())
            await asyncio.sleep(0.05)
