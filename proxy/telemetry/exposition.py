"""Turns counts into Prometheus's text format a piece at a time, so that traffic gets its turns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from prometheus_client import Metric, generate_latest

_SAMPLES_PER_PIECE = 100  # About a millisecond of work.

# The values of a series's labels, then its own value.
Row = Sequence[str | float]


@dataclass(frozen=True)
class Family[T]:
    """A counter or a gauge, and how to read its series from each of the things that it describes."""

    name: str
    kind: Literal["counter", "gauge"]
    labels: str  # With spaces between them.
    meaning: str
    read: Callable[[T], Iterable[Row]]


def collect[T](
    families: Iterable[Family[T]], named_by: str, subjects: Sequence[tuple[Row, T]]
) -> Iterator[Metric]:
    """Each subject comes with its values for the labels in `named_by`."""
    for family in families:
        name, labels = f"sidefuse_{family.name}", f"{named_by} {family.labels}".split()
        samples = (
            (name, dict(zip(labels, map(str, (*names, *row[:-1])), strict=True)), float(row[-1]))
            for names, subject in subjects
            for row in family.read(subject)
        )
        yield from in_pieces(name.removesuffix("_total"), family.meaning, family.kind, samples)


def collect_one[T](families: Iterable[Family[T]], subject: T) -> Iterator[Metric]:
    return collect(families, "", [((), subject)])


def in_pieces(
    name: str, meaning: str, kind: str, samples: Iterable[tuple[str, dict[str, str], float]]
) -> Iterator[Metric]:
    piece = Metric(name, meaning, kind)
    for sample in samples:
        if len(piece.samples) == _SAMPLES_PER_PIECE:
            yield piece
            piece = Metric(name, meaning, kind)
        piece.add_sample(*sample)
    yield piece


@dataclass(frozen=True)
class _Only:
    piece: Metric

    def collect(self) -> list[Metric]:
        return [self.piece]


def as_text(pieces: Iterable[Metric]) -> Iterator[bytes]:
    """Only the first piece of a family keeps its HELP and TYPE lines."""
    previous = ""
    for piece in pieces:
        text = generate_latest(_Only(piece))
        yield text.split(b"\n", 2)[2] if piece.name == previous else text
        previous = piece.name
