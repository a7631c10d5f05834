"""Results, sorted by case, proxy and seed, and the figures that come of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import mean

from bench.faults.cases import Case, cases_of
from bench.faults.figures import Figure
from bench.faults.results import NO_PROXY, Result, peers_of
from bench.faults.simulated import simulate_no_proxy


class Sheet:
    """Raises ValueError if the results are not of one set."""

    def __init__(self, results: Sequence[Result]) -> None:
        self.peers = peers_of(results)
        self.cases = cases_of({each.case for each in results}, {each.seed for each in results})
        self._cells: dict[tuple[str, str], dict[int, Result]] = defaultdict(dict)
        for each in results:
            self._cells[each.case, each.peer][each.seed] = each

    def runs(self, case: Case, peer: str) -> dict[int, Result]:
        """By seed."""
        return self._cells[case.name, peer]

    def values(self, case: Case, peer: str, figure: Figure) -> dict[int, float]:
        """By seed. Where no proxy was not measured, its simulation is the control."""
        controls = self.runs(case, NO_PROXY)
        return {
            seed: figure.of(own, controls.get(seed) or simulate_no_proxy(case, seed))
            for seed, own in self.runs(case, peer).items()
        }

    def worst(self, cases: Iterable[Case], peer: str, figure: Figure) -> list[float]:
        """The values of the case with the highest mean. None, unless the proxy has run them all."""
        values = [list(self.values(case, peer, figure).values()) for case in cases]
        return max(values, key=mean) if values and all(values) else []

    def shared_seeds(self, cases: Iterable[Case], *peers: str) -> list[int]:
        """Those with which these proxies have run all these cases."""
        seeds = [set(self.runs(case, peer)) for case in cases for peer in peers]
        return sorted(set.intersection(*seeds)) if seeds else []

    def bad_calls(self, cases: Iterable[Case], peer: str, seed: int) -> int:
        return sum(case.bad(self.runs(case, peer)[seed].score) for case in cases)
