"""A small coverage-guided search: an input that reaches a new line or branch is kept, and changed further."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from types import CodeType

LONGEST = 2048
_TOOL = sys.monitoring.COVERAGE_ID
_EVENTS = sys.monitoring.events
_WATCHED = (_EVENTS.LINE, _EVENTS.BRANCH_LEFT, _EVENTS.BRANCH_RIGHT)


class Coverage:
    """Counts the lines and branches under a folder that have run. Each reports once, then costs nothing."""

    def __init__(self, folder: Path) -> None:
        self.reached = 0
        self._folder = f"{folder}/"

    @contextmanager
    def watching(self) -> Iterator[None]:
        sys.monitoring.use_tool_id(_TOOL, "fuzz")
        for event in _WATCHED:
            sys.monitoring.register_callback(_TOOL, event, self._note)
        sys.monitoring.set_events(_TOOL, sum(_WATCHED))
        try:
            yield
        finally:
            sys.monitoring.free_tool_id(_TOOL)

    def _note(self, code: CodeType, *_where: int) -> object:
        self.reached += code.co_filename.startswith(self._folder)
        return sys.monitoring.DISABLE


def changed(corpus: Sequence[bytes], words: Sequence[bytes], random: Random) -> bytes:
    """One of the corpus, in which a few short stretches are replaced."""
    data = random.choice(corpus)
    for _ in range(random.choice((1, 1, 2, 3, 6))):
        at = random.randint(0, len(data))
        end = at + random.choice((0, 1, 1, 2, 4, random.randrange(64)))
        old, other = data[at:end], random.choice(corpus)
        start = random.randint(0, len(other))
        replacements = (
            b"",
            random.choice(words),
            random.randbytes(len(old) or 1),
            bytes((byte + random.choice((-1, 1))) % 256 for byte in old),
            bytes(byte ^ 1 << random.randrange(8) for byte in old),
            old * random.choice((2, 3, 50)),
            other[start : start + random.randrange(256)],
        )
        data = data[:at] + random.choice(replacements) + data[end:]
    return data[:LONGEST]
