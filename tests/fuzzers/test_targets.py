"""The fuzz targets hold for their seeds, for seeded changes to those, and for what fuzzing has found."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz import http2, http2_upstream, policy, wire
from fuzz.oracle import read_request
from fuzz.relay import SEPARATOR, play


@st.composite
def changed_seeds(draw, target):
    data = draw(st.sampled_from(target.SEEDS))
    for _ in range(draw(st.integers(1, 3))):
        at, dropped = draw(st.integers(0, len(data))), draw(st.integers(0, 4))
        data = data[:at] + draw(st.sampled_from(target.WORDS) | st.binary(max_size=2)) + data[at + dropped :]
    return data


@pytest.mark.parametrize("target", [wire, http2, http2_upstream, policy])
def test_seeds(target):
    for seed in target.SEEDS:
        target.check(seed)


@settings(max_examples=300)
@given(changed_seeds(wire))
def test_only_the_messages_that_came_in_are_passed_on(data):
    wire.check(data)


@settings(max_examples=300)
@given(changed_seeds(http2))
def test_each_stream_becomes_at_most_one_request(data):
    http2.check(data)


@settings(max_examples=300)
@given(changed_seeds(http2_upstream))
def test_each_caller_gets_what_came_on_its_stream(data):
    http2_upstream.check(data)


@settings(max_examples=300)
@given(changed_seeds(policy))
def test_a_policy_loads_or_is_refused(data):
    policy.check(data)


@pytest.mark.parametrize(
    "data",
    [
        b"\5GET / HTTP/1.0\r\n\r\n\xfe\xfeHTTP/1.1 200 \0\r\n\r\n",
        b"\5PUT / HTTP/1.1\r\nHost:\r\nTransfer-Encoding:chunked\r\n\r\n0\r\nTransfer-Encoding:1\r\n\r\n",
    ],
)
def test_what_h11_refuses_and_the_proxy_drops_is_not_passed_on(data):
    wire.check(data)


def test_a_chunk_size_that_is_too_long_for_h11_is_read_and_written_anew():
    head = b"PUT / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
    data = b"\0" + head + b"0" * 48 + b"3\r\nabc\r\n0\r\n\r\n" + SEPARATOR + b"HTTP/1.1 204 \r\n\r\n"
    wire.check(data)
    [exchange] = play(data).exchanges
    assert read_request(bytes(exchange.written)).body == b"abc"


def test_the_policy_target_imports_nothing_and_reads_nothing_outside_its_folder(tmp_path):
    (tmp_path / "body.txt").write_text("outside")
    script = f"""
import sys
from fuzz import policy
route = b"routes: [{{name: a, upstream: 'http://a', %b}}]"
policy.check(route % b"retry: off")
sys.addaudithook(lambda event, about: event == "open" and {str(tmp_path)!r} in str(about[0]) and print(about))
policy.check(route % b"fallback: [static: {{file: '{tmp_path}/body.txt'}}]")
policy.check(route % b"retry: {{strategy: 'this:s'}}")
"""
    checkout = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", script], cwd=checkout, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr  # Importing `this` prints.
