import re

import pytest

from support.policies import invoke, one_route

SHOP = """\
defaults:
  timeout: 2s
routes:
  - name: all
    upstream: http://shop:8000
  - name: products
    match: {path: /products, host: shop.example}
    upstream: http://catalog:8000/v2
    rewrite: {prefix: /items}
    timeout: {attempt: 500ms}
    fallback: [{route: top}]
  - name: top
    match: off
    upstream: http://ranking
    timeout: 1s
    retry: {attempts: 2}
"""


@pytest.fixture
def explain(tmp_path):
    def run(text, *arguments, status=0):
        (tmp_path / "p.yaml").write_text(text)
        result = invoke("explain", tmp_path / "p.yaml", *arguments)
        assert result.exit_code == status, result.output
        return re.sub(" +", " ", result.output)

    return run


def test_a_read(explain):
    text = explain(SHOP, "get", "http://SHOP.example/products/a%2Fb é?x=1")
    assert text.startswith("Route products (")
    for line in (
        "the host fits shop.example and the path is /products or lies below it",
        "Route all fits too",
        "GET http://catalog:8000/v2/items/a%2Fb%20%C3%A9?x=1\n",
        "retried on connect, reset, timeout, 502-504.",
        "On this route: an answer begins within 2s, and it takes at most 3 attempts.",
        "falls back on: an answer begins within 3s, and it takes at most 5 attempts.",
        "timeout.total 2s defaults, line 2\n",
        "timeout.attempt 500ms route, line 10\n",
        "retry.budget.share 100% built in\n",
    ):
        assert line in text


def test_a_write(explain):
    text = explain(SHOP, "POST", "/products", "-H", "Host: shop.example")
    assert "of which at most 1 can reach an upstream" in text
    assert "given up on after 500ms" in text
    assert "route top: skipped" in text


@pytest.mark.parametrize(
    ("keys", "request_", "verdict", "retried"),
    [
        ("", ["POST", "/"], "No.", "connect."),
        ("", ["PUT", "/"], "Yes.", "connect, reset, 502-503."),
        ("idempotent: key", ["POST", "/"], "No.", "connect."),
        ("idempotent: key", ["POST", "/", "-H", "Idempotency-Key: 1"], "Yes.", "connect, reset, 502-504."),
        ("idempotent: key, fallback: [queue]", ["POST", "/"], "Yes.", "connect, reset, 502-504."),
        (
            "idempotent: key, headers: {request: {remove: [Idempotency-Key]}}",
            ["POST", "/", "-H", "Idempotency-Key: 1"],
            "No.",
            "connect.",
        ),
        ("idempotent: never", ["GET", "/"], "No.", "connect."),
        ("rewrite: {method: POST}", ["GET", "/"], "No.", "connect."),
    ],
)
def test_whether_it_may_be_sent_twice(explain, keys, request_, verdict, retried):
    text = explain(one_route(keys, "stores: {queue: {path: q.db}}"), *request_)
    assert f"twice?\n {verdict}" in text
    assert f"retried on {retried}" in text


@pytest.mark.parametrize(("attempts", "is_held_back"), [(3, True), ("until_deadline", False)])
def test_whether_a_queue_upstream_holds_retries_back(explain, attempts, is_held_back):
    keys = f"concurrency: adaptive, timeout: {{attempt: 1s}}, retry: {{attempts: {attempts}}}"
    text = explain(one_route(keys), "GET", "/")
    assert ("nor retried after a timeout" in text) == is_held_back


def test_a_caller_can_lower_the_worst_case(explain):
    headers = ["-H", "X-Request-Timeout-Ms: 300", "-H", "X-Sidefuse-Max-Attempts: 2"]
    assert "within 300ms, and it takes at most 2 attempts" in explain(SHOP, "GET", "/", *headers)


def test_requests_that_no_route_takes(explain):
    assert "404" in explain(one_route("match: {path: /a}"), "GET", "/ab", status=1)
    for path in ("/a/%2e%2e/products", "/products/../products/a"):
        assert "400" in explain(SHOP, "GET", f"http://shop.example{path}", status=1)
    assert "404" in explain(SHOP, "GET", "http://elsewhere/", "--proxied", status=1)
    assert "Route all" in explain(SHOP, "GET", "http://shop:8000/", "--proxied")
    assert "expected a URL" in explain(SHOP, "GET", "shop/a", status=2)


def test_the_listener_is_named_or_found_by_its_port(explain):
    text = one_route("match: {listener: out}", "listen: {in: '0.0.0.0:81', out: '127.0.0.1:82'}")
    assert "name one of in, out" in explain(text, "GET", "/", status=2)
    assert "Route a" in explain(text, "GET", "http://localhost:82/")
    assert "404" in explain(text, "GET", "/", "--listener", "in", status=1)


def test_it_names_the_headers_that_a_route_step_withholds(explain):
    request = "GET", "http://shop.example/products", "-H", "X-Api-Key: hunter2", "-H", "Accept: */*"
    assert "unless named in `share_headers`: X-Api-Key.\n" in explain(SHOP, *request)
    assert "Withheld" not in explain(
        SHOP.replace("route: top", "route: top, share_headers: [X-Api-Key]"), *request
    )


def test_secrets_stay_hidden(explain, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    text = """\
stores: {queue: {path: q.db}}
routes:
  - name: a
    upstream: https://hooks.example/${KEY}
    idempotent: always
    headers: {request: {set: {Authorization: Bearer hunter2, Accept: 'a/${KEY}'}}}
    fallback:
      - static: {text: "${KEY}"}
      - queue: {publish: {url: "amqp://u:hunter2@mq", routing_key: a}}
"""
    output = explain(text, "POST", "/")
    assert "Authorization: (hidden), Accept: a/${KEY}" in output
    assert "hunter2" not in output


@pytest.mark.parametrize(
    ("match", "status"),
    [
        ("regex: '/a|/${KEY}'", 0),
        ("regex: '/a|/${KEY}', methods: POST", 1),
        ("path: /a, host: '${KEY}.example'", 1),
    ],
)
def test_a_match_gives_no_secret_away(explain, monkeypatch, match, status):
    monkeypatch.setenv("KEY", "hunter2")
    text = explain(one_route(f"match: {{{match}}}"), "GET", "/a", status=status)
    assert "${KEY}" in text
    assert "hunter2" not in text


@pytest.mark.parametrize(
    ("rewrite", "target"),
    [
        ("path: '/send?key=${KEY}&to=me'", "/send?key=(hidden)&to=(hidden)"),
        ("path: '/send?key=hunter2'", "/send?key=(hidden)"),
        ("path: '/send;sid=hunter2?page=2&v=${KEY}'", "/send;sid=(hidden)?page=2&v=${KEY}"),
        ("path: '/bot${KEY}/send'", "/bot${KEY}/send?x=1"),
        ("prefix: '/${KEY}'", "/${KEY}/a?x=1"),
    ],
)
def test_a_rewrite_gives_no_secret_away(explain, monkeypatch, rewrite, target):
    monkeypatch.setenv("KEY", "hunter2")
    text = explain(one_route(f"rewrite: {{{rewrite}}}"), "GET", "/a?x=1")
    assert f"GET http://service:8000{target}\n" in text
    assert "hunter2" not in text


@pytest.mark.parametrize(
    ("keys", "row"),
    [
        ("", "breaker.open_for automatic built in"),
        ("breaker: {consecutive_failures: 3}", "breaker.open_for 5s built in"),
        ("breaker: {window: 10 calls}", "breaker.min_calls 10 built in"),
        ("concurrency: '${UNSET:-off}'", "concurrency ${UNSET:-off} route"),
    ],
)
def test_a_setting_is_shown_as_it_acts(explain, keys, row):
    assert row in explain(one_route(keys), "GET", "/")


def test_a_write_that_is_always_queued_does_not_wait_for_the_upstream(explain):
    policy = one_route("idempotent: key, fallback: [{queue: {}, on: always}]", "stores: {queue: {path: q}}")
    assert "gets 202 once the write is stored" in explain(policy, "POST", "/")
    assert "202" not in explain(policy, "GET", "/").partition("Worst case")[2]


def test_a_grpc_deadline_bounds_the_worst_case(explain):
    text = explain(
        one_route(), "POST", "/a.B/C", "-H", "Content-Type: application/grpc", "-H", "grpc-timeout: 2S"
    )
    assert "an answer begins within 2s" in text
    assert "is cut only when its grpc-timeout ends." in text


def test_a_request_with_no_route_is_told_which_came_close(explain):
    policy = one_route("match: {path: /orders, methods: [POST], headers: {X-Key: hunter2}}")
    text = explain(policy, "GET", "/orders/1", status=1)
    assert "takes this path, but only if" in text
    assert "the method is POST" in text
    assert "hunter2" not in text
    assert "takes this path" not in explain(policy, "GET", "/other", status=1)


def test_a_grpc_call_is_told_of_its_own_outcomes_and_steps(explain):
    policy = one_route("idempotent: always, fallback: [{static: {}, methods: POST}]")
    text = explain(policy, "POST", "/a.B/C", "-H", "Content-Type: application/grpc")
    assert re.search("It is retried on .*grpc_unavailable", text)
    assert "1. static: skipped, since it cannot answer a gRPC call." in text
    assert "there is no deadline" in text
    assert "is never cut" in text
    assert "timeout.total off built in" in text
    assert "grpc_unavailable" not in explain(policy, "POST", "/a.B/C")


def test_it_says_whose_response_a_cache_gives(explain):
    text = one_route("fallback: [cache]")
    query = explain(text, "QUERY", "/")
    assert "this QUERY may be repeated" in query
    assert "own last response, or one that the upstream marked public, up to 10m old." in query
    assert "own last response, up to 10m old." in explain(text, "PROPFIND", "/")
    assert "refuses a kept response" in explain(text, "GET", "/", "-H", "Cache-Control: no-cache")
