"""The docs' examples run, and print what the docs say."""

import re
import shlex
from pathlib import Path

from proxy.simulator.scenario_file import load_scenario
from support.command import sidefuse

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


def test_the_tuning_guide(tmp_path):
    """A YAML block is the file that its first line names. A console block shows some lines of the output."""
    commands = set()
    for language, text in blocks("tuning.md"):
        first, *shown = text.splitlines()
        if language == "yaml":
            (tmp_path / first.removeprefix("# ")).write_text(text)
            continue
        arguments = shlex.split(first.removeprefix("$ sidefuse "))
        done = sidefuse(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        printed = " ".join((done.stderr + done.stdout).split())
        assert [line for line in shown if " ".join(line.split()).strip(".") not in printed] == []
        commands.add(arguments[0])
    assert commands == {"check", "explain", "simulate"}


def test_the_example_scenario(tmp_path):
    [text, *_] = [text for language, text in blocks("simulate.md") if language == "yaml"]
    (tmp_path / "scenario.yaml").write_text(text)
    hang, outage, crawl = load_scenario(tmp_path / "scenario.yaml").episodes
    assert (hang.start, hang.end, hang.endpoints, hang.hang) == (60, 120, {0}, True)
    assert (outage.endpoints, outage.fail, outage.status) == (None, 1, 503)
    assert (crawl.slow, crawl.delay, crawl.capacity) == (0.05, 2, 50)


def test_the_other_example_scenarios(tmp_path):
    def load(text):
        (tmp_path / "scenario.yaml").write_text(text)
        return load_scenario(tmp_path / "scenario.yaml")

    _, tenants, crowd = (load(text) for language, text in blocks("simulate.md") if language == "yaml")
    assert tenants.apart == {"acme"}
    assert [each.latency for each in tenants.callers] == [0.05, 25, 0.05, 0.05]
    assert (crowd.size, crowd.capacity, crowd.backlog) == (12 * 4 * 180, 54, 0.25)
