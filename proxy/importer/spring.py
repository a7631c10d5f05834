"""Reads a Spring YAML or .properties file into flat properties, one set for each document in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import javaproperties

from proxy.config.document import read_text
from proxy.config.errors import Finding, PolicyError
from proxy.config.yaml_reader import Positions, YamlReader
from proxy.telemetry.log_format import printable

Key = tuple[str, ...]

# Which part of a key is the user's own name for something, and so is not relaxed.
_NAME_AT = {"resilience4j": 3, "hystrix": 2}
_MOST_PROPERTIES = 100_000


@dataclass(frozen=True)
class Property:
    name: str  # As it was written.
    value: str  # A list is joined with commas, which Spring reads alike.
    file: Path
    line: int
    column: int = 1

    @property
    def is_ours(self) -> bool:
        return key_of(self.name)[0] in _NAME_AT

    @property
    def place(self) -> str:
        return f"{self.file.name}:{self.line}"

    def finding(self, message: str) -> Finding:
        return Finding(str(self.file), self.line, self.column, printable(self.name), message)


Properties = dict[Key, Property]


def relaxed(word: str) -> str:
    """Spring's names and enum values ignore case, dashes and underscores."""
    return re.sub("[-_]", "", word).lower()


def key_of(name: str) -> Key:
    parts = [bracketed or plain for bracketed, plain in re.findall(r"\[([^\]]*)\]|([^.\[]+)", name)] or [""]
    name_at = _NAME_AT.get(relaxed(parts[0]))
    return tuple(part if at == name_at else relaxed(part) for at, part in enumerate(parts))


def documents(path: Path) -> list[Properties]:
    # Spring reads .properties as Latin-1 and editors write UTF-8; all that is imported is ASCII in both.
    text = read_text(path, errors="replace")
    if "\0" in text:
        raise PolicyError.about(path, "not UTF-8 text; save the file as UTF-8")
    read = _read_properties if path.suffix.lower() == ".properties" else _read_yaml
    return [_gather(entries, path) for entries in read(text, path)]


def _gather(entries: Iterator[Property], path: Path) -> Properties:
    properties: Properties = {}
    items: dict[Key, list[str]] = {}
    for count, entry in enumerate(entries):
        if count == _MOST_PROPERTIES:
            raise PolicyError.about(path, f"over the limit of {_MOST_PROPERTIES:,} properties")
        name = re.sub(r"\[[0-9]+\]$", "", entry.name)
        if name != entry.name:
            items.setdefault(key_of(name), []).append(entry.value)
        properties[key_of(name)] = replace(entry, name=name)
    return properties | {
        key: replace(properties[key], value=",".join(values)) for key, values in items.items()
    }


def _read_properties(text: str, path: Path) -> Iterator[Iterator[Property]]:
    entries: list[Property] = []
    line = 1
    try:
        for element in javaproperties.parse(text):
            if isinstance(element, javaproperties.KeyValue):
                entries.append(Property(element.key.strip(), element.value.strip(), path, line))
            elif element.source.rstrip() in ("#---", "!---"):
                yield iter(entries)
                entries = []
            line += len(re.findall(r"\r\n?|\n", element.source))
    except javaproperties.InvalidUEscapeError:
        message = r"\u needs four hex digits; write a backslash as \\"
        raise PolicyError([Finding(str(path), line, 1, "", message)]) from None
    yield iter(entries)


def _read_yaml(text: str, path: Path) -> Iterator[Iterator[Property]]:
    # Maven fills in @name@ when it builds. Until then the file is not YAML.
    text = re.sub(r"(?<=[ \t])@([\w.-]+)@", r"${\1}", text)
    positions: Positions = {}
    reader = YamlReader(text, str(path), expand=False, positions=positions)
    found = reader.read_all()
    if reader.findings:
        raise PolicyError(reader.findings)

    def flatten(container: object, prefix: str) -> Iterator[Property]:
        if not isinstance(container, dict | list):
            return
        for key, value in container.items() if isinstance(container, dict) else enumerate(container):
            name = f"{prefix}[{key}]" if isinstance(key, int) else f"{prefix}.{key}".removeprefix(".")
            if isinstance(value, dict | list) and value:
                yield from flatten(value, name)
            else:
                written = "" if value is None or isinstance(value, dict | list) else str(value).strip()
                yield Property(name, written, path, *positions[id(container)][key][1])

    return (flatten(document, "") for document in found)
