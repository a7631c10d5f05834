"""A path with `.` or `..` passes untouched, unless some server could take it out of its route."""

import asyncio
import posixpath
import re
from functools import partial
from urllib.parse import unquote

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from yarl import URL

from proxy.config.loader import parse_policy
from proxy.messages import NO_HEADERS, Call, Caller, Failure, Request, Response
from proxy.messages.paths import resource_path
from proxy.routing.router import Route, Router
from proxy.stages.rewrite import Rewrite
from support.wire import response, until

KEYS = ["/a/../b", "/a/.", "/a/%2e%2E/b", "/a%2F..%2Fb", "/a%5c..%5cb", "/a/..;x/b", "/a/./b//c/../d?e=/.."]

POLICY = """
routes:
  - {name: rest, upstream: 'URL'}
  - {name: admin, upstream: 'URL', match: {path: /admin}}
  - {name: bucket, upstream: 'URL', match: {path: /bucket}}
  - {name: secret, upstream: 'URL', match: {exact: /bucket/secret}}
  - {name: added, upstream: 'URL/v1', match: {path: /added}, rewrite: {prefix: /new}}
  - {name: stripped, upstream: 'URL', match: {path: /stripped}, rewrite: {prefix: /}}
"""


async def test_on_a_route_for_everything_any_path_passes(raw_origin, proxy):
    upstream = await raw_origin()
    sidecar = await proxy(upstream)
    targets = [*KEYS, "/../..", "/a;b%3B\\%5c//%2e/..%2f" * 1000]
    assert [(await sidecar.call("GET", target)).status for target in targets] == [200] * len(targets)
    assert [seen.head.target.decode() for seen in upstream.requests] == targets


@pytest.mark.parametrize(
    ("asked", "sent"), [("/bucket", "/bucket"), ("/added", "/v1/new"), ("/stripped", "")]
)
async def test_a_key_that_stays_in_its_route_passes(raw_origin, proxy, asked, sent):
    upstream = await raw_origin()
    sidecar = await proxy(policy=POLICY.replace("URL", upstream.url))
    for key in KEYS:
        await sidecar.call("PUT", asked + key)
    assert [seen.head.target.decode() for seen in upstream.requests] == [sent + key for key in KEYS]


@pytest.mark.parametrize(
    "path",
    [
        "/x/../admin",
        "/bucket/..",
        "/bucket/%2e%2E/admin",
        "/bucket/..%2fadmin",
        "/bucket/a%5c..%5c..%5cadmin",
        "/bucket/..;x/admin",
        "/bucket//../admin",
        "/bucket/secret/a/..",
        "/bucket/%2e%2e/../secret",
        "/bucket/a%2Fb/../..%2Fadmin",  # Only for a server behind another, which has resolved it once.
        "/added/../added/a",
        "/stripped/../stripped/a",
        "/bucket/" + "a/b/c/d;e%3B\\%5c//%2e/..%2f" * 1000,
    ],
    ids=lambda path: path[:40],
)
async def test_one_that_could_leave_is_refused(raw_origin, proxy, path):
    upstream = await raw_origin()
    answer = await (await proxy(policy=POLICY.replace("URL", upstream.url))).call("GET", path)
    assert (answer.status, answer.json()["reason"], upstream.requests) == (400, "bad_request", [])


async def test_a_fallback_route_keeps_its_own_prefix(raw_origin, proxy):
    down, spare = await raw_origin(500), await raw_origin()
    sidecar = await proxy(
        policy=f"""
        routes:
          - {{name: main, upstream: '{down.url}', fallback: [{{route: spare}}]}}
          - {{name: spare, upstream: '{spare.url}/public', match: off}}
        """
    )
    assert [(await sidecar.call("GET", path)).status for path in ("/../private", "/a/../b")] == [500, 200]
    assert [seen.head.target for seen in spare.requests] == [b"/public/a/../b"]


def as_a_browser(path):
    return URL("http://host" + re.sub("(?i)%2e", ".", path).replace("\\", "/")).raw_path


def as_a_file_system(path):
    return posixpath.normpath(re.sub("/+", "/", path))


def as_nginx(path):
    return as_a_file_system(unquote(path))


def as_windows(path):
    return as_a_file_system(unquote(path).replace("\\", "/"))


def as_tomcat(path):
    return as_nginx(re.sub(";[^/]*", "", path))


SERVERS = [as_a_browser, as_a_file_system, as_nginx, as_windows, as_tomcat]
ROUTES = parse_policy(POLICY.replace("URL", "http://127.0.0.1:1")).routes


async def arrive(path):
    """The route that takes the path and the target that it sends, or None."""

    async def note(name, request, _call):
        response = Response(200, NO_HEADERS)
        response.fallback = f"{name} {request.target.decode()}"
        return response

    async def refuse(failure, _request, _call):
        return failure

    router = Router(lambda failure: partial(refuse, failure))
    for route in ROUTES:
        router.add(Route(route.name, route.match, bool, Rewrite(route, partial(note, route.name)).handle))
    outcome = await router.handle(Request(b"GET", path.encode(), b"host", NO_HEADERS), Call(Caller(), 0.0))
    return None if isinstance(outcome, Failure) else outcome.fallback.split(" ")


NAMES = st.sampled_from(["admin", "bucket", "added", "stripped", "a", "b", "v1", "new", "", "a;b"])
DOTS = st.sampled_from([".", "..", "..", "%2e%2E", ".%2e", "..;x", "..%3Bx"])
DIVIDERS = st.sampled_from(["/", "/", "/", "%2F", "%2f", "\\", "%5C"])
STEPS = st.lists(st.tuples(DIVIDERS, NAMES | DOTS).map("".join), max_size=3).map("".join)


@seed(16)
@settings(max_examples=400, deadline=None, database=None)
@given(st.sampled_from(["/x", "/bucket", "/added", "/stripped"]), STEPS, DIVIDERS, DOTS, STEPS)
def test_no_server_takes_what_passes_out_of_its_route(start, before, divider, dots, after):
    path = f"{start}/c{before}{divider}{dots}{after}"

    async def check():
        if (arrival := await arrive(path)) is None:
            return
        route, sent = arrival
        prefix = {"/added": "/v1/new", "/stripped": ""}.get(start, start)
        assert sent == prefix + path.removeprefix(start)
        for first in SERVERS:
            for second in SERVERS:
                if start in ("/added", "/stripped"):
                    assert f"{second(first('/root' + sent))}/".startswith(f"/root{prefix}/")
                else:
                    reached = second(first(sent))
                    assert (reached.split("/")[1] == "bucket") == (route == "bucket")
                    assert reached.split("/")[1] not in ("admin", "added", "stripped")

    asyncio.run(check())


@seed(16)
@settings(max_examples=200, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(["/", "%2F"]), st.sampled_from(["a", ".", "..", "%2e%2e"])), max_size=5
    )
)
def test_a_key_that_is_deep_enough_always_passes(steps):
    path = "/bucket/1/2/3/4/5/6" + "".join(map("".join, steps))
    assert asyncio.run(arrive(path)) == ["bucket", path]


@pytest.mark.parametrize(
    ("spelling", "resource"),
    [
        (b"/a/../b/", b"/b"),
        (b"/a/%2e%2E/b", b"/b"),
        (b"/a%2F..%2Fb", b"/b"),
        (b"/a/..;x/b", b"/b"),
        (b"/a%5c..%5cb", b"/b"),
        (b"/a%2Fb/./c;d", b"/a%2Fb/c;d"),
        (b"/a.b/..c", b"/a.b/..c"),
    ],
)
def test_spellings_of_one_resource(spelling, resource):
    assert resource_path(spelling) == resource


async def test_a_write_evicts_the_other_spelling_and_neither_answers_for_the_other(raw_origin, proxy):
    upstream = await raw_origin(200, 500, 500, 204, 500)
    sidecar = await proxy(upstream, "retry: off\nfallback: [cache]")
    calls = [("GET", "/b"), ("GET", "/b"), ("GET", "/a/../b"), ("PUT", "/a/../b"), ("GET", "/b")]
    assert [(await sidecar.call(*call)).status for call in calls] == [200, 200, 500, 204, 500]


async def test_a_queued_write_is_not_replaced_by_one_to_another_spelling(raw_origin, proxy):
    delivered = []

    async def store(wire, request):
        """Takes `/b`, and only then anything else."""
        if delivered or request.head.target == b"/b":
            delivered.append(request.head.target)
        wire.send(response(204 if delivered else 503))

    route = "retry: off\nidempotent: always\nfallback: [queue]"
    sidecar = await proxy(await raw_origin(store), route, "stores: {queue: {path: queue.db}}")
    assert [(await sidecar.call("PUT", key)).status for key in ("/a/../b", "/b")] == [202, 204]
    await until(lambda: delivered == [b"/b", b"/a/../b"])
