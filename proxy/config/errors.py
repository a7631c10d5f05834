"""What is wrong with a file of settings, and where."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

KeyPath = tuple[str | int, ...]

MOST_SHOWN = 100
_MOST_CHOICES = 200  # Each error compares its word with all of them.


@dataclass(frozen=True, order=True)
class Finding:
    """An error or a warning. It never quotes a value, since any value may be a secret."""

    file: str
    line: int  # From 1, or 0 for the file as a whole.
    column: int
    key: str
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}:{self.column}" if self.line else self.file
        return ": ".join(part for part in (place, self.key, self.message) if part)


class PolicyError(Exception):
    """Every error found in a file, one to a line."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = sorted(findings)
        lines = [str(finding) for finding in self.findings[:MOST_SHOWN]]
        if len(self.findings) > MOST_SHOWN:
            lines.append(f"... and {len(self.findings) - MOST_SHOWN} more")
        super().__init__("\n".join(lines))

    @classmethod
    def about(cls, source: object, message: str) -> PolicyError:
        """An error in a whole file, an option or an environment variable."""
        return cls([Finding(str(source), 0, 0, "", message)])


class Mistake(ValueError):
    """Lets a validator blame a key below the value that it was given."""

    def __init__(self, message: str, *at: str | int) -> None:
        super().__init__(message)
        self.at: KeyPath = at


def has(value: object, part: str | int) -> bool:
    """Whether a path can go on from this value by this key or index."""
    if isinstance(value, list):
        return isinstance(part, int) and part < len(value)
    return isinstance(value, dict) and part in value


def closest(word: str, choices: Iterable[str]) -> str | None:
    spellings = {choice.lower(): choice for choice in islice(choices, _MOST_CHOICES + 1)}
    if len(spellings) > _MOST_CHOICES:
        return None
    matches = difflib.get_close_matches(word[:128].lower(), spellings, n=1, cutoff=0.65)
    return spellings[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """The end of a message: the likeliest choice, or else the other mend."""
    if match := closest(word, choices):
        return f"; did you mean `{match}`?"
    return f"; {otherwise}" if otherwise else ""


def spell(path: KeyPath) -> str:
    """As in `routes[0].retry.on`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{_key(part)}" for part in path).lstrip(".")


def _key(key: str) -> str:
    # A lost space or colon makes a value part of its key, as in `{token:hunter2}`.
    for at, character in enumerate(key):
        if character in ":= " or not character.isprintable() or at == 64:
            return key[:at] + "..."
    return key
