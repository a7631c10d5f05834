"""What is shown of a request, and what is not."""

import pytest

from proxy.messages import Headers
from proxy.messages.harmless import bare_path, harmless_headers, masked_headers, masked_target


@pytest.mark.parametrize(
    ("target", "shown"),
    [
        ("/a", "/a"),
        ("/a?", "/a?"),
        ("/a?code=s&pw=s&otp=s&hmac=s&page=2", "/a?code=***&pw=***&otp=***&hmac=***&page=2"),
        ("/a;jsessionid=s/b;v=2;x=s?Limit=5", "/a;jsessionid=***/b;v=2;x=***?Limit=5"),
        ("/a?%70age=2&%74oken=s", "/a?%70age=2&%74oken=***"),
        ("/a;s?s&c2VjcmV0cw==&pretty", "/a;***?***&***&pretty"),
        ("/a?page=2;token=s&sort=x%3Ftoken%3Ds", "/a?page=***&sort=***"),
        ("/a?token=s;s=s/s?s", "/a?token=***"),
        ("/a?page=2#access_token=s", "/a?page=2#***"),
    ],
)
def test_a_value_is_masked_unless_its_name_is_known_to_be_harmless(target, shown):
    assert masked_target(target) == shown


def test_more_parameters_can_be_named():
    assert (
        masked_target("/a;shard=1?filter=a=b&code=s", {"shard", "filter"}) == "/a;shard=1?filter=a=b&code=***"
    )


def test_a_header_is_withheld_unless_it_is_known_to_be_harmless():
    fields = [(b"ACCEPT", b"a"), (b"X-Unheard-Of", b"s"), (b"accept", b"b"), (b"X-Tenant", b"t")]
    headers = Headers.of(fields)
    assert harmless_headers(headers).items() == [fields[0], fields[2]]
    assert masked_headers(headers, {"x-tenant"}) == {"accept": "a, b", "x-unheard-of": "***", "x-tenant": "t"}


@pytest.mark.parametrize("target", [b"/a?s", b"/a;s/b", b"/a#s"])
def test_a_bare_path_has_no_parameter(target):
    assert bare_path(target) == "/a"
