"""The page's files, the Hystrix stream, and readers that stall."""

import asyncio
import socket

import aiohttp
import pytest

from proxy.admin.access import Access
from proxy.admin.dashboard import feeds
from support.fleets import bearing, events_of, eventually
from support.origins import hang
from support.sidecars import TOKEN, WITH_TOKEN
from support.wire import until

pytestmark = pytest.mark.usefixtures("brisk")

# Hystrix's dashboard, or Spring Cloud's, drops an event that lacks one of these.
NEEDED = """
    type name group isCircuitBreakerOpen errorPercentage errorCount requestCount reportingHosts
    rollingCountSuccess rollingCountFailure rollingCountTimeout rollingCountShortCircuited
    rollingCountThreadPoolRejected rollingCountSemaphoreRejected rollingCountExceptionsThrown
    rollingCountFallbackSuccess rollingCountFallbackFailure rollingCountFallbackRejection
    rollingCountCollapsedRequests rollingCountResponsesFromCache currentConcurrentExecutionCount
    latencyExecute latencyExecute_mean latencyTotal latencyTotal_mean
    propertyValue_circuitBreakerRequestVolumeThreshold propertyValue_circuitBreakerSleepWindowInMilliseconds
    propertyValue_circuitBreakerErrorThresholdPercentage propertyValue_circuitBreakerForceOpen
    propertyValue_circuitBreakerForceClosed propertyValue_executionIsolationStrategy
    propertyValue_executionIsolationThreadTimeoutInMilliseconds propertyValue_requestCacheEnabled
    propertyValue_executionIsolationThreadInterruptOnTimeout propertyValue_requestLogEnabled
    propertyValue_executionIsolationSemaphoreMaxConcurrentRequests
    propertyValue_fallbackIsolationSemaphoreMaxConcurrentRequests
    propertyValue_metricsRollingStatisticalWindowInMilliseconds
"""


async def test_without_the_token_there_is_a_page_but_no_data(administered, raw_origin):
    sidecar = await administered(await raw_origin(), top=WITH_TOKEN)
    page = await sidecar.ask("GET", "/", token=None)
    assert page.status == 401
    assert "Sign in" in await page.text()
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert (await sidecar.ask("GET", "/")).status == 200
    assert (await sidecar.ask("GET", "/assets/main.js", token=None)).status == 200
    assert (await sidecar.ask("GET", "/assets/..%2Fpage.py", token=None)).status == 404
    for path in ("/api/view", "/hystrix.stream", "/actuator/hystrix.stream"):
        assert (await sidecar.ask("GET", path, token="wrong")).status == 401


async def test_the_hystrix_stream_tells_what_happened(administered, raw_origin):
    origin = await raw_origin(200, 500, 500, hang)
    route = "timeout: 2s\nretry: off\nbreaker: {min_calls: 4, failure_rate: 60%, open_for: 1m}"
    sidecar = await administered(origin, route, WITH_TOKEN)
    for _ in range(6):
        await sidecar.call()

    events = await eventually(
        lambda: events_of(f"{sidecar.admin_url}/actuator/hystrix.stream", TOKEN),
        lambda events: events["main"]["rollingCountShortCircuited"] == 2,
    )
    event = events["main"]
    assert all(event[field] is not None for field in NEEDED.split())
    assert not any(isinstance(value, float) for value in event.values())  # Turbine would not add them.
    expected = {
        "isCircuitBreakerOpen": True,
        "requestCount": 4,
        "errorCount": 3,
        "errorPercentage": 75,
        "rollingCountSuccess": 1,
        "rollingCountFailure": 2,
        "rollingCountTimeout": 1,
        "rollingCountExceptionsThrown": 5,
        "propertyValue_circuitBreakerRequestVolumeThreshold": 4,
        "propertyValue_circuitBreakerErrorThresholdPercentage": 60,
        "propertyValue_circuitBreakerSleepWindowInMilliseconds": 60_000,
        "propertyValue_executionIsolationThreadTimeoutInMilliseconds": 2000,
    }
    assert {field: event[field] for field in expected} == expected
    assert event["latencyExecute"]["100"] >= 2000


async def test_a_stream_ends_when_its_token_is_replaced(administered, raw_origin):
    sidecar = await administered(await raw_origin(), top=WITH_TOKEN)
    async with aiohttp.request(
        "GET", f"{sidecar.admin_url}/hystrix.stream", headers=bearing(TOKEN)
    ) as stream:
        sidecar.path.write_text(sidecar.path.read_text().replace(TOKEN, "another"))
        await sidecar.ask("POST", "/api/reload")
        assert b"HystrixCommand" in await asyncio.wait_for(stream.read(), 10)


class Feed:
    """Serves a document of the given size both ways, and counts how often it is made."""

    def __init__(self, size):
        self.size, self.made, self.transports = size, 0, []
        self.feeds = feeds.Feeds(Access(lambda: None))

    async def produce(self):
        self.made += 1
        return b" " * self.size

    async def handle(self, request):
        self.transports.append(request.transport)
        return await getattr(self.feeds, request.path[1:])(request, "key", self.produce)


async def test_readers_share_one_document(origin, monkeypatch):
    monkeypatch.setattr(feeds, "_SHARED_FOR", 60)
    feed = Feed(10)
    url = await origin(feed.handle)
    for query, made in (("", 1), ("", 1), ("?fresh", 2), ("", 2)):
        async with aiohttp.request("GET", f"{url}/document{query}") as response:
            assert (len(await response.read()), feed.made) == (10, made)


@pytest.mark.parametrize("kind", ["stream", "document"])
async def test_a_stalled_reader_has_nothing_queued_for_it_and_is_dropped(origin, monkeypatch, kind):
    monkeypatch.setattr(feeds, "STALLED_AFTER", 0.3)
    feed = Feed(32 * 2**20)
    port = int((await origin(feed.handle)).rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as reader:
        reader.sendall(f"GET /{kind} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        await until(lambda: feed.transports)
        transport, buffered = feed.transports[0], [0]
        await until(lambda: transport.is_closing() or buffered.append(transport.get_write_buffer_size()))
    assert max(buffered) < 256 * 1024
    assert feed.made == 1


async def test_streams_are_limited_and_a_closed_one_frees_its_place(origin, monkeypatch):
    monkeypatch.setattr(feeds, "MOST_STREAMS", 1)
    url = await origin(Feed(10).handle) + "/stream"

    async def status():
        async with aiohttp.request("GET", url) as response:
            return response.status

    async with aiohttp.request("GET", url):
        assert await status() == 503
    await eventually(status, lambda status: status == 200)
