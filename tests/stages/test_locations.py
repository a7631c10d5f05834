"""Redirects and cookies lead the caller back to the service, through the proxy."""

import aiohttp
import pytest
from aiohttp import web

from support.wire import response

TLS_IN_FRONT = {"X-Forwarded-Proto": "https"}


@pytest.fixture
def mapped(raw_origin, proxy):
    """The caller's copy of a header that the upstream gave."""

    async def ask(name, given, route, target="/api/old", headers=None, status=302, method="GET", top=""):
        upstream = await raw_origin()
        endpoint = f"127.0.0.1:{upstream.port}"
        upstream.play(response(status, b"", {name: given.replace("ENDPOINT", endpoint)}))
        answer = await (await proxy(upstream, route, top)).call(method, target, headers)
        return answer.header(name).replace(endpoint, "ENDPOINT")

    return ask


def rewriting(inner, outer="/api"):
    return f"match: {{path: {outer}}}\nrewrite: {{prefix: {inner}}}\npreserve_host: false"


@pytest.mark.parametrize(
    ("inner", "given", "expected"),
    [
        ("/v1", "http://ENDPOINT/v1/next?a", "http://shop.test/api/next?a"),
        ("/v1", "//ENDPOINT/v1/next", "http://shop.test/api/next"),
        ("/v1", "http://ENDPOINT/login", "http://shop.test/login"),
        ("/v1", "https://SHOP.test:443/v1/next", "https://SHOP.test:443/api/next"),
        ("/v1", "/v1/next", "/api/next"),
        ("/v1", "/v1?a", "/api?a"),
        ("/v1", "/v10", "/v10"),
        ("/v1", "next", "next"),
        ("/v1", "https://ENDPOINT/v1/next", "https://ENDPOINT/v1/next"),
        ("/v1", "http://elsewhere.test/v1/next", "http://elsewhere.test/v1/next"),
        ("/v1", "http://shop.test.elsewhere.test/v1/next", "http://shop.test.elsewhere.test/v1/next"),
        ("/", "/login", "/api/login"),
        ("/", "/apiary", "/api/apiary"),
        ("/", "//elsewhere.test/a", "//elsewhere.test/a"),
        # From a service that knows its public prefix.
        ("/", "/api/login", "/api/login"),
        ("/", "http://shop.test/api?a", "http://shop.test/api?a"),
        ("/api/v1", "/api/v1/next", "/api/next"),
        ("/api/v1", "/api/next", "/api/next"),
    ],
)
async def test_a_location(mapped, inner, given, expected):
    assert await mapped("Location", given, rewriting(inner)) == expected


async def test_a_service_may_have_a_path_of_its_own_like_the_public_prefix(mapped):
    assert await mapped("Location", "/api/a/", rewriting("/"), "/api/api/a") == "/api/api/a/"


@pytest.mark.parametrize("rest", ["//elsewhere.test", "/\\elsewhere.test", "/\t/elsewhere.test"])
async def test_a_path_never_turns_into_a_host(mapped, rest):
    assert await mapped("Location", "/v1" + rest, rewriting("/v1", "/")) == "/." + rest


@pytest.mark.parametrize("status", [201, 202, 308])
@pytest.mark.parametrize(
    "headers", [TLS_IN_FRONT, {"X-Forwarded-Proto": "HTTPS, http"}, {"Forwarded": "for=a;proto=https, for=b"}]
)
async def test_behind_a_tls_balancer(mapped, headers, status):
    location = await mapped(
        "Location", "http://ENDPOINT/v1/a", rewriting("/v1"), headers=headers, status=status
    )
    assert location == "https://shop.test/api/a"


@pytest.mark.parametrize(
    ("method", "given", "expected"),
    [
        ("GET", "http://shop.test/next", "https://shop.test/next"),
        ("POST", "http://shop.test/api/old", "https://shop.test/api/old"),
        ("GET", "http://shop.test/api/old", "http://shop.test/api/old"),  # Mapped, it would loop.
        ("GET", "http://shop.test:81/next", "http://shop.test:81/next"),
    ],
)
async def test_a_service_that_is_given_the_host_but_does_not_know_of_the_tls(mapped, method, given, expected):
    assert await mapped("Location", given, "", headers=TLS_IN_FRONT, method=method) == expected


async def test_what_a_caller_says_of_itself_is_not_believed(mapped):
    distrust = "trusted_proxies: [10.0.0.0/8]"
    assert await mapped("Location", "http://ENDPOINT/a", "", headers=TLS_IN_FRONT, top=distrust) == (
        "http://shop.test/a"
    )
    renamed = TLS_IN_FRONT | {"X-Forwarded-Host": "public.test"}
    assert await mapped("Location", "http://ENDPOINT/v1/a", rewriting("/v1"), headers=renamed) == "/api/a"


@pytest.mark.parametrize(
    ("inner", "given", "expected"),
    [
        ("/v1", "a=Path=/v1; Path=/v1; HttpOnly", "a=Path=/v1; Path=/api; HttpOnly"),
        ("/v1", "a=b;path=/v1/", "a=b;path=/api/"),
        ("/v1", "a=b; PATH = /v1/cart ; Secure", "a=b; PATH = /api/cart ; Secure"),
        ("/v1", "a=b; Path=/v10", "a=b; Path=/v10"),
        ("/v1", "a=b", "a=b"),
        ("/v1/shop", "a=b; Path=/v1", "a=b; Path=/api"),
        ("/api/v1", "a=b; Path=/api", "a=b; Path=/api"),
        ("/", "a=b; Path=/cart", "a=b; Path=/api/cart"),
        ("/", "a=b; Path=/api/cart", "a=b; Path=/api/cart"),
        ("/", "__Host-a=b; Path=/; Secure", "__Host-a=b; Path=/; Secure"),
    ],
)
async def test_a_cookies_path(mapped, inner, given, expected):
    assert await mapped("Set-Cookie", given, rewriting(inner), status=200) == expected


async def test_a_real_client_logs_in_through_a_rewrite(origin, proxy):
    async def service(request):
        if request.path == "/v1/login":
            answer = web.Response(status=303, headers={"Location": str(request.url.with_path("/v1/me"))})
            answer.set_cookie("user", "ann", path="/v1")
            answer.set_cookie("theme", "dark", path="/v1/me")
            return answer
        return web.json_response(dict(request.cookies))

    sidecar = await proxy(await origin(service), rewriting("/v1"))
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
        answer = await session.post(sidecar.url + "/api/login")
        assert str(answer.url) == sidecar.url + "/api/me"
        assert await answer.json() == {"user": "ann", "theme": "dark"}
