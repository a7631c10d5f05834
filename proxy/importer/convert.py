"""Puts the policy together, and names every setting that is not in it."""

import re
from collections.abc import Iterator
from pathlib import Path

from proxy.config.errors import PolicyError
from proxy.importer import hystrix, resilience4j
from proxy.importer.draft import render
from proxy.importer.profiles import load
from proxy.importer.values import Source
from proxy.telemetry.log_format import printable

_PREFACE = (
    "Spring ties these settings to code, not to URLs, so each `match` and `upstream` below is a placeholder. "
    "Set them, then run `sidefuse check`."
)
_OUTCOMES = (
    "Failures here are outcomes, not exceptions: by default a breaker counts connect, reset, timeout, "
    "protocol and 5xx, and never a 4xx. A retry follows connect, reset, timeout and 502-504, "
    "but not 500. Fallback methods are code; write each as a `fallback`. A connection must open within 1s "
    "(`timeout.connect`), and an open circuit that gets no call for `open_for` and a minute closes."
)
# Settings of other libraries that also time or retry calls.
_NEIGHBOURS = re.compile(
    r"([^.]+\.)?ribbon\.|feign\.|zuul\.|spring\.cloud\.(openfeign|circuitbreaker|loadbalancer)\."
)


def convert(path: Path, profiles: list[str]) -> str:
    """Raises PolicyError."""
    properties, notes = load(path, profiles)
    source = Source(properties)
    routes = [*resilience4j.routes(source), *hystrix.routes(source)]
    if source.errors:
        raise PolicyError(source.errors)
    notes += _left_over(source)
    if not routes:
        message = "found no Resilience4j instance or Hystrix command that Spring would use."
        raise PolicyError.about(path, printable(" ".join([message, *notes]).replace("\n", " "))[:1000])
    return render([f"Imported from {path.name}. {_PREFACE}", _OUTCOMES, *notes], routes)


def _left_over(source: Source) -> Iterator[str]:
    unread = [(key, entry) for key, entry in source.properties.items() if key not in source.read]
    lists = {
        "no instance uses them, or they have no equal here": [entry for _, entry in unread if entry.is_ours],
        "they belong to another library": [
            entry for key, entry in unread if _NEIGHBOURS.match(".".join(key))
        ],
    }
    for why, entries in lists.items():
        if entries:
            yield "\n".join(
                [f"Not imported, since {why}:", *(f"{each.name} ({each.place})" for each in entries)]
            )
