"""The records of a simulation, as text for a terminal or as data for JSON."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from itertools import starmap
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from proxy.config.units import format_duration
from proxy.simulator.record import SLICES, Record, Slice

_BARS = " ▁▂▃▄▅▆▇█"


def as_data(record: Record) -> dict[str, Any]:
    return {
        "policy": record.name,
        **{field: record.total(field) for field in ("calls", "succeeded", "late", "fell_back", "failed")},
        "failed_by_reason": dict(record.failures.most_common()),
        "callers": {
            each.name: {
                "calls": record.calls_by_name[each.name],
                "succeeded": record.succeeded_by_name[each.name],
                "scored_apart": each.name in record.scenario.apart,
            }
            for each in record.scenario.callers
        },
        "sidecars": record.scenario.sidecars,
        "latency_p50": record.latency(0.5),
        "latency_p99": record.latency(0.99),
        "upstream_requests": record.total("upstream_requests"),
        "faulty_load": record.faulty_load,
        "trips": record.trips,
        "time_to_trip": record.time_to_trip,
        "time_to_recover": record.time_to_recover,
        **asdict(record.score),
        "slice_seconds": record.scenario.duration / SLICES,
        "timeline": [asdict(each) for each in record.slices],
    }


def show_overview(console: Console, runs: dict[str, list[Record]]) -> None:
    """A row for each fault and policy."""
    table = _table("fault", "policy", "good", "fell back", "load", labels=2)
    for fault, records in runs.items():
        for each in records:
            fell_back = each.fell_back_since_onset / max(1, each.score.calls_during + each.score.calls_after)
            figures = f"{each.score.good_share:.1%}", f"{fell_back:.1%}" if fell_back else "", _load(each)
            is_first = each is records[0]
            table.add_row(
                fault if is_first else "", Text(each.name), *figures, style="" if is_first else "dim"
            )
    console.print(table)
    console.print("\ngood: calls from the fault's start on that succeeded promptly")
    console.print("load: requests to the faulty endpoints, as a multiple of their usual share")
    console.print("Add --fault NAME for the details and timeline of one.")


def show_details(console: Console, records: Sequence[Record]) -> None:
    reasons = sorted({reason for each in records for reason in each.failures})
    scenario = records[0].scenario
    names = [each.name for each in scenario.callers] if len(scenario.callers) > 1 else []
    late = "  late" if names else f"  later than {_time(scenario.main.promptly)}"
    rows: dict[str, Callable[[Record], str]] = {
        "calls": lambda each: f"{each.total('calls'):,}",
        "succeeded": lambda each: _share(each, each.total("succeeded")),
        late: lambda each: _share(each, each.total("late")),
        "fell back": lambda each: _share(each, each.total("fell_back")),
        "failed": lambda each: _share(each, each.total("failed")),
        **{f"  {reason}": _failures(reason) for reason in reasons},
        **{f"succeeded, of {name}": _successes(name) for name in names},
        "latency p50": lambda each: _time(each.latency(0.5)),
        "latency p99": lambda each: _time(each.latency(0.99)),
        "upstream requests": lambda each: f"{each.total('upstream_requests'):,}",
        "load while faulty": _load,
        "trips": lambda each: str(each.trips),
        "time to trip": lambda each: _time(each.time_to_trip),
        "time to recover": lambda each: _time(each.time_to_recover),
    }
    table = _table("", *(each.name for each in records))
    for title, cell in rows.items():
        table.add_row(title, *map(cell, records))
    console.print(table)
    _show_timeline(console, records)
    if scenario.apart:
        console.print(f"\napart: the calls of {', '.join(sorted(scenario.apart))}")


def _show_timeline(console: Console, records: Sequence[Record]) -> None:
    def line(title: str, marks: Iterable[str], style: str) -> None:
        console.print(Text.assemble(f"{title:<16}│", ("".join(marks), style), "│"), soft_wrap=True)

    scenario = records[0].scenario
    middles = [(at + 0.5) * scenario.duration / SLICES for at in range(SLICES)]
    half = middles[0] * 0.999
    faulty = [any(e.start - half < at < e.end + half for e in scenario.episodes) for at in middles]
    busiest = max(part.upstream_requests for each in records for part in each.slices)
    console.print(f"\n{'':17}0s{_time(scenario.duration):>{SLICES - 2}}", soft_wrap=True)
    line("fault", ("━" if each else " " for each in faulty), "magenta")
    for record in records:
        console.print(record.name, style="bold")
        scored = ((part.failed - part.apart_failed, part.calls - part.apart) for part in record.slices)
        line("  failed", starmap(_bar, scored), "red")
        if scenario.apart:
            line("  failed, apart", (_bar(part.apart_failed, part.apart) for part in record.slices), "red")
        for field in ("fell_back", "late"):
            if record.total(field):
                line(
                    f"  {field.replace('_', ' ')}",
                    (_share_bar(part, field) for part in record.slices),
                    "yellow",
                )
        line("  upstream load", (_bar(part.upstream_requests, busiest) for part in record.slices), "blue")
        if record.trips:
            line("  circuit open", ("━" if part.circuit_open else " " for part in record.slices), "red")


def _share_bar(part: Slice, field: str) -> str:
    return _bar(getattr(part, field), part.calls)


def _bar(count: int, most: int) -> str:
    return _BARS[math.ceil(count / max(1, most) * (len(_BARS) - 1))]


def _table(*titles: str, labels: int = 1) -> Table:
    table = Table(box=None, pad_edge=False)
    for at, title in enumerate(titles):
        table.add_column(Text(title), justify="left" if at < labels else "right", overflow="fold")
    return table


def _failures(reason: str) -> Callable[[Record], str]:
    return lambda record: _share(record, record.failures[reason])


def _successes(name: str) -> Callable[[Record], str]:
    return lambda record: _part(record.succeeded_by_name[name], record.calls_by_name[name])


def _share(record: Record, count: int) -> str:
    return _part(count, record.total("calls"))


def _part(count: int, of: int) -> str:
    return f"{count:,} {count / max(1, of):6.1%}"


def _load(record: Record) -> str:
    return "-" if record.faulty_load is None else f"{record.faulty_load:.2f}x"


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(float(f"{seconds:.3g}"))
