from pathlib import Path

import pytest

from support.command import sidefuse
from support.policies import invoke, one_route


@pytest.fixture
def check(tmp_path):
    def run(text, *options):
        (tmp_path / "p.yaml").write_text(text)
        return invoke("check", tmp_path / "p.yaml", *options)

    return run


def test_the_example_is_clean():
    result = sidefuse(
        "check", "--strict", cwd=Path(__file__).parents[2], SIDEFUSE_CONFIG="config/policy.yaml"
    )
    assert (result.returncode, result.stdout, result.stderr) == (
        0,
        "config/policy.yaml: valid, 2 routes\n",
        "",
    )


def test_errors_exit_2(check):
    result = check(one_route("timeout: 2"))
    assert (result.exit_code, result.stdout) == (2, "")
    assert "p.yaml:2:57: routes[0].timeout: a bare number" in result.stderr


@pytest.mark.parametrize(
    ("keys", "top", "key"),
    [
        ("timeout: {total: 2s, attempt: 1s}, retry: {attempts: 3}", "", "routes[0].retry.attempts"),
        ("timeout: 1s, retry: {backoff: 1s}", "", "routes[0].retry.backoff"),
        ("timeout: {attempt: 2s}", "defaults: {timeout: 2s}", "routes[0].timeout.attempt"),
        ("", "defaults: {retry: {on: [timeout]}}", "defaults.retry.on"),
        ("timeout: off, retry: {attempts: until_deadline}", "", "routes[0].retry.attempts"),
        ("concurrency: {max: 5, wait: 2s}", "", "routes[0].concurrency.wait"),
        ("hedge: p95, idempotent: never", "", "routes[0].hedge"),
        ("hedge: 70s", "", "routes[0].hedge.after"),
        ("breaker: {slow_after: 1m}", "", "routes[0].breaker.slow_after"),
        ("breaker: {slow_rate: 50%}", "", "routes[0].breaker.slow_rate"),
        ("fallback: [{static: {}}, cache]", "", "routes[0].fallback[1]"),
        ("match: {methods: POST}, fallback: [cache]", "", "routes[0].fallback[0]"),
        ("breaker: off, fallback: [{static: {}, on: circuit_open}]", "", "routes[0].fallback[0]"),
        ("match: off", "", "routes[0].match"),
        ("idempotent: key, headers: {request: {remove: [Idempotency-Key]}}", "", "routes[0].headers.request"),
        ("fallback: [cache: {ignore_headers: [Authorization]}]", "", "routes[0].fallback[0]"),
        ("", "admin: {listen: '0.0.0.0:9901'}", "admin.listen"),
    ],
)
def test_warnings(check, keys, top, key):
    result = check(one_route(keys, top))
    (warning,) = result.stderr.splitlines()
    assert f": {key}: warning: " in warning
    assert result.exit_code == 0
    assert check(one_route(keys, top), "--strict").exit_code == 2


@pytest.mark.parametrize(
    ("keys", "top"),
    [
        ("", ""),
        ("concurrency: {max: 5, queue: 1, wait: 2s}", ""),
        ("timeout: {total: 2s, attempt: 1s}", ""),
        ("timeout: {total: 2s, attempt: 900ms}, retry: {attempts: 3, on: [timeout]}", ""),
        ("fallback: [{static: {}, on: timeout}, cache, {static: {}}]", ""),
        ("match: {methods: POST}", "defaults: {fallback: [cache]}"),
        ("fallback: [{route: b}]", "  - {name: b, upstream: 'http://b', match: off}"),
        ("", "admin: {listen: '0.0.0.0:9901', token: sesame}"),
    ],
)
def test_sound_policies_raise_no_warning(check, keys, top):
    result = check(one_route(keys, top), "--strict")
    assert (result.exit_code, result.stderr) == (0, "")
