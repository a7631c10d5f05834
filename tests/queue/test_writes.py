"""What is shown or published of a write's query."""

import pytest

from proxy.messages import NO_HEADERS, Request
from proxy.queue.writes import Write


def shown(name, *also_shown):
    request = Request(b"POST", f"/a?{name}=1".encode(), b"", NO_HEADERS)
    return Write(1, "main", None, request, 0, 0, 0).masked_target(also_shown)


@pytest.mark.parametrize("name", ["apiKey", "%74oken", "authorization", "X-Amz-Signature", "sig", "passwd"])
def test_a_credential_is_masked_unless_it_is_listed(name):
    assert shown(name) == f"/a?{name}=***"
    assert shown("sort_key", "sort_key") == "/a?sort_key=1"


@pytest.mark.parametrize("name", ["author", "assignee", "design", "keyword", "passengers"])
def test_an_everyday_word_keeps_its_value(name):
    assert shown(name) == f"/a?{name}=1"
