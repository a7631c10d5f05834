"""A caller's own key is that of 0.1.0, whose sidecars may use the same Redis."""

from hypothesis import given
from hypothesis import strategies as st

from proxy.cache.keys import Keys, Read
from proxy.cache.layouts import Layouts
from proxy.config.loader import parse_policy
from proxy.messages import Headers, Request
from support.proxies import policy_text


def test_the_own_key_of_a_get_is_that_of_0_1_0():
    policy = parse_policy(policy_text("http://upstream.test", "fallback: [cache]"))
    (route,) = policy.routes
    keys = Keys(route.fallback[0].cache, route, policy.upstream_of(route)[0])
    fields = [(b"X-B", b"1"), (b"cookie", b"ann"), (b"X-Request-Id", b"7"), (b"x-b", b"0")]
    request = Request(b"GET", b"/a?b", b"shop.test", Headers.of(fields))
    assert (
        Read(keys, request, b"", b"").own.hex()
        == "330298ab43b0b3cf4a3c917df0f5c6fffcfe161133d9d8e55c176d2df3c0b487"
    )


@given(
    st.lists(
        st.lists(st.tuples(st.from_regex(rb"\A[aAb]{1,4}\Z"), st.sampled_from([b"", b"a:"])), max_size=4)
    )
)
def test_a_remembered_layout_picks_what_a_new_one_would(blocks):
    layouts = Layouts(lambda name: not name.endswith(b"b"))
    for fields in blocks:
        by_name = {}
        for name, value in fields:
            if not name.endswith(b"b"):
                by_name[name.lower()] = by_name.get(name.lower(), b"") + b"\n%b: %b" % (name, value)
        lines = Headers.of(fields).raw.split(b"\r")
        assert layouts.of(lines).pick(lines) == b"".join(sorted(by_name.values()))
