import json
import subprocess
import sys
from pathlib import Path

import pytest

from proxy.config.base import Settings
from proxy.config.document import LARGEST_FILE, load_settings
from proxy.config.errors import PolicyError
from proxy.config.loader import load_policy, parse_policy
from proxy.config.units import Duration, PolicyPath
from support.command import environment
from support.policies import one_route, route

EXAMPLE = Path(__file__).parents[2] / "config" / "policy.yaml"


@pytest.mark.parametrize(
    ("defaults", "own", "as_if"),
    [
        ("timeout: 2s", "timeout: {attempt: 1s}", "timeout: {total: 2s, attempt: 1s}"),
        ("timeout: {attempt: 1s}", "timeout: 2s", "timeout: {total: 2s, attempt: 1s}"),
        ("timeout: {attempt: 1s, idle: 1s}", "timeout: off", "timeout: off"),
        ("timeout: off", "timeout: {attempt: 1s}", "timeout: {total: off, attempt: 1s}"),
        ("retry: {attempts: 5, on: reset}", "retry: {on: [503]}", "retry: {attempts: 5, on: 503}"),
        (
            "retry: {backoff: {max: 5s}}",
            "retry: {backoff: {initial: 1s}}",
            "retry: {backoff: {initial: 1s, max: 5s}}",
        ),
        ("retry: {backoff: {max: 5s}}", "retry: {backoff: 1s}", "retry: {backoff: 1s}"),
        ("retry: off", "retry: {attempts: 2}", "retry: {attempts: 2}"),
        ("concurrency: {queue: 5}", "concurrency: 9", "concurrency: {max: 9, queue: 5}"),
        ("concurrency: {queue: 5}", "concurrency: off", ""),
        ("concurrency: off", "concurrency: {queue: 5}", "concurrency: {queue: 5}"),
        ("fallback: [cache]", "fallback: [{static: {}}]", "fallback: [{static: {}}]"),
        (
            "headers: {request: {set: {A: 1, B: 1}}}",
            "headers: {request: {set: {b: 2}}}",
            "headers: {request: {set: {A: 1, b: 2}}}",
        ),
        (
            "headers: {request: {set: {Authorization: a, B: 1}}}",
            "headers: {request: {remove: [authorization]}}",
            "headers: {request: {set: {B: 1}, remove: [authorization]}}",
        ),
        (
            "expect: {json: {status: ok}, max_size: 1KiB}",
            "expect: {json: {result: 1}}",
            "expect: {json: {result: 1}, max_size: 1KiB}",
        ),
    ],
)
def test_a_route_overrides_defaults_key_by_key(defaults, own, as_if):
    assert route(own, f"defaults: {{{defaults}}}") == route(as_if)


def test_scalars_are_yaml_1_2():
    body = "{country: NO, on: off, at: 12:30, day: 2024-01-02, n: 010, x: 1e3, ok: true, 1: ~}"
    _, content = route(f"fallback: [{{static: {{json: {body}}}}}]").fallback[0].static.answer
    text = {"country": "NO", "on": "off", "at": "12:30", "day": "2024-01-02"}
    assert json.loads(content) == {**text, "n": 10, "x": 1000, "ok": True, "1": None}


def test_blocks_that_only_compare_equal_are_not_shared():
    bodies = ["[1]", "[true]", "[1.0]", "['1']", "{}", "[]"]
    steps = ", ".join(f"{{static: {{json: {body}}}}}" for body in bodies)
    answers = [step.static.answer[1].decode() for step in route(f"fallback: [{steps}]").fallback]
    assert answers == [body.replace("'", '"') for body in bodies]


def test_a_key_of_its_own_wins_over_a_merged_one():
    text = "x-a: &a {total: 1s}\nx-b: &b {total: 2s, idle: 2s, connect: 2s}\n"
    timeout = parse_policy(text + one_route("timeout: {idle: 3s, <<: [*a, *b]}")).routes[0].timeout
    assert (timeout.total, timeout.idle, timeout.connect) == (1, 3, 2)


def test_a_variable_is_text_and_never_more_yaml(monkeypatch):
    monkeypatch.setenv("VALUE", "a, b: {c} # $$ ${VALUE}\n")
    edits = route("headers: {request: {set: {A: '${VALUE}'}}}").headers.request
    assert edits.set == {"A": "a, b: {c} # $$ ${VALUE}"}


def test_two_loads_are_equal_however_the_file_was_saved(tmp_path):
    saved = tmp_path / "policy.yaml"
    saved.write_bytes(b"\xef\xbb\xbf" + EXAMPLE.read_bytes().replace(b"\n", b"\r\n"))
    assert load_policy(saved) == load_policy(EXAMPLE)


def test_settings_are_equal_when_they_mean_the_same():
    assert route("timeout: 0.3s, retry: {attempts: 3}, match: {regex: /a}") == route(
        "timeout: 300ms, match: {regex: /a}"
    )
    assert route("breaker: {window: 10s}") != route("breaker: {}")


def test_routes_share_equal_blocks():
    lines = [
        f"- {{name: r{n}, match: {{path: /{n}}}, upstream: 'http://a', retry: {{attempts: 2}}}}"
        for n in range(50)
    ]
    assert len({id(each.retry) for each in parse_policy("\n".join(["routes:", *lines])).routes}) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read the file: No such file or directory"),
        (b"", "the file holds no settings"),
        (b"# Soon.\n---\n", "the file holds no settings"),
        (b"- a", "expected lines of `key: value` at the top of the file"),
        ("routes:".encode("utf-16"), "line 1 is not UTF-8 text; save the file as UTF-8"),
        pytest.param(b"#" * (LARGEST_FILE + 1), "the file is over the limit of 16MiB", id="large"),
    ],
)
def test_an_unusable_file_is_one_line(tmp_path, content, message):
    path = tmp_path / "policy.yaml"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(PolicyError) as raised:
        load_policy(path)
    assert str(raised.value) == f"{path}: {message}"


def test_any_model_can_be_loaded(tmp_path):
    class Job(Settings):
        every: Duration
        output: PolicyPath

    path = tmp_path / "job.yaml"
    path.write_text("every: 1m\noutput: out.txt")
    assert load_settings(path, Job) == Job(every=60.0, output=tmp_path / "out.txt")
    path.write_text("evry: 1m\noutput: out.txt")
    with pytest.raises(PolicyError, match=r"job.yaml:1:1: evry: unknown key; did you mean `every`\?$"):
        load_settings(path, Job)


@pytest.fixture
def load_strategy(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(source, name="random:decide"):
        (tmp_path / "random.py").write_text(source)
        return parse_policy(one_route(f"retry: {{strategy: '{name}'}}"), path=tmp_path / "policy.yaml")

    return load


def test_a_reload_sees_an_edited_strategy(load_strategy):
    first = load_strategy("def decide(*_): return 1")
    assert load_strategy("def decide(*_): return 1") == first
    edited = load_strategy("def decide(*_): return 2")
    assert edited != first
    assert (first.routes[0].retry.strategy(), edited.routes[0].retry.strategy()) == (1, 2)
    assert hasattr(sys.modules["random"], "Random")


_WITH_A_DATACLASS = """
from __future__ import annotations
from dataclasses import dataclass
from typing import ClassVar
{imports}

@dataclass
class Pause:
    seconds: float
    unit: ClassVar[str] = "s"

def decide(*_):
    return Pause(PAUSE).seconds
"""


@pytest.mark.parametrize(
    ("file", "name", "imports"),
    [
        ("rules.py", "rules", "from pauses import PAUSE"),
        ("shop/rules.py", "shop.rules", "from .pauses import PAUSE"),
        ("shop/__init__.py", "shop", "from .pauses import PAUSE"),
        ("dataclasses.py", "dataclasses", "from pauses import PAUSE"),
        ("sqlite3.py", "sqlite3", "import sqlite3; PAUSE = sqlite3.SQLITE_OK + 1.5"),
        ("json/__init__.py", "json", "import json; PAUSE = json.loads('1.5')"),
    ],
)
def test_a_strategy_is_an_ordinary_module_that_hides_no_other(tmp_path, file, name, imports):
    """In a process of its own, where nothing has imported `sqlite3` yet."""
    path = tmp_path / file
    path.parent.mkdir(exist_ok=True)
    path.write_text(_WITH_A_DATACLASS.format(imports=imports))
    path.with_name("pauses.py").write_text("PAUSE = 1.5")
    (tmp_path / "policy.yaml").write_text(one_route(f"retry: {{strategy: '{name}:decide'}}"))
    script = f"""
from pathlib import Path
from proxy.config.loader import load_policy
print(load_policy(Path({str(tmp_path)!r}, "policy.yaml")).routes[0].retry.strategy())
import dataclasses, json, sqlite3
dataclasses.field, json.loads, sqlite3.connect
"""
    command = [sys.executable, "-P", "-W", "error", "-c", script]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("1.5\n", "")


@pytest.mark.parametrize(
    ("source", "name", "expected"),
    [
        ("", "absent:decide", "no such module"),
        ("def decide(): ...", "random:decid", "did you mean `decide`"),
        ("async def decide(): ...", "random:decide", "remove `async`"),
        ("\ndef (", "random:decide", "SyntaxError at random.py:2"),
        ("raise SystemExit('hunter2')", "random:decide", "SystemExit at random.py:1$"),
    ],
)
def test_a_bad_strategy(load_strategy, source, name, expected):
    with pytest.raises(PolicyError, match=expected):
        load_strategy(source, name)
