"""The results as tables: a row for each fault and latency, and a column for each proxy."""

from collections.abc import Callable, Sequence

from bench.faults.results import PEERS, Result
from bench.report import table
from proxy.simulator.faults import FAULTS

_MEASURES: dict[str, tuple[Sequence[str], Callable[[Result], str]]] = {
    "Bad calls (of an outage, those after it)": (list(FAULTS), lambda each: f"{each.bad:,}"),
    "Load on the faulty endpoint": (["hang", "outage", "overload"], lambda each: f"{each.load:.2f}x"),
    "Bad calls after recovery": (["hang", "restart", "overload"], lambda each: f"{each.score.bad_after:,}"),
}


def render(results: Sequence[Result]) -> str:
    parts = []
    for rate in sorted({each.rate for each in results}):
        for title, (faults, figure) in _MEASURES.items():
            if chosen := [each for each in results if each.rate == rate and each.fault in faults]:
                parts += [f"{title}, at {rate:,g} calls/s", _table(chosen, figure)]
        parts += [f"Bad calls of all faults together, at {rate:,g} calls/s", _totals(results, rate)]
    if any(each.lagged for each in results):
        parts.append(
            "? The machine could not keep up. Run these cells again: --resume, and a lower --budget."
        )
    twice = {each.peer: 0 for each in results}
    for each in results:
        twice[each.peer] += each.applied_twice
    parts.append("POSTs applied twice: " + ", ".join(f"{peer} {count}" for peer, count in twice.items()))
    parts.append("; ".join(sorted({each.version for each in results} - {""})))
    return "\n\n".join(parts)


def _table(results: Sequence[Result], figure: Callable[[Result], str]) -> str:
    peers = _peers(results)
    rows = []
    for fault in FAULTS:
        for latency in sorted({each.latency for each in results if each.fault == fault}):
            row = {each.peer: each for each in results if (each.fault, each.latency) == (fault, latency)}
            figures = ["?" * row[peer].lagged + figure(row[peer]) if peer in row else "" for peer in peers]
            rows.append([fault, f"{latency * 1000:g} ms", f"{next(iter(row.values())).calls:,}", *figures])
    return table(["fault", "latency", "calls", *peers], rows)


def _totals(results: Sequence[Result], rate: float) -> str:
    """A proxy that has not run every fault that the others have gets no total."""
    results = [each for each in results if each.rate == rate]
    peers = _peers(results)
    rows = []
    for latency in sorted({each.latency for each in results}):
        bad = [
            [each.bad for each in results if (each.peer, each.latency) == (peer, latency)] for peer in peers
        ]
        faults = max(map(len, bad))
        rows.append(
            [f"{latency * 1000:g} ms", *(f"{sum(each):,}" if len(each) == faults else "" for each in bad)]
        )
    return table(["latency", *peers], rows)


def _peers(results: Sequence[Result]) -> list[str]:
    return [peer for peer in PEERS if any(each.peer == peer for each in results)]
