"""Draws saved results: the calls that each proxy loses, and the load that it puts on a failing upstream.

Each pair of a rate and a latency weighs the same, and only pairs that every proxy has run are used.
"""

from argparse import ArgumentParser
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.faults.results import NO_PROXY, PEERS, SIMULATED, Result, latest, read
from proxy.simulator.faults import FAULTS

_TITLES = {"envoy": "Envoy", "haproxy": "HAProxy", "traefik": "Traefik", NO_PROXY: "no proxy"}
_TITLES[SIMULATED] = "sidefuse, simulated"
_KINDS = {  # The three shares of random failure are one kind.
    "hang": ("an endpoint hangs", "#3d5a98"),
    "death": ("an endpoint dies", "#8fb1dd"),
    "flaky": ("random failures", "#e39a3b"),
    "restart": ("a restart", "#4f9d7c"),
    "outage": ("after an outage", "#c8503f"),
    "slow": ("slow calls", "#8e6bb8"),
    "overload": ("overload", "#b4b9c0"),
}


def complete_points(results: Sequence[Result]) -> list[Result]:
    cells = len({each.peer for each in results}) * len(FAULTS)
    counts = Counter((each.rate, each.latency) for each in results)
    return [each for each in results if counts[each.rate, each.latency] == cells]


def bad_percent(results: Sequence[Result], kind: str) -> float:
    """What one kind of fault adds to one proxy's share of bad calls."""
    shares = []
    for point in {(each.rate, each.latency) for each in results}:
        cells = [each for each in results if (each.rate, each.latency) == point]
        bad = sum(each.bad for each in cells if each.fault.startswith(kind))
        shares.append(100 * bad / sum(each.calls for each in cells))
    return mean(shares)


def _draw_bad_calls(panel: Axes, by_peer: dict[str, list[Result]]) -> None:
    ends = [0.0] * len(by_peer)
    for kind, (label, colour) in _KINDS.items():
        widths = [bad_percent(results, kind) for results in by_peer.values()]
        bars = panel.barh(list(by_peer), widths, left=ends, height=0.62, color=colour, label=label)
        ends = [end + width for end, width in zip(ends, widths, strict=True)]
    panel.bar_label(bars, [f"{end:.1f}%" for end in ends], padding=4)
    panel.set_xlim(0, max(ends) * 1.12)
    panel.set_title("Calls that failed or came late", loc="left", fontweight="bold")


def _draw_load(panel: Axes, by_peer: dict[str, list[Result]]) -> None:
    loads = [
        mean(each.load or 0 for each in results if each.fault == "outage") for results in by_peer.values()
    ]
    bars = panel.barh(list(by_peer), loads, height=0.62, color="#4a5160")
    panel.bar_label(bars, [f"{load:.2f}x" for load in loads], padding=4)
    panel.set_xlim(0, max(loads) * 1.2)
    panel.set_title("Upstream load in an outage", loc="left", fontweight="bold")


def _coverage(results: Sequence[Result]) -> str:
    points = {(each.rate, each.latency * 1000) for each in results}
    rates, latencies = (f"{min(values):,g}-{max(values):,g}" for values in zip(*points, strict=True))
    return f"Means of {len(points)} runs, at {rates} calls/s and {latencies} ms."


def draw(results: Sequence[Result]) -> Figure:
    by_peer = {
        _TITLES.get(peer, peer): own
        for peer in PEERS
        if (own := [each for each in results if each.peer == peer])
    }
    figure = Figure(figsize=(10, 1.7 + 0.42 * len(by_peer)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
    _draw_bad_calls(left, by_peer)
    _draw_load(right, by_peer)
    left.invert_yaxis()
    for panel in (left, right):
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(bottom=False, labelbottom=False, left=False)
    left.set_xlabel(f"Shorter is better. {_coverage(results)}", loc="left", color="#555555")
    figure.legend(
        loc="outside lower left", ncols=len(_KINDS), frameon=False, handlelength=1, columnspacing=1.4
    )
    return figure


def main() -> None:
    parser = ArgumentParser(prog="python -m bench.faults.chart", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="saved by bench.faults")
    parser.add_argument(
        "--output", type=Path, default=Path("docs/faults.svg"), help="default: docs/faults.svg"
    )
    options = parser.parse_args()
    if not (results := complete_points(latest(read(options.results)))):
        parser.error("at no rate and latency has every proxy run every fault")
    matplotlib.rcParams["svg.hashsalt"] = "sidefuse"  # The same results give the same file.
    draw(results).savefig(options.output, dpi=130, metadata={"Date": None})


if __name__ == "__main__":
    main()
