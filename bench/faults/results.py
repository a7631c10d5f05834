"""Results of cells, kept as JSON lines so that separate runs can be put together."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.peers import NAMES
from proxy.simulator.score import Score

NO_PROXY = "none"
SIMULATED = "simulated"
PEERS = (SIMULATED, *NAMES, NO_PROXY)


@dataclass(frozen=True)
class Result:
    peer: str
    case: str
    seed: int  # Which also says what set the case is of.
    score: Score
    load: float | None  # On the faulty endpoints, as a multiple of their even share.
    applied_twice: int = 0
    lagged: bool = False  # Whether the machine could not keep up, which makes the figures doubtful.
    version: str = ""

    @property
    def cell(self) -> tuple[str, str, int]:
        return self.peer, self.case, self.seed

    def save(self, path: Path) -> None:
        with path.open("a") as file:
            print(json.dumps(asdict(self)), file=file)


def read(paths: Iterable[Path]) -> list[Result]:
    lines = [json.loads(line) for path in paths for line in path.read_text().splitlines()]
    return [Result(**line | {"score": Score(**line["score"])}) for line in lines]


def latest(results: Iterable[Result]) -> list[Result]:
    """The last result of each cell."""
    return list({each.cell: each for each in results}.values())


def peers_of(results: Iterable[Result]) -> list[str]:
    """In the order of the columns: other builds of sidefuse, and then `PEERS`."""
    present = {each.peer for each in results}
    return sorted(present.difference(PEERS)) + [peer for peer in PEERS if peer in present]
