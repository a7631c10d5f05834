"""Spring's values: placeholders, durations and numbers.

Only what parses as a number, a duration or a known word is copied, so no secret can be.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import timedelta

from pydantic import TypeAdapter

from proxy.config.errors import Finding
from proxy.importer.spring import Key, Properties, Property, key_of, relaxed

YEAR = 365 * 86400.0

_PLACEHOLDER = re.compile(r"\$\{([^${}:]*)(?::([^${}]*))?\}")
_UNFILLED = "\0"
_UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_FLAGS = dict.fromkeys(("true", "on", "yes", "1"), True) | dict.fromkeys(("false", "off", "no", "0"), False)
_JAVA_CLASS = re.compile(r"(?:[a-z_][a-z0-9_]*\.)+[A-Z][\w$.]*")
_ISO_DURATION = TypeAdapter(timedelta)


def resolve(value: str, properties: Properties, *, defaults: bool = True) -> str | None:
    """Fills in `${name:default}` from the file, never from the environment. None if that cannot be done."""
    for _ in range(20):
        if not (match := _PLACEHOLDER.search(value)):
            return None if _UNFILLED in value else value.strip()
        known = properties.get(key_of(match[1]))
        filling = known.value if known else match[2] if defaults else None
        # What is unfilled may lie in the default of an outer placeholder, which is then not needed.
        value = value[: match.start()] + (_UNFILLED if filling is None else filling) + value[match.end() :]
    return None


class Source:
    """All properties, which of them have been accounted for, and the errors in them."""

    def __init__(self, properties: Properties) -> None:
        self.properties = properties
        self.read: set[Key] = set()
        self.errors: set[Finding] = set()

    def groups(self, *prefix: str) -> dict[str, dict[str, Key]]:
        """Below a prefix, each name and the keys of its properties."""
        groups: dict[str, dict[str, Key]] = defaultdict(dict)
        for key, entry in self.properties.items():
            if key[: len(prefix)] == prefix and len(key) > len(prefix):
                name, *rest = key[len(prefix) :]
                if rest or not entry.value:
                    groups[name][".".join(rest)] = key
        return dict(groups)


class Block:
    """The properties of one instance, with those it inherits. Each getter takes the library's own default."""

    def __init__(self, source: Source, layers: Iterable[dict[str, Key]], notes: list[str]) -> None:
        self.notes = notes
        self._source = source
        self._layers = list(layers)  # The first wins.
        self.ignore("")

    def find(self, *names: str) -> Property | None:
        """By any of its names. One that is written but empty counts as unset."""
        keys = [layer[relaxed(name)] for layer in self._layers for name in names if relaxed(name) in layer]
        self._source.read.update(keys)
        return next((entry for key in keys if (entry := self._source.properties[key]).value), None)

    def ignore(self, *names: str) -> None:
        """For what decides nothing about a call."""
        self.find(*names)

    def no_equal(self, why: str, *names: str) -> None:
        for name in names:
            if self.find(name):
                classes = self.classes(name)
                self.notes.append(f"Not imported: {name}{' ' if classes else ''}{', '.join(classes)}. {why}")

    def classes(self, name: str) -> list[str]:
        parts = entry.value.split(",") if (entry := self.find(name)) else []
        return [item for part in parts if _JAVA_CLASS.fullmatch(item := part.strip())]

    def text(self, name: str) -> str:
        return self._get((name,), "", str, "")

    def flag(self, name: str, default: bool) -> bool:
        return self._get((name,), default, lambda text: _FLAGS[text.lower()], "true or false")

    def choice(self, name: str, *words: str) -> str:
        """The first word is the default."""
        known = {relaxed(word): word for word in words}
        return self._get((name,), words[0], lambda text: known[relaxed(text)], " or ".join(words))

    def count(self, *names: str, default: int, least: int = 1, most: int = 10**9) -> int:
        expected = f"a whole number from {least} to {most}"
        return self._get(names, default, lambda text: int(_within(_integer(text), least, most)), expected)

    def number(self, name: str, default: float, least: float, most: float) -> float:
        expected = f"a number from {least:g} to {most:g}"
        return self._get((name,), default, lambda text: _within(float(text), least, most), expected)

    def duration(self, name: str, default: float, least: float = 0.001) -> float:
        expected = f"a duration{' above 0,' if least else ''} up to a year, as in 500 (ms), 2s or PT1.5S"
        return self._get((name,), default, lambda text: _within(_seconds(text), least, YEAR), expected)

    def _get[T](self, names: tuple[str, ...], default: T, parse: Callable[[str], T], expected: str) -> T:
        if (entry := self.find(*names)) is None:
            return default
        text = resolve(entry.value, self._source.properties)
        if not text:
            self.notes.append(
                f"Not imported: {names[0]} ({entry.place}), whose placeholder the file does not fill."
            )
            return default
        if resolve(entry.value, self._source.properties, defaults=False) is None:
            self.notes.append(
                f"{names[0]} is its placeholder's default; the environment may set another value."
            )
        try:
            return parse(text)
        except KeyError, ValueError:
            self._source.errors.add(entry.finding(f"expected {expected}"))
            return default


def _within(number: float, least: float, most: float) -> float:
    if not least <= number <= most:
        raise ValueError
    return number


def _integer(text: str) -> int:
    if re.fullmatch("0[0-9]+", text):  # Octal in Spring's YAML, and decimal in its .properties.
        raise ValueError
    return int(text)


def _seconds(text: str) -> float:
    if text.upper().startswith("P"):
        return _ISO_DURATION.validate_python(text.upper()).total_seconds()
    if not (match := re.fullmatch(r"\+?([0-9_]{1,20})([a-z]{0,2})", text.lower())):
        raise ValueError
    return int(match[1]) * _UNITS[match[2]]
