"""A YAML file of settings, validated against a model, with each error placed at its line."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from proxy.config.base import Reading, Settings
from proxy.config.errors import Finding, KeyPath, PolicyError, has, spell
from proxy.config.wording import Complaint, complaints
from proxy.config.yaml_reader import Positions, YamlReader

LARGEST_FILE = 16 * 1024 * 1024
_SHORTEST_SECRET = 4  # Shorter values turn up in messages by chance.


def read_text(path: Path, errors: str = "strict") -> str:
    """Raises PolicyError, of one line."""
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise PolicyError.about(path, f"cannot read the file: {error.strerror}") from None
    if len(content) > LARGEST_FILE:
        raise PolicyError.about(path, f"the file is over the limit of {LARGEST_FILE >> 20}MiB")
    try:
        return content.decode("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise PolicyError.about(path, f"line {line} is not UTF-8 text; save the file as UTF-8") from None


def load_settings[S: Settings](path: Path, model: type[S]) -> S:
    """Raises PolicyError with every error in the file."""
    return Document.read(path).validate(model)


class Document:
    def __init__(self, text: str, path: Path) -> None:
        self.path = path
        self._text = text.removeprefix("\ufeff")
        reader = YamlReader(self._text, str(path))
        data = reader.read()
        if data is None:
            raise PolicyError.about(path, "the file holds no settings")
        if not isinstance(data, dict):
            raise PolicyError.about(path, "expected lines of `key: value` at the top of the file")
        self.data: dict[str, Any] = {key: value for key, value in data.items() if not key.startswith("x-")}
        self._reading_errors = reader.findings
        self._variables = reader.variables

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(read_text(path), path)

    def validate[S: Settings](self, model: type[S]) -> S:
        settings, found = self.attempt(model, self.data)
        self.refuse(found)
        assert settings is not None
        return settings

    def attempt[S: Settings](self, model: type[S], data: dict[str, Any]) -> tuple[S | None, list[Complaint]]:
        """The settings, or else what is wrong with the data."""
        try:
            return model.model_validate(data, context=Reading(self.path.absolute().parent)), []
        except ValidationError as error:
            return None, complaints(error, model, data)

    def refuse(self, found: Iterable[Complaint]) -> None:
        """Raises PolicyError if there are complaints, or if the reading had errors of its own."""
        # What a missing variable leaves behind is no second error.
        taken = {(finding.line, finding.column) for finding in self._reading_errors}
        findings = [finding for finding in self.place(found) if (finding.line, finding.column) not in taken]
        if findings or self._reading_errors:
            raise PolicyError(self._reading_errors + findings)

    def place(self, found: Iterable[Complaint]) -> list[Finding]:
        """Gives each complaint its line. Text that many routes share draws each complaint once."""
        findings: dict[object, Finding] = {}
        for complaint in found:
            line, column = self.position(complaint.path, of_key=complaint.of_key)
            finding = Finding(
                str(self.path), line, column, spell(complaint.path), self._without_secrets(complaint)
            )
            findings.setdefault((line, column, complaint.message), finding)
        return sorted(findings.values())

    def _without_secrets(self, complaint: Complaint) -> str:
        """Where a message quotes the value of a variable, as in a file's path, puts its name instead."""
        message = complaint.message
        for name, value in self._variables.items():
            if len(value) >= _SHORTEST_SECRET and value in message:
                written = self.as_written
                for part in complaint.path:
                    written = written[part] if has(written, part) else written
                if f"${{{name}" in str(written):
                    message = message.replace(value, f"${{{name}}}")
        return message

    def position(self, path: KeyPath, *, of_key: bool = False) -> tuple[int, int]:
        """The line and column of the path, or of as much of it as was written."""
        value, positions = self._as_written
        position = (1, 1)
        for part in path:
            if not isinstance(value, dict | list) or part not in positions[id(value)]:
                break
            key_position, value_position = positions[id(value)][part]
            value = value[part]  # type: ignore[index]
            position = key_position if of_key or isinstance(value, dict | list) else value_position
        return position

    @property
    def as_written(self) -> Any:
        """The data with each `${VAR}` left as it is, and so fit to show."""
        return self._as_written[0]

    @cached_property
    def _as_written(self) -> tuple[object, Positions]:
        # A second reading, so that a file without errors never pays for positions.
        positions: Positions = {}
        return YamlReader(self._text, str(self.path), expand=False, positions=positions).read(), positions
