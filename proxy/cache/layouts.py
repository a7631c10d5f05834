"""Picks fields out of a block of headers, without reading each name anew.

One client or server sends the same names in the same order on every call, whoever its user is. So where
the wanted fields stand is worked out once for each such layout, and after that only confirmed.
"""

from collections.abc import Callable
from typing import Final

_MOST_LAYOUTS: Final = 128
_MOST_LINES: Final = 64
_LONGEST_NAME: Final = 64


class Layout:
    """`lines` are `Headers.raw` split at each CR: an empty one, and then LF, name, colon and value."""

    def __init__(self, lines: list[bytes], is_wanted: Callable[[bytes], bool]) -> None:
        self.starts: list[bytes] = [line[: line.find(b":") + 1] for line in lines]
        places: dict[bytes, list[int]] = {}
        for at in range(1, len(lines)):
            places.setdefault(self.starts[at][1:-1].lower(), []).append(at)
        self.places = places  # By name, in lower case.
        wanted = sorted([(self.starts[each[0]], each) for name, each in places.items() if is_wanted(name)])
        self._picked: list[int] = [at for _, each in wanted for at in each]

    def fits(self, lines: list[bytes]) -> bool:
        starts = self.starts
        if len(lines) != len(starts):
            return False
        for at in range(1, len(lines)):  # noqa: SIM110  # Compiled, a loop is the faster.
            if not lines[at].startswith(starts[at]):
                return False
        return True

    def value(self, lines: list[bytes], name: bytes) -> bytes | None:
        """As `Headers.get` gives it."""
        places = self.places.get(name)
        return None if places is None else b", ".join([lines[at][len(name) + 2 :].strip() for at in places])

    def pick(self, lines: list[bytes]) -> bytes:
        """The wanted lines, sorted: some clients shuffle them, and only the order within a name counts."""
        picked = self._picked
        return lines[picked[0]] if len(picked) == 1 else b"".join([lines[at] for at in picked])


class Layouts:
    def __init__(self, is_wanted: Callable[[bytes], bool]) -> None:
        self._is_wanted = is_wanted
        self._known: dict[int, Layout] = {}
        self._last = Layout([b""], is_wanted)

    def of(self, lines: list[bytes]) -> Layout:
        if not self._last.fits(lines):
            self._last = self._find(lines)
        return self._last

    def _find(self, lines: list[bytes]) -> Layout:
        sketch = 0
        for line in lines:
            if len(line) > 3:
                sketch = (sketch * 31 + line[1] + line[3]) & 0xFFFFFF
        layout = self._known.get(sketch)
        if layout is None or not layout.fits(lines):
            layout = Layout(lines, self._is_wanted)
            if len(lines) <= _MOST_LINES and max(map(len, layout.starts)) <= _LONGEST_NAME:
                if len(self._known) >= _MOST_LAYOUTS:
                    self._known.clear()
                self._known[sketch] = layout
        return layout
