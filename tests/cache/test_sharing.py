"""Public responses, ages and conditions, through real sockets, in memory and in Redis alike."""

import asyncio

import pytest

from support.stores import metric, settled
from support.wire import chunk, request, response

MONDAY, TUESDAY = "Mon, 04 Jan 2027 00:00:00 GMT", "Tue, 05 Jan 2027 00:00:00 GMT"
ANN, BOB = {"Cookie": "ann", "User-Agent": "a"}, {"Cookie": "bob", "User-Agent": "b"}


def page(control="public", body=b"page", **more):
    return response(200, body, {"Cache-Control": control} | {k.replace("_", "-"): v for k, v in more.items()})


async def test_a_public_page_is_kept_once_and_answers_a_new_browser(cached):
    running, in_outage = await cached(page("public, max-age=0", Vary="Accept-Encoding"))
    for number in range(50):
        await running.call(headers={"Cookie": number, "Accept-Encoding": "gzip, br"})
    assert (await in_outage(headers=BOB | {"accept-encoding": "GZIP,br"})).body == b"page"
    assert (await in_outage(headers=BOB)).status == 503
    assert metric(running, "sidefuse_cache_responses_total", kept="shared") == 50


async def test_who_gets_a_response_and_until_when(cached):
    cases = [
        (page("Public"), "all"),
        (page("s-maxage=60"), "all"),
        (page("s-maxage=0, stale-if-error=60"), "all"),
        (page("public, max-age=60, must-revalidate"), "all"),
        (page("max-age=60"), "own"),
        (page("public, private"), "own"),
        (page('s-maxage=60, private="X-A"'), "own"),
        (page('x="a, public, b"'), "own"),
        (page('x="a\\", public'), "own"),
        (page("publicity"), "own"),
        (page(Vary=",".join(map(str, range(33)))), "own"),
        (page("public" + "," * 3000), "none"),
        (page("max-age=60, stale-if-error=0", Age=50), "own"),
        (page("stale-if-error=0", Date=MONDAY, Expires=TUESDAY), "own"),
        (page("stale-if-error=0", Date=MONDAY, Expires=0), "none"),
        (page("stale-if-error=0"), "none"),
        (page("s-maxage=0"), "none"),
        (page("s-maxage=soon"), "none"),
        (page("s-maxage=60, s-maxage=0"), "none"),
        (page("s-maxage=60, max-age=600", Age=60), "none"),
        (page("max-age=10, stale-if-error=20", Age=30), "none"),
        (page("stale-if-error=60, must-revalidate"), "none"),
        (page(Age=600), "none"),
        (page(Age="9" * 5000), "none"),
        (page(Set_Cookie="a=b"), "none"),
        (page(Vary="Accept, *"), "none"),
        (page(Vary="If-None-Match"), "none"),
    ]
    running, in_outage = await cached()
    for at, (answer, audience) in enumerate(cases):
        running.upstream.play(answer)
        await running.call("GET", f"/{at}", ANN)
        hits = [(await in_outage("GET", f"/{at}", who)).status for who in (ANN, BOB)].count(200)
        assert ["none", "own", "all"][hits] == audience, answer


@pytest.mark.parametrize(
    ("setting", "control"), [("share_public: false", "public"), ("ignore_cache_control: true", "s-maxage=0")]
)
async def test_settings_that_keep_a_public_response_for_its_caller_alone(cached, setting, control):
    running, in_outage = await cached(page(control), cache=setting)
    await running.call(headers=ANN)
    assert [(await in_outage(headers=who)).status for who in (ANN, BOB)] == [200, 503]


@pytest.mark.parametrize(
    ("first", "same", "other"),
    [
        ({"Host": "a.test"}, {"Host": "a.test"}, {"Host": "b.test"}),
        ({"X-Forwarded-Host": "a"}, {"X-Forwarded-Host": "a"}, {"X-Forwarded-Host": "b"}),
        ({"Forwarded": "for=a;host=a"}, {"Forwarded": "for=b;host=a"}, {"Forwarded": "for=a;host=b"}),
        ({"Accept-Encoding": "zstd"}, {"Accept-Encoding": "zstd"}, {"Accept-Encoding": "gzip"}),
    ],
)
async def test_some_headers_count_though_vary_does_not_name_them(cached, first, same, other):
    running, in_outage = await cached(page(Content_Encoding="zstd"))
    await running.call(headers=ANN | first)
    assert [(await in_outage(headers=BOB | each)).status for each in (same, other)] == [200, 503]


@pytest.mark.parametrize("refusal", [401, 403, 404, 302, page("no-store")])
async def test_a_refusal_ends_every_variant_for_good_but_no_other_query(cached, refusal):
    varied = page(Vary="User-Agent")
    running, in_outage = await cached(varied, varied, refusal, varied)
    for target, who in (("/?1", ANN), ("/?2", ANN), ("/?1", BOB), ("/?1", {"User-Agent": "c"})):
        await running.call("GET", target, who)
        await settled(running)
    assert [(await in_outage("GET", target, ANN)).status for target in ("/?1", "/?2")] == [503, 200]


async def test_a_members_own_page_stands_beside_the_public_one_until_they_get_that(cached):
    running, in_outage = await cached(page("private", b"ann"), page(), page("private, no-store"))
    for who in (ANN, BOB, {"Cookie": "eve"}):
        await running.call(headers=who)
    assert [(await in_outage(headers=who)).body for who in (ANN, BOB)] == [b"ann", b"page"]
    running.upstream.play(page())
    await running.call(headers=ANN)
    assert (await in_outage(headers=ANN)).body == b"page"


async def test_conditions_are_judged_against_the_kept_response(cached):
    kept = page("private", ETag='"a,b"', Last_Modified=MONDAY, Content_Type="text/plain")
    running, in_outage = await cached(kept)
    await running.call(headers={"If-None-Match": '"old"'})
    for conditions, status in [
        ({}, 200),
        ({"If-None-Match": '"x", W/"a,b"', "Cache-Control": "max-age=0"}, 304),
        ({"If-None-Match": "*"}, 304),
        ({"If-None-Match": '"a"', "If-Modified-Since": TUESDAY}, 200),
        ({"If-Modified-Since": MONDAY}, 304),
        ({"If-Modified-Since": "Sun, 03 Jan 2027 00:00:00 GMT"}, 200),
        ({"If-Modified-Since": "Mon, 04 Jan 99999999999 00:00:00 GMT"}, 200),
        ({"If-Match": '"a,b"'}, 200),
        ({"If-Match": 'W/"a,b"'}, 503),
        ({"If-Unmodified-Since": MONDAY}, 200),
        ({"If-Unmodified-Since": "Sun, 03 Jan 2027 00:00:00 GMT"}, 503),
    ]:
        assert (await in_outage(headers=conditions)).status == status, conditions
    answer = await in_outage(headers={"If-None-Match": '"a,b"'})
    assert (answer.body, answer.header("ETag"), answer.header("Content-Type")) == (b"", '"a,b"', None)


@pytest.mark.parametrize(
    ("news", "status", "is_renewed"),
    [
        ({"ETag": '"1"'}, 200, True),
        ({"ETag": '"2"'}, 200, False),
        ({"Cache-Control": "no-store"}, 503, False),
    ],
)
async def test_the_upstreams_304_renews_the_response_that_it_confirms(cached, news, status, is_renewed):
    running, in_outage = await cached(page(ETag='"1"', Age=300), response(304, b"", news | {"X-New": 1}))
    await running.call(headers=ANN)
    await settled(running)
    assert (await running.call(headers=BOB | {"If-None-Match": news.get("ETag", '"1"')})).status == 304
    answer = await in_outage()
    assert answer.status == status
    assert (answer.header("X-New") == "1") == (int(answer.header("Age") or 300) < 300) == is_renewed


@pytest.mark.parametrize(
    ("method", "status"), [("QUERY", 200), ("PROPFIND", 207), ("REPORT", 207), ("SEARCH", 207)]
)
async def test_a_safe_method_evicts_nothing_and_is_kept_by_its_body(cached, method, status):
    running, in_outage = await cached(page("private"), response(status, b"found"))
    await running.call()
    await running.call(method, body=b"a")
    answer = await in_outage(method, body=b"a")
    assert (answer.status, answer.body) == (status, b"found")
    assert (await in_outage()).body == b"page"
    for other in ((method, "/", {}, b"b"), (method,), ("GET", "/", {}, b"a")):
        assert (await in_outage(*other)).status == 503


async def test_a_body_that_arrives_in_pieces_is_part_of_the_key(cached):
    running, in_outage = await cached(
        page(), more="rate_limit: {rate: 1/h, burst: 1}", cache="on: rate_limited"
    )

    async def query(text, framing):
        wire = await running.connect()
        wire.send(request("QUERY", "/", framing))
        for piece in (text[:1], text[1:], b""):
            await asyncio.sleep(0.01)
            wire.send(piece if "Content-Length" in framing else chunk(piece))
        return (await wire.response()).status

    assert await query(b"ab", {"Content-Length": 2}) == 200
    assert (await in_outage("QUERY", body=b"ab")).body == b"page"
    for framing in ({"Content-Length": 2}, {"Transfer-Encoding": "chunked"}):
        assert [await query(text, framing) for text in (b"ab", b"ac")] == [200, 429]
    assert len(running.upstream.requests) == 1
