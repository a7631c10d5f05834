"""What the proxy changes in a request and in its answer."""

import logging
import time
from email.utils import parsedate_to_datetime

import pytest

from support.wire import response, until

SPOOFED = {
    "X-Forwarded-For": "9.9.9.9",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-Host": "a",
    "Forwarded": "for=x",
}


def forwarded(seen):
    return [seen.header(name) for name in SPOOFED]


async def test_the_upstream_is_told_who_called(raw_origin, proxy):
    upstream = await raw_origin()
    sidecar = await proxy(upstream)
    for headers in (None, SPOOFED):
        await sidecar.call(headers=headers)
    first, second = upstream.requests
    assert forwarded(first) == ["127.0.0.1", "http", "shop.test", None]
    assert forwarded(second) == ["9.9.9.9, 127.0.0.1", "https", "a", "for=x"]
    assert first.header("Via") == "1.1 sidefuse"
    assert len({first.header("X-Request-Id"), second.header("X-Request-Id"), None}) == 3


@pytest.mark.parametrize(
    ("route", "expected"),
    [("", ["127.0.0.1", "http", "shop.test", None]), ("forwarded_headers: off", [None] * 4)],
)
async def test_an_untrusted_caller_is_not_believed(raw_origin, proxy, caplog, route, expected):
    upstream = await raw_origin()
    sidecar = await proxy(upstream, route, "trusted_proxies: [10.0.0.0/8]")
    for _ in range(2):
        await sidecar.call(headers=SPOOFED)
    assert forwarded(upstream.requests[1]) == expected
    assert [record.levelno for record in caplog.records if "trusted_proxies" in record.message] == [
        logging.WARNING
    ]


@pytest.mark.parametrize(
    "headers",
    [{"X-Request-Timeout-Ms": "2s"}, {"X-Request-Timeout-Ms": "-1"}, {"X-Sidefuse-Max-Attempts": "0"}],
)
async def test_an_illegible_wish_is_refused(raw_origin, proxy, headers):
    answer = await (await proxy(await raw_origin())).call(headers=headers)
    assert answer.status == 400
    assert next(iter(headers)) in answer.json()["detail"]


@pytest.mark.parametrize(
    ("route", "host"),
    [
        ("", "shop.test"),
        ("preserve_host: false", None),
        ("headers: {request: {set: {Host: api.test}}}", "api.test"),
    ],
)
async def test_the_host_that_is_sent(raw_origin, proxy, route, host):
    upstream = await raw_origin()
    await (await proxy(upstream, route)).call()
    assert upstream.requests[0].header("Host") == (host or f"127.0.0.1:{upstream.port}")


async def test_header_edits(raw_origin, proxy):
    upstream = await raw_origin(response(200, b"", {"Server": "x", "X-Frame": "old"}), b"rubbish")
    route = """
        headers:
          request: {set: {Authorization: Bearer ours}, remove: [cookie]}
          response: {set: {X-Frame: deny}, remove: [SERVER]}
    """
    sidecar = await proxy(upstream, route)
    answer = await sidecar.call(headers=[("authorization", "1"), ("AUTHORIZATION", "2"), ("Cookie", "c")])
    assert [upstream.requests[0].header(name) for name in ("Authorization", "Cookie")] == [
        "Bearer ours",
        None,
    ]
    assert (answer.header("X-Frame"), answer.header("Server")) == ("deny", None)
    failed = await sidecar.call()
    assert (failed.status, failed.header("X-Frame")) == (502, "deny")
    assert sidecar.state().traffic.from_proxy == {502: 1}


@pytest.mark.parametrize(
    ("base", "rewrite", "asked", "sent"),
    [
        ("/v1/", "off", "/api/a?q", "/v1/api/a?q"),
        ("", "{prefix: /}", "/api", "/"),
        ("", "{prefix: /}", "/api?q=/x", "/?q=/x"),
        ("", "{prefix: /}", "/api/a%2Fb/", "/a%2Fb/"),
        ("/v1", "{prefix: /new}", "/%61pi/%7e?", "/v1/new/%7e?"),
        ("/v1", "{path: /top}", "/api/a?n=1", "/v1/top?n=1"),
    ],
)
async def test_paths_are_rewritten(raw_origin, proxy, base, rewrite, asked, sent):
    upstream = await raw_origin()
    await (await proxy(upstream.url + base, f"match: {{path: /api}}\nrewrite: {rewrite}")).call("GET", asked)
    assert upstream.requests[0].head.target.decode() == sent


@pytest.mark.parametrize(
    ("route", "method", "status"),
    [
        ("match: {path: /other}", "GET", 404),
        ("retry: off", "GET", 502),
        ("retry: off", "CONNECT", 405),
        ("retry: off\nfallback: [{static: {text: hi}}]", "GET", 200),
        ("retry: off\nidempotent: always\nfallback: [queue]", "PUT", 202),
    ],
)
async def test_the_proxys_own_answers_have_a_date(proxy, closed_port, route, method, status):
    top = "stores: {queue: {path: queue.db}}" if "queue" in route else ""
    sidecar = await proxy(f"http://127.0.0.1:{closed_port}", route, top)
    began = int(time.time())
    answer = await sidecar.call(method, "shop.test:443" if method == "CONNECT" else "/")
    assert answer.status == status
    assert began <= parsedate_to_datetime(answer.header("Date")).timestamp() <= time.time()


@pytest.mark.parametrize(
    ("method", "given", "sent"),
    [
        ("OPTIONS", "1", "0"),
        ("TRACE", "010", "9"),
        ("TRACE", "9" * 5000, str(2**31 - 2)),
        ("OPTIONS", "-1", "-1"),
        ("GET", "0", "0"),
    ],
    ids=range(5),
)
async def test_max_forwards_counts_down(raw_origin, proxy, method, given, sent):
    upstream = await raw_origin()
    await (await proxy(upstream)).call(method, headers={"Max-Forwards": given})
    assert upstream.requests[0].header("Max-Forwards") == sent


async def test_with_no_forward_left_the_proxy_answers(raw_origin, proxy):
    upstream = await raw_origin()
    sidecar = await proxy(upstream)
    headers = {"Max-Forwards": "0", "Via": "1.1 front", "Cookie": "secret", "Authorization": "secret"}
    options, trace = [await sidecar.call(method, "/a", headers) for method in ("OPTIONS", "TRACE")]
    assert (options.status, options.header("Content-Length")) == (200, "0")
    assert trace.header("Content-Type") == "message/http"
    assert trace.body == b"TRACE /a HTTP/1.1\r\nHost: shop.test\r\nMax-Forwards: 0\r\nVia: 1.1 front\r\n\r\n"
    assert (upstream.requests, sidecar.state().traffic.from_proxy) == ([], {200: 2})


async def test_via_names_the_version_that_was_received(raw_origin, proxy):
    upstream = await raw_origin()
    wire = await (await proxy(upstream)).connect()
    wire.send(b"GET / HTTP/1.1\r\nHost: a\r\n\r\nGET / HTTP/1.0\r\n\r\n")
    await until(lambda: len(upstream.requests) == 2)
    assert [seen.header("Via") for seen in upstream.requests] == ["1.1 sidefuse", "1.0 sidefuse"]
