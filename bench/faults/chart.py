"""Draws saved results: the calls that each proxy loses, and the load that it puts on a failing upstream.

Each pair of a rate and a latency weighs the same, and only pairs that every proxy has run are used.
"""

from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from bench.faults.aims import CROWD_FLAKY, CROWD_OUTAGE, ONE_IS_BAD
from bench.faults.cases import Case
from bench.faults.figures import LOAD
from bench.faults.results import NO_PROXY, SIMULATED, latest, read
from bench.faults.sheet import Sheet
from proxy.simulator.faults import FAULTS

_TITLES = {"envoy": "Envoy", "haproxy": "HAProxy", "traefik": "Traefik", NO_PROXY: "no proxy"}
_TITLES[SIMULATED] = "sidefuse, simulated"
_KINDS = {  # The three shares of random failure are one kind.
    "hang": ("an endpoint hangs", "#3d5a98"),
    "death": ("an endpoint dies", "#8fb1dd"),
    "flaky*": ("random failures", "#e39a3b"),
    "restart": ("a restart", "#4f9d7c"),
    "outage": ("after an outage", "#c8503f"),
    "slow": ("slow calls", "#8e6bb8"),
    "overload": ("overload", "#b4b9c0"),
}
_HARMS = {
    "One bad URL or tenant:\nhealthy calls lost": ONE_IS_BAD,
    "12 sidecars, 15 s of outage:\nupstream load": CROWD_OUTAGE,
    "12 sidecars, 85% fail:\nupstream load": CROWD_FLAKY,
}

Point = Sequence[Case]  # Each fault of the busy sidecar, at one rate and latency.


def complete_points(sheet: Sheet, peers: Sequence[str]) -> list[Point]:
    points = defaultdict(list)
    for case in sheet.cases:
        if case.fits("busy") and all(sheet.runs(case, peer) for peer in peers):
            points[case.name.partition("@")[2]].append(case)
    return [each for each in points.values() if len(each) == len(FAULTS)]


def bad_percent(sheet: Sheet, point: Point, peer: str, kind: str) -> float:
    """What one kind of fault adds to one proxy's share of bad calls."""
    scores = [(case, each.score) for case in point for each in sheet.runs(case, peer).values()]
    bad = sum(case.bad(score) for case, score in scores if case.fits(f"busy/{kind}"))
    return 100 * bad / sum(case.calls(score) for case, score in scores)


def _panels(row: SubFigure, peers: Sequence[str], titles: Sequence[str], widths: Sequence[int]) -> list[Axes]:
    panels = list(row.subplots(1, len(titles), sharey=True, width_ratios=widths))
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title, loc="left", fontweight="bold", fontsize=11)
        panel.set_yticks(range(len(peers)), [_TITLES.get(peer, peer) for peer in peers])
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(bottom=False, labelbottom=False, left=False)
    panels[0].invert_yaxis()
    return panels


def _bars(panel: Axes, values: Sequence[float], form: str) -> None:
    bars = panel.barh(range(len(values)), values, height=0.62, color="#4a5160")
    panel.bar_label(bars, [form.format(each) for each in values], padding=4)
    panel.set_xlim(0, max(*values, 0.01) * 1.25)


def _draw_busy(row: SubFigure, sheet: Sheet, peers: Sequence[str], points: Sequence[Point]) -> None:
    titles = "One busy sidecar: calls that failed or came late", "Upstream load in an outage"
    left, right = _panels(row, peers, titles, (2, 1))
    ends = [0.0] * len(peers)
    for kind, (label, colour) in _KINDS.items():
        widths = [mean(bad_percent(sheet, point, peer, kind) for point in points) for peer in peers]
        bars = left.barh(range(len(peers)), widths, left=ends, height=0.62, color=colour, label=label)
        ends = [end + width for end, width in zip(ends, widths, strict=True)]
    left.bar_label(bars, [f"{end:.1f}%" for end in ends], padding=4)
    left.set_xlim(0, max(ends) * 1.12)
    outages = [case for point in points for case in point if case.fits("busy/outage")]
    loads = [mean(mean(sheet.values(case, peer, LOAD).values()) for case in outages) for peer in peers]
    _bars(right, loads, LOAD.form)
    traffic = [(case.scenario.main.rate, case.scenario.main.latency * 1000) for case in outages]
    rates, latencies = (f"{min(values):,g}-{max(values):,g}" for values in zip(*traffic, strict=True))
    note = f"Shorter is better. Means over the seeds, at {rates} calls/s and {latencies} ms."
    left.set_xlabel(note, loc="left", color="#555555")
    row.legend(loc="outside lower left", ncols=len(_KINDS), frameon=False, handlelength=1, columnspacing=1.4)


def draw(sheet: Sheet) -> Figure:
    """Raises ValueError if the results are too few."""
    busy = [peer for peer in sheet.peers if complete_points(sheet, [peer])]
    if not busy or not (points := complete_points(sheet, busy)):
        raise ValueError("at no rate and latency has every proxy run every fault of the busy sidecar")
    wide = [peer for peer in sheet.peers if all(aim.values(sheet, peer) for aim in _HARMS.values())]
    heights = [0.9 + 0.42 * len(wide)] * bool(wide) + [1.4 + 0.42 * len(busy)]
    figure = Figure(figsize=(10, sum(heights)), layout="constrained")
    rows = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    if wide:
        for panel, aim in zip(_panels(rows[0], wide, list(_HARMS), (1, 1, 1)), _HARMS.values(), strict=True):
            _bars(panel, [mean(aim.values(sheet, peer)) for peer in wide], aim.form)
    _draw_busy(rows[-1], sheet, busy, points)
    return figure


def main() -> None:
    parser = ArgumentParser(prog="python -m bench.faults.chart", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="saved by bench.faults")
    parser.add_argument(
        "--output", type=Path, default=Path("docs/faults.svg"), help="default: docs/faults.svg"
    )
    options = parser.parse_args()
    try:
        figure = draw(Sheet(latest(read(options.results))))
    except ValueError as error:
        parser.error(str(error))
    matplotlib.rcParams["svg.hashsalt"] = "sidefuse"  # The same results give the same file.
    figure.savefig(options.output, dpi=130, metadata={"Date": None})


if __name__ == "__main__":
    main()
