"""What is reported of a case. A figure sets a result beside that of no proxy with the same seed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import mean

from bench.faults.results import Result


@dataclass(frozen=True)
class Figure:
    title: str
    of: Callable[[Result, Result], float]
    form: str  # Of one value.


def spread(form: str, values: Sequence[float]) -> str:
    """The mean, and the range if the seeds differ."""
    if not values:
        return ""
    middle, least, most = (form.format(pick(values)) for pick in (mean, min, max))
    return middle if least == most else f"{middle} ({least.rstrip('%x s')}-{most.rstrip('%x s')})"


def _share(count: float, of: float) -> float:
    return count / of if of else 0.0


LOST = Figure(
    "healthy calls lost",
    lambda own, none: _share(max(0, none.score.served - own.score.served), none.score.served),
    "{:.2%}",
)
LOAD = Figure("load", lambda own, none: _share(own.load or 0, none.load or 0), "{:.2f}x")
SUCCESSES = Figure(
    "successes", lambda own, none: _share(own.score.served_during, none.score.served_during), "{:.2f}x"
)
BAD = Figure("bad calls", lambda own, _: 1 - own.score.good_share, "{:.1%}")
FAILED = Figure(
    "failed calls",
    lambda own, _: 1 - _share(own.score.served, own.score.calls_during + own.score.calls_after),
    "{:.1%}",
)
BAD_AFTER = Figure(
    "bad calls afterwards", lambda own, _: _share(own.score.bad_after, own.score.calls_after), "{:.1%}"
)
LAST_BAD = Figure("last bad call after", lambda own, _: own.score.last_bad, "{:.1f} s")


def serving_again(rate: float) -> Figure:
    """The seconds of traffic that are lost after the fault, which is the mean wait of the sidecars."""
    return Figure("serving again after", lambda own, _: own.score.bad_after / rate, "{:.1f} s")
