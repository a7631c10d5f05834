"""What the defaults aim at, in a few figures that sum up the cases."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import mean

from bench.faults.cases import Case
from bench.faults.figures import BAD_AFTER, LOAD, LOST, SUCCESSES, Figure, serving_again
from bench.faults.sheet import Sheet


@dataclass(frozen=True)
class Aim:
    title: str
    aim: str
    patterns: tuple[str, ...]
    form: str
    measure: Callable[[Sheet, Sequence[Case], str], list[float]]

    def values(self, sheet: Sheet, peer: str) -> list[float]:
        """One for each seed."""
        return self.measure(sheet, [case for case in sheet.cases if any(map(case.fits, self.patterns))], peer)


def _worst(title: str, aim: str, figure: Figure, *patterns: str) -> Aim:
    return Aim(title, aim, patterns, figure.form, lambda sheet, cases, peer: sheet.worst(cases, peer, figure))


def _mean_load(sheet: Sheet, cases: Sequence[Case], peer: str) -> list[float]:
    loads = [sheet.values(case, peer, LOAD) for case in cases]
    return [mean(each[seed] for each in loads) for seed in sheet.shared_seeds(cases, peer)]


def _bad_calls(sheet: Sheet, cases: Sequence[Case], peer: str) -> list[float]:
    return [sheet.bad_calls(cases, peer, seed) for seed in sheet.shared_seeds(cases, peer)]


def _against_envoy(sheet: Sheet, cases: Sequence[Case], peer: str) -> list[float]:
    return [
        sheet.bad_calls(cases, peer, seed) / envoy
        for seed in sheet.shared_seeds(cases, peer, "envoy")
        if (envoy := sheet.bad_calls(cases, "envoy", seed))
    ]


ONE_IS_BAD = _worst("a bad URL or tenant: healthy calls lost", "under 2%", LOST, "bad/url", "bad/tenant*")
CROWD_OUTAGE = _worst("12 sidecars, an outage of 15 s: load", "0.4x", LOAD, "crowd/outage")
CROWD_FLAKY = _worst("12 sidecars, 85% of attempts fail: load", "1.25x", LOAD, "crowd/flaky-85")
AIMS = (
    _worst("no fault: healthy calls lost", "under 0.1%", LOST, "calm"),
    _worst("no fault, adaptive limit: healthy calls lost", "under 0.5%", LOST, "adaptive"),
    ONE_IS_BAD,
    CROWD_OUTAGE,
    _worst("12 sidecars, an outage of 15 s: serving again after", "1 s", serving_again(48), "crowd/outage"),
    _worst("12 sidecars, an outage of 2 minutes: load", "0.15x", LOAD, "crowd/outage-2m"),
    CROWD_FLAKY,
    _worst("12 sidecars, 85% of attempts fail: successes", "1x", SUCCESSES, "crowd/flaky-85"),
    _worst("12 sidecars, a stall of 3 s: bad calls afterwards", "12%", BAD_AFTER, "crowd/stall"),
    Aim("one busy sidecar, an outage: load", "0.09x", ("busy/outage",), LOAD.form, _mean_load),
    Aim("one busy sidecar: bad calls in all", "", ("busy",), "{:,.0f}", _bad_calls),
    Aim("the same, as a multiple of Envoy's", "0.5x", ("busy",), "{:.2f}x", _against_envoy),
)
