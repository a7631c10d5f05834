"""Mistakes in fallback and store settings are named where they stand."""

import pytest

from proxy.config.errors import PolicyError
from proxy.config.loader import parse_policy
from support.proxies import policy_text
from support.stores import QUEUE_FILE

URL = "http://upstream.test"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("{static: {}, cache: {}}", "begin each step with its own `-`"),
        ("{on: 404}", "a step is one of"),
        ("{cach: {}}", "did you mean `cache`"),
        ("static: {json: 1, text: a}", "only one of"),
        ("static: {status: 204, text: a}", "has no body"),
        ("static: {status: 101}", "at least 200"),
        ("static: {file: nowhere.json}", "No such file"),
        ("static: {json: 1e999}", "Out of range"),
        ('static: {headers: {X-A: "a\\nb"}}', "line break"),
        ("{static: {on: 404}, on: 500}", "keep one"),
        ("{static: {}, on: always}", "is for a queue"),
        ("{static: {}, on: [timeot]}", "did you mean `timeout`"),
        ("{cache: {}, methods: POST}", "only GET, HEAD, PROPFIND, QUERY, REPORT, SEARCH:"),
        ("{queue: {}, methods: [POST, QUERY]}", "take QUERY out"),
        ("{cache: {}, share_credentials: true}", "belongs to a `route` step"),
        ("{static: {}, share_headers: [X-Key]}", "belongs to a `route` step"),
        ("{route: other, share_headers: [X-Key], share_credentials: true}", "take out that or"),
        ("{route: other, share_headers: [X Key]}", "not a header name"),
        ("cache: {max_age: 10}", "ambiguous"),
        ("{queue: {}, methods: GET}", "only writes"),
        ("queue: {publish: {url: 'amqp://host'}}", "name an `exchange`"),
        ("queue: {publish: {url: 'http://me:hunter2@host', exchange: a}}", "must be a URL such as amqp://"),
        ("queue: {on: [2xx, 503]}", "would be delivered again"),
        ("cache: off", "take it out"),
        ("route: main", "loop"),
    ],
)
def test_a_bad_step_is_refused(step, message):
    with pytest.raises(PolicyError) as refusal:
        parse_policy(policy_text(URL, f"idempotent: key\nfallback: [{step}]", QUEUE_FILE))
    assert str(refusal.value).startswith("policy.yaml:5:")
    assert message in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["redis://:hunter2@host:port", "hunter2", "redis://", "redis://:hun/ter2@host"]
)
def test_a_bad_cache_url_is_refused_without_showing_it(url):
    with pytest.raises(PolicyError, match="must be `memory` or a URL") as refusal:
        parse_policy(policy_text(URL, top=f"stores: {{cache: {{url: '{url}'}}}}"))
    assert "hun" not in str(refusal.value)


@pytest.mark.parametrize("step", ["cache", "cache: ", "cache: {}"])
def test_a_step_may_be_its_name_alone(step):
    (route,) = parse_policy(policy_text(URL, f"fallback:\n  - {step}")).routes
    assert route.fallback[0].cache.max_age == 600
