"""Members that still run Hystrix."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.admin.hystrix import PERCENTILES
from proxy.fleet.jvm import read_stream
from proxy.telemetry.recent import add_buckets, percentile_ms
from support.fleets import FLEET_TOKEN, Jvm, events_of, eventually, hystrix_command

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"


class Pieces:
    def __init__(self, *pieces):
        self.pieces = list(pieces)

    async def read(self, _):
        return self.pieces.pop(0) if self.pieces else b""


def route_from(*pieces):
    published = []
    asyncio.run(read_stream(Pieces(*pieces), published.append))
    return published[0]["routes"][0]


def frame(**changes):
    return f"data: {json.dumps(hystrix_command(**changes))}\r\n\r\n".encode()


@given(st.integers(1, len(frame()) - 1))
def test_an_event_may_be_cut_anywhere(at):
    assert route_from(frame()[:at], frame()[at:]) == route_from(frame())


@given(st.lists(st.integers(-1, 200_000), min_size=9, max_size=9), st.integers(1, 100_000))
def test_percentiles_become_a_histogram_of_every_call(values, calls):
    percentiles = dict(zip(PERCENTILES, values, strict=True))
    recent = route_from(frame(latencyExecute=percentiles, rollingCountSuccess=calls))["recent"]
    counts = [count for _, count in recent["latency"]["buckets"]]
    assert min(counts) > 0
    assert sum(counts) == calls + 20


def test_the_histogram_gives_the_percentiles_back_and_the_window_is_scaled():
    recent = route_from(frame(propertyValue_metricsRollingStatisticalWindowInMilliseconds=5000))["recent"]
    counts = add_buckets([recent["latency"]["buckets"]])
    assert [percentile_ms(counts, share) for share in (0.5, 0.9, 0.99)] == [20, 60, 200]
    assert (recent["rate"], recent["counts"]["successes"]) == (24, 160)


async def test_jvms_are_merged_and_never_get_the_sidecars_token(fleet, origin):
    name = "Stock#get(<b>)"
    jvms = [Jvm(hystrix_command(name=name)) for _ in range(2)]
    urls = [await origin(jvm.handle) + "/hystrix.stream" for jvm in jvms]
    watching = await fleet(*urls, token="for-sidecars", hystrix_authorization="Basic dTpw")
    await watching.until_states("live", "live")
    jvms[0].events[0] |= {"isCircuitBreakerOpen": True, "rollingCountSuccess": 0}

    view = await eventually(
        watching.view, lambda view: view["routes"][0]["hosts"] == {"open": 1, "closed": 1}
    )
    assert view["routes"][0]["recent"]["rate"] == 16
    assert view["routes"][0]["breaker"]["transitions"][-1]["target"] == "open"
    assert jvms[0].authorizations == ["Basic dTpw"]
    # Hystrix's dashboard would take the markup as such, and divides these by the hosts.
    event = (await events_of(f"{watching.url}/turbine.stream", FLEET_TOKEN))["Stock#get(_b_)"]
    assert (event["requestCount"], event["errorPercentage"], event["latencyExecute"]["50"]) == (120, 120, 40)


async def test_a_jvm_cannot_be_forced_and_the_result_says_so(fleet, origin):
    watching = await fleet(await origin(Jvm(hystrix_command()).handle) + "/hystrix.stream")
    await watching.until_states("live")
    done = await watching.ask("POST", "/api/breakers/GetStock/force-open")
    assert (await done.json())["results"][0]["detail"] == "a Hystrix stream can only be read"


async def test_a_sidecars_own_stream_reads_back(fleet, administered, raw_origin):
    sidecar = await administered(await raw_origin())
    await sidecar.call()
    watching = await fleet(f"{sidecar.admin_url}/hystrix.stream")
    await eventually(
        watching.view, lambda view: any(each["recent"]["counts"]["successes"] for each in view["routes"])
    )


@pytest.mark.parametrize(
    "body",
    [b"data: {\n", b"x" * 200_000, frame(requestCount="many"), frame(latencyExecute_mean=10**400)],
    ids=len,
)
async def test_rubbish_in_a_stream_is_shown_as_such(fleet, raw_origin, body):
    watching = await fleet((await raw_origin(HEAD + body)).url + "/hystrix.stream")
    assert not (await watching.until_states("garbled"))["routes"]
