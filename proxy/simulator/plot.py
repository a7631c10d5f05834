"""A picture of a simulation: what callers got, and what the upstream got, under each policy."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

lazy from matplotlib.figure import Figure

from proxy.config.errors import PolicyError
from proxy.simulator.record import SLICES, Record

_COLOURS = {"succeeded": "#7fbf9b", "late": "#f0d264", "fell back": "#7fa8d9", "failed": "#d9604c"}
_APART = {"failed, apart": "#c9c9c9"}
_FORMATS = (".png", ".svg", ".pdf")


def check_plot(path: Path) -> None:
    """Raises PolicyError for what can be known before a long run."""
    if path.suffix.lower() not in _FORMATS:
        raise PolicyError.about("--plot", f"name a file that ends in {', '.join(_FORMATS)}")
    if find_spec("matplotlib") is None:
        raise PolicyError.about("--plot", "needs matplotlib; install sidefuse[plot]")


def plot(path: Path, title: str, records: Sequence[Record]) -> None:
    scenario = records[0].scenario
    width = scenario.duration / SLICES
    edges = [at * width for at in range(SLICES + 1)]
    colours = _COLOURS | _APART if scenario.apart else _COLOURS
    figure = Figure(figsize=(10, 1 + 2.4 * len(records)), layout="constrained")
    panels = figure.subplots(len(records), sharex=True, sharey=True, squeeze=False)[:, 0]
    for panel, record in zip(panels, records, strict=True):
        parts = [*record.slices, record.slices[-1]]  # A step needs a value at its far edge too.
        counts = [
            (
                each.succeeded - each.late,
                each.late,
                each.fell_back,
                each.failed - each.apart_failed,
                each.apart_failed,
            )
            for each in parts
        ]
        layers = [[each[at] / width for each in counts] for at in range(len(colours))]
        panel.stackplot(edges, *layers, labels=colours, colors=colours.values(), step="post")
        load = [part.upstream_requests / width for part in parts]
        panel.step(edges, load, where="post", color="#222222", linewidth=1.3, label="upstream requests")
        # Two bands along the top, placed in shares of the panel's height.
        top = panel.get_xaxis_transform()
        faults = [(episode.start, episode.end - episode.start) for episode in scenario.episodes]
        panel.broken_barh(faults, (0.96, 0.04), transform=top, color="#8e6bb8", label="fault")
        opened = [
            (edge, width) for edge, part in zip(edges, record.slices, strict=False) if part.circuit_open
        ]
        panel.broken_barh(
            opened, (0.91, 0.04), transform=top, color="#e89a3c", linewidth=0, label="circuit open"
        )
        panel.set_title(record.name, loc="left", fontsize=10, fontweight="bold", parse_math=False)
        panel.set_ylabel("per second")
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set(xlabel="seconds", xlim=(0, scenario.duration), ylim=(0, panels[-1].get_ylim()[1] * 1.12))
    figure.suptitle(title, parse_math=False, wrap=True)
    entries = panels[0].get_legend_handles_labels()
    figure.legend(
        *entries, loc="outside lower center", ncols=8, frameon=False, handlelength=1, columnspacing=1.2
    )
    try:
        figure.savefig(path, dpi=120)
    except OSError as error:
        raise PolicyError.about(path, f"cannot write the picture: {error.strerror}") from None
