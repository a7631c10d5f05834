import asyncio

import pytest
from aiohttp import web

from support.origins import free_port
from support.wire import until

TRACE, PARENT = "5d1c7f0be2a94c3388f1a6d04b7e9c21", "7a3f90c1d25be846"
TRACED = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "shop=1"}


async def test_with_tracing_off_the_context_passes_unchanged(proxy, raw_origin):
    origin = await raw_origin()
    await (await proxy(origin)).call(headers=TRACED)
    assert {name: origin.requests[0].header(name) for name in TRACED} == TRACED


@pytest.mark.parametrize(("method", "name"), [("GET", "GET main"), ("X-4711", "HTTP main")])
async def test_a_collector_gets_a_span_for_the_call_and_for_each_attempt(
    running, origin, raw_origin, method, name
):
    otlp = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2")
    spans = []

    async def collect(request):
        for resource in otlp.ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            spans.extend(span for scope in resource.scope_spans for span in scope.spans)
        return web.Response()

    upstream = await raw_origin(503, 200)
    sidecar = await running(upstream, "idempotent: always", OTEL_EXPORTER_OTLP_ENDPOINT=await origin(collect))
    await sidecar.call(method, target="/cart?key=hunter2", headers=TRACED)
    sidecar.signal()
    assert await sidecar.exit_status() == 0

    first, second, call = spans
    assert (call.name, call.kind, call.parent_span_id.hex()) == (name, call.SPAN_KIND_SERVER, PARENT)
    assert first.parent_span_id == second.parent_span_id == call.span_id
    assert [span.status.code == span.status.STATUS_CODE_ERROR for span in spans] == [True, False, False]
    sent = [(each.header("traceparent"), each.header("tracestate")) for each in upstream.requests]
    assert sent == [(f"00-{TRACE}-{span.span_id.hex()}-01", "shop=1") for span in (first, second)]
    assert "hunter2" not in str(spans)


async def test_a_collector_that_is_down_harms_neither_calls_nor_the_exit(running, raw_origin):
    pytest.importorskip("opentelemetry.sdk")
    sidecar = await running(await raw_origin(), OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{free_port()}")
    assert (await sidecar.call()).status == 200
    sidecar.signal()
    assert await sidecar.exit_status() == 0


async def test_a_call_that_is_not_sampled_says_so_upstream(running, raw_origin):
    pytest.importorskip("opentelemetry.sdk")
    collector, upstream = await raw_origin(), await raw_origin()
    sidecar = await running(upstream, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
    await sidecar.call(headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
    sidecar.signal()
    await sidecar.exit_status()
    _, trace, _, flags = upstream.requests[0].header("traceparent").split("-")
    assert (trace, flags, collector.requests) == (TRACE, "00", [])


async def test_a_queued_write_is_delivered_within_its_callers_trace(running, raw_origin):
    pytest.importorskip("opentelemetry.sdk")
    collector, upstream = await raw_origin(), await raw_origin()
    route, top = "idempotent: key\nfallback: [queue: {on: always}]", "stores: {queue: {path: queue.db}}"
    sidecar = await running(upstream, route, top, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
    traces = [TRACE, TRACE[::-1]]
    await asyncio.gather(
        *[sidecar.call("POST", headers={"traceparent": f"00-{each}-{PARENT}-01"}) for each in traces]
    )
    await until(lambda: len(upstream.requests) == 2)
    sent = [each.header("traceparent").split("-") for each in upstream.requests]
    assert {trace for _, trace, _, _ in sent} == set(traces)
    assert PARENT not in {parent for _, _, parent, _ in sent}
