"""A policy in the making, written out as commented YAML."""

import re
import textwrap
from dataclasses import dataclass, field

import yaml

from proxy.telemetry.log_format import printable

Value = str | int | dict[str, "Value"]

DEFAULT = "default"
_KEYS = ("timeout", "retry", "breaker", "concurrency", "rate_limit")


@dataclass
class RouteDraft:
    name: str
    origin: str
    blocks: dict[str, Value] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=lambda: {key: [] for key in _KEYS})


def render(notes: list[str], routes: list[RouteDraft]) -> str:
    lines = [line for note in notes for line in (*_comment(note, ""), "#")][:-1]
    lines += ["", "routes:"]
    taken: set[str] = set()
    for route in sorted(routes, key=lambda route: route.name == DEFAULT):
        name = base = re.sub(r"[^\w.-]+", "-", route.name).strip("-.")[:100] or "route"
        while name in taken:
            name = f"{base}-{len(taken)}" if name == base else f"{name}0"
        taken.add(name)
        lines += [
            *_comment(route.origin, "  "),
            f"  - name: {yaml.safe_dump(name, allow_unicode=True).split()[0]}",
        ]
        if name != DEFAULT:
            lines.append(f"    match: {{path: /{name}}}")
        lines.append("    upstream: http://127.0.0.1:8000")
        for key in _KEYS:
            lines += [*_comment(note, "    ") for note in dict.fromkeys(route.notes[key])]
            if key in route.blocks:
                lines += _block(key, route.blocks[key])
        lines.append("")
    return "\n".join(lines)


def _comment(text: str, indent: str) -> list[str]:
    """Lines after the first are indented."""
    wrapper = textwrap.TextWrapper(106 - len(indent), break_long_words=False, break_on_hyphens=False)
    lines = [*wrapper.wrap(printable(paragraph)) for paragraph in text.split("\n")]
    return [f"{indent}#{'   ' if at else ' '}{line}" for at, line in enumerate(lines)]


def _block(key: str, value: Value) -> list[str]:
    line = f"    {key}: {flow(value)}"
    if len(line) <= 110 or not isinstance(value, dict):
        return [line]
    return [f"    {key}:", *(f"      {inner}: {flow(each)}" for inner, each in value.items())]


def flow(value: Value) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {flow(each)}" for key, each in value.items()) + "}"
    return str(value)
