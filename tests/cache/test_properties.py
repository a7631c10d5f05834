"""Under any interleaving of reads, writes and outages, nothing deleted and nothing foreign comes back."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.messages import NO_HEADERS, Response
from support.stores import offline, on_virtual_time

ROUTE = "fallback: [cache]"

delays = st.integers(0, 4)
calls = st.tuples(
    st.sampled_from(["GET", "GET", "outage", "outage", "PUT", "DELETE"]),
    st.sampled_from(["/a", "/a", "/a", "/b"]),
    st.sampled_from(["ann", "ann", "bob"]),
    st.integers(0, 12),  # When it starts,
    delays,  # how long it takes to reach the upstream,
    delays,  # and how long its answer takes to come back.
)


async def play(script):
    """Returns how many answers came from the cache."""
    versions = {"/a": 0, "/b": 0}
    confirmed = dict(versions)  # The latest version that any caller has been told is in force.
    plans = {}

    async def upstream(request, call):
        kind, path, who, _, there, back = plans[request.headers.get(b"x-request-id").decode()]
        await asyncio.sleep(there)
        versions[path] += kind in ("PUT", "DELETE")
        body = f"{who} {path} {versions[path]}".encode()
        await asyncio.sleep(back)
        return Response(503 if kind == "outage" else 200, NO_HEADERS, body)

    async def call(running, at, plan):
        kind, path, who, start, *_ = plans[str(at)] = plan
        await asyncio.sleep(start)
        method = "GET" if kind == "outage" else kind
        answer = await running.call(method, path, {"X-Who": who, "X-Request-Id": str(at)})
        *owner, version = answer.body.decode().split()
        assert owner == [who, path]
        if method != "GET":
            confirmed[path] = max(confirmed[path], int(version))
        assert not answer.fallback or int(version) >= confirmed[path]
        return bool(answer.fallback)

    async with offline(upstream, ROUTE, "") as running:
        return sum(await asyncio.gather(*[call(running, *each) for each in enumerate(script)]))


def test_replaced_or_deleted_data_never_returns():
    hits = []

    @settings(max_examples=300)
    @given(st.lists(calls, min_size=4, max_size=16))
    def check(script):
        hits.append(on_virtual_time(play(script)))

    check()
    assert sum(hits) > 20


def test_a_read_begun_before_a_write_cannot_put_its_answer_back():
    slow_read, outage = ("GET", "/a", "ann", 0, 0, 4), ("outage", "/a", "ann", 9, 0, 0)
    assert on_virtual_time(play([slow_read, outage])) == 1
    assert on_virtual_time(play([slow_read, ("DELETE", "/a", "bob", 1, 0, 0), outage])) == 0


@given(
    name=st.from_regex(r"\Ax-[a-z]{1,8}\Z|\Ab3[a-z]\Z|\Ax-request-id-[a-z]\Z"),
    values=st.lists(st.text("ab:, =", max_size=4), min_size=2, max_size=2, unique=True),
)
def test_callers_who_differ_in_one_header_never_share(name, values):
    async def check():
        statuses = iter((200, 503, 503))

        async def upstream(request, call):
            return Response(next(statuses), NO_HEADERS)

        async with offline(upstream, ROUTE, "") as running:
            return [(await running.call("GET", "/", {name: values[at]})).status for at in (0, 1, 0)]

    assert on_virtual_time(check()) == [200, 503, 200]
