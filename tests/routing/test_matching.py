"""Which route a request gets."""

import pytest

MATCHES = {
    "everything": "{}",
    "products": "{path: /products}",
    "reviews": "{path: /products/reviews/}",
    "writes": "{path: /products, methods: [POST, PUT]}",
    "beta-writes": "{path: /products, methods: [POST], headers: {X-Beta: 'yes'}}",
    "one": "{regex: '/products/[0-9]+'}",
    "first": "{exact: /products/1}",
    "cafe": "{path: /café}",
    "api": "{host: api.test, path: /v1}",
    "api-port": "{host: 'api.test:8443'}",
    "tenants": "{host: '*.shop.test'}",
    "eu-tenants": "{host: '*.eu.shop.test'}",
}


def policy(url, matches, top=""):
    route = "  - {name: %s, upstream: '%s', match: %s, headers: {response: {set: {X-Route: %s}}}}"
    return "\n".join([top, "routes:", *(route % (name, url, match, name) for name, match in matches)])


@pytest.mark.parametrize("order", [list, reversed])
async def test_the_most_specific_route_wins_whatever_the_order(raw_origin, proxy, order):
    sidecar = await proxy(policy=policy((await raw_origin()).url, order(MATCHES.items())))
    cases = [
        ("GET", "/", None, "everything"),
        ("OPTIONS", "*", None, "everything"),
        ("GET", "/productsale", None, "everything"),
        ("GET", "/products%2F1", None, "everything"),
        ("GET", "/products?a=/b", None, "products"),
        ("GET", "/%70roducts/", None, "products"),
        ("GET", "/products/12/a/b/c/d/e/f/g/h", None, "products"),
        ("POST", "/products/reviews/1", None, "reviews"),
        ("PUT", "/products/a", {"X-Beta": "yes"}, "writes"),
        ("POST", "/products", {"x-beta": "yes"}, "beta-writes"),
        ("POST", "/products/12", None, "one"),
        ("GET", "/products/1?a", None, "first"),
        ("GET", "/caf%C3%A9/menu", None, "cafe"),
        ("GET", "/v1/a", {"Host": "API.test.:80"}, "api"),
        ("GET", "/products", {"Host": "api.test"}, "products"),
        ("GET", "/v1/a", {"Host": "api.test:8443"}, "api-port"),
        ("GET", "/products/1", {"Host": "a.b.shop.test"}, "tenants"),
        ("GET", "/", {"Host": "a.eu.shop.test"}, "eu-tenants"),
        ("GET", "/", {"Host": "[::1]"}, "everything"),
    ]
    assert [(*case[:3], (await sidecar.call(*case[:3])).header("X-Route")) for case in cases] == cases


async def test_no_route_is_a_404(raw_origin, proxy):
    sidecar = await proxy(await raw_origin(), "match: {path: /a}")
    answer = await sidecar.call("GET", "/b")
    assert (answer.status, answer.json()["reason"], answer.json()["route"]) == (404, "no_route", None)
    assert sidecar.sidecar.routes.unrouted.from_proxy == {404: 1}


async def test_a_whole_url_goes_only_to_the_host_that_it_names(raw_origin, proxy):
    upstream = await raw_origin()
    sidecar = await proxy(policy=policy(upstream.url, [("any", "{}"), ("api", "{host: api.test}")]))
    urls = ["http://api.test/a?b", f"{upstream.url}?q", "http://other.test/", "http://127.0.0.1/"]
    routes = [(await sidecar.call("GET", url, {"Host": "api.test"})).header("X-Route") for url in urls]
    assert routes == ["api", "any", None, None]
    assert [seen.head.target for seen in upstream.requests] == [b"/a?b", b"/?q"]


async def test_a_route_serves_only_its_own_listener(raw_origin, proxy):
    matches = [("in", "{listener: inbound}"), ("out", "{listener: outbound, path: /pay}")]
    listen = "listen: {inbound: '127.0.0.1:0', outbound: '127.0.0.1:0'}"
    sidecar = await proxy(policy=policy((await raw_origin()).url, matches, listen))
    calls = [("inbound", "/pay"), ("outbound", "/pay"), ("outbound", "/")]
    routes = [(await sidecar.call("GET", path, listener=name)).header("X-Route") for name, path in calls]
    assert routes == ["in", "out", None]
