"""Chains of static and route steps, through real sockets."""

import pytest

from support.origins import hang, hang_up
from support.wire import chunk, response, until

PLAIN = "retry: off\nbreaker: off\n"


def two_routes(first, second, step, main="", other=""):
    return f"""
        routes:
          - {{name: main, upstream: "{first.url}", retry: off, fallback: [{step}], {main}}}
          - {{name: other, upstream: "{second.url}", retry: off, match: off, {other}}}
    """


async def test_a_static_answer_has_none_of_the_failed_headers(proxy, raw_origin):
    failed = response(503, b"x", {"Content-Encoding": "gzip", "Set-Cookie": "a=b"})
    step = "fallback: [static: {json: {country: NO, on: [], name: Åse}, headers: {X-Tries: 5}}]"
    running = await proxy(await raw_origin(failed), PLAIN + step)
    answer = await running.call()
    assert (answer.status, answer.json()) == (200, {"country": "NO", "on": [], "name": "Åse"})
    assert {
        "Cache-Control": "no-store",
        "Content-Type": "application/json",
        "X-Tries": "5",
        "X-Sidefuse-Fallback": "static",
        "X-Sidefuse-Reason": "503",
    }.items() <= dict(answer.fields).items()
    assert answer.header("Content-Encoding") is answer.header("Set-Cookie") is None
    head = await running.call("HEAD")
    assert (head.body, head.header("Content-Length")) == (b"", str(len(answer.body)))


async def test_a_static_file_is_served_as_it_was_saved(proxy, raw_origin, tmp_path):
    page = "\ufeff<p>Stängt</p>\r\n".encode()
    (tmp_path / "closed.html").write_bytes(page)
    running = await proxy(
        await raw_origin(500), PLAIN + "fallback: [static: {file: closed.html, status: 503}]"
    )
    answer = await running.call()
    assert (answer.status, answer.body, answer.header("Content-Type")) == (503, page, "text/html")


async def test_a_write_gets_a_made_up_success_only_if_methods_names_it(proxy, raw_origin):
    steps = "fallback: [{static: {text: read}}, {static: {text: put}, methods: [PUT]}]"
    running = await proxy(await raw_origin(503), PLAIN + steps)
    assert (await running.call("POST", body=b"x")).status == 503
    assert (await running.call("PUT", body=b"x")).body == b"put"


@pytest.mark.parametrize(
    ("step", "body"), [(404, b"missing"), (500, b"any"), (hang_up, b"any"), (hang, b"slow"), (403, b"")]
)
async def test_the_first_step_whose_on_has_the_outcome_answers(proxy, raw_origin, step, body):
    steps = """
timeout: 200ms
fallback:
  - {static: {text: missing}, on: 404}
  - static: {text: slow, on: [timeout]}
  - static: {text: any}
"""
    running = await proxy(await raw_origin(step), PLAIN + steps)
    assert (await running.call()).body == body


async def test_the_fallback_answers_while_closed_and_while_open(proxy, raw_origin):
    upstream = await raw_origin(500)
    running = await proxy(
        upstream, "breaker: {failure_rate: 50%, open_for: 1m}\nfallback: [static: {text: x}]"
    )
    reasons = [(await running.call()).header("X-Sidefuse-Reason") for _ in range(25)]
    assert reasons == ["500"] * 20 + ["circuit_open"] * 5
    assert len(upstream.requests) == 20


async def test_falling_back_from_a_slow_body_leaves_nothing_open(proxy, raw_origin):
    upstream = await raw_origin(b"HTTP/1.1 500 X\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(b"slow"))
    running = await proxy(upstream, PLAIN + "concurrency: {max: 2}\nfallback: [static: {text: x}]")
    wire = await running.connect()
    assert {(await wire.call()).header("X-Sidefuse-Reason") for _ in range(300)} == {"500"}
    await until(lambda: not upstream.open)


@pytest.mark.parametrize(
    ("share", "seen"),
    [
        ("share_credentials: false", set()),
        ("share_headers: [x-API-key]", {"X-Api-Key"}),
        ("share_credentials: true", {"Authorization", "Cookie", "X-Api-Key", "Referer"}),
    ],
)
async def test_credentials_reach_another_upstream_only_if_shared(proxy, raw_origin, share, seen):
    first, second = await raw_origin(503), await raw_origin(response(200, b"top"))
    step = f"{{route: other, {share}}}"
    running = await proxy(policy=two_routes(first, second, step, main="rewrite: {path: /inner}"))
    secrets = dict.fromkeys(("Authorization", "Cookie", "X-Api-Key", "Referer"), "secret")
    answer = await running.call("GET", "/a?b", secrets | {"Accept": "text/csv", "Range": "bytes=0-"})
    assert (answer.body, answer.header("X-Sidefuse-Fallback")) == (b"top", "route")
    (asked,) = second.requests
    assert (asked.head.target, asked.header("X-Sidefuse-Reason")) == (b"/a?b", "503")
    assert {name for name in secrets if asked.header(name)} == seen
    for name in ("Accept", "Range", "Via", "X-Request-Id", "X-Forwarded-For"):
        assert asked.header(name) == first.requests[0].header(name) is not None


async def test_a_fallback_on_404_creates_what_is_missing(proxy, raw_origin):
    upstream = await raw_origin(404, response(201, b"made"))
    step = "{route: other, on: 404, methods: PUT}"
    running = await proxy(
        policy=two_routes(upstream, upstream, step, other="rewrite: {method: POST, path: /users}")
    )
    answer = await running.call("PUT", "/users/7", {"Authorization": "secret"}, b"ann")
    assert (answer.status, answer.header("X-Sidefuse-Reason")) == (201, "404")
    made = upstream.requests[1]
    assert (made.head.method, made.body, made.header("Authorization")) == (b"POST", b"ann", "secret")


async def test_when_no_step_answers_the_caller_gets_the_first_failure(proxy, raw_origin):
    first, second = await raw_origin(response(503, b"first")), await raw_origin(404)
    answer = await (await proxy(policy=two_routes(first, second, "route: other"))).call()
    assert (answer.status, answer.body, answer.header("X-Sidefuse-Fallback")) == (503, b"first", None)


async def test_a_fallback_route_has_its_own_time_breaker_and_fallbacks(proxy, raw_origin):
    first, second = await raw_origin(hang), await raw_origin(500)
    own = "breaker: {consecutive_failures: 1, open_for: 1m}, fallback: [static: {text: last}]"
    running = await proxy(policy=two_routes(first, second, "route: other", "timeout: 100ms", own))
    for _ in range(2):
        answer = await running.call()
        labels = answer.header("X-Sidefuse-Fallback"), answer.header("X-Sidefuse-Reason")
        assert (answer.body, labels) == (b"last", ("route", "timeout"))
    assert (len(first.requests), len(second.requests)) == (2, 1)


async def test_the_callers_deadline_bounds_a_fallback_route(proxy, raw_origin):
    first, second = await raw_origin(hang), await raw_origin(200)
    running = await proxy(policy=two_routes(first, second, "route: other"))
    assert (await running.call(headers={"X-Request-Timeout-Ms": "50"})).status == 504
    assert not second.requests


async def test_a_post_is_handed_on_only_if_named_and_unsent(proxy, raw_origin):
    first, second = await raw_origin(503), await raw_origin(200)
    named = await proxy(policy=two_routes(first, second, "{route: other, methods: POST}"))
    unnamed = await proxy(policy=two_routes(first, second, "route: other"))
    assert (await named.call("POST", body=b"sent")).status == 503
    await first.stop()
    await until(lambda: not first.open)
    assert (await unnamed.call("POST", body=b"unnamed")).status == 502
    assert (await named.call("POST", body=b"unsent")).status == 200
    assert [each.body for each in second.requests] == [b"unsent"]
