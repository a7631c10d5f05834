"""QUERY and WebDAV's safe methods are reads, as GET is."""

import pytest

from support.origins import hang
from support.wire import response

pytestmark = pytest.mark.parametrize(
    ("method", "body"),
    [("QUERY", b"q"), ("PROPFIND", b"q"), ("REPORT", b"q"), ("SEARCH", b"q"), ("TRACE", None)],
)


@pytest.mark.parametrize(("first", "route"), [(503, ""), (hang, "hedge: 20ms")], ids=["retried", "hedged"])
async def test_it_is_sent_again(proxy, raw_origin, method, body, first, route):
    upstream = await raw_origin(first, response(200, b"found"))
    assert (await (await proxy(upstream, route)).call(method, body=body)).body == b"found"
    assert upstream.requests[1].body == (body or b"")


async def test_a_fallback_answers_it_by_default(proxy, raw_origin, method, body):
    running = await proxy(await raw_origin(503), "retry: off\nfallback: [static: {text: fixed}]")
    assert (await running.call(method, body=body)).body == b"fixed"
