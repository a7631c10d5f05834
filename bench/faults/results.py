"""Results of cells, kept as JSON lines so that separate runs can be put together."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.peers import NAMES
from proxy.simulator.faults import FAULTS
from proxy.simulator.score import Score

NO_PROXY = "none"
SIMULATED = "simulated"
PEERS = (SIMULATED, *NAMES, NO_PROXY)


@dataclass(frozen=True)
class Result:
    peer: str
    fault: str
    rate: float
    latency: float
    score: Score
    load: float | None  # On the faulty endpoints, as a multiple of their even share.
    seed: int
    applied_twice: int = 0
    lagged: bool = False  # Whether the machine could not keep up, which makes the figures doubtful.
    version: str = ""

    @property
    def cell(self) -> tuple[str, str, float, float]:
        return self.peer, self.fault, self.rate, self.latency

    @property
    def bad(self) -> int:
        return self.score.bad_after + (0 if FAULTS[self.fault].hopeless else self.score.bad_during)

    @property
    def calls(self) -> int:
        return self.score.calls_after + (0 if FAULTS[self.fault].hopeless else self.score.calls_during)

    def save(self, path: Path) -> None:
        with path.open("a") as file:
            print(json.dumps(asdict(self)), file=file)


def read(paths: Iterable[Path]) -> list[Result]:
    lines = [json.loads(line) for path in paths for line in path.read_text().splitlines()]
    return [Result(**line | {"score": Score(**line["score"])}) for line in lines]


def latest(results: Iterable[Result]) -> list[Result]:
    """The last result of each cell."""
    return list({each.cell: each for each in results}.values())
