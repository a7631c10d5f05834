"""Values with units, and the other small types that settings are made of."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, GetCoreSchemaHandler, GetJsonSchemaHandler, ValidationInfo
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from proxy.config.base import Written, folder_of

_NUMBER = r"([0-9]{1,15}(?:\.[0-9]{1,15})?|\.[0-9]{1,15})"
_SECONDS: dict[str, int | Decimal] = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": Decimal("0.001")}
_BYTES = {"TiB": 2**40, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10, "B": 1}
_DECIMAL_BYTES = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 1000, "KB": 1000}
_PERIODS = {"/s": Decimal(1), "/m": 1 / Decimal(60), "/min": 1 / Decimal(60), "/h": 1 / Decimal(3600)}
_LONGEST = 3650 * 86400
_LARGEST_COUNT = 10**9


class _Quantity:
    """A number and its unit. Decimals keep `0.3s` and `300ms` equal."""

    def __init__(self, units: Mapping[str, int | Decimal], kind: str, examples: str) -> None:
        self._units, self._kind, self._examples = units, kind, examples
        self._pattern = re.compile(rf"^{_NUMBER} ?({'|'.join(units)})$")
        self.schema = {"anyOf": [{"type": "string", "pattern": self._pattern.pattern}, {"enum": [0, "0"]}]}

    def parse(self, value: object) -> Decimal:
        text = str(value).strip()
        if text in ("0", "0.0"):
            return Decimal(0)
        if match := self._pattern.match(text):
            return Decimal(match[1]) * self._units[match[2]]
        if re.fullmatch(_NUMBER, text):
            raise ValueError(
                f"a bare number is ambiguous; give the {self._kind} a unit, as in {self._examples}"
            )
        raise ValueError(f"expected a {self._kind}, such as {self._examples}")


_DURATION = _Quantity(_SECONDS, "duration", "250ms, 1.5s or 2m")
_SHARE = _Quantity({"%": Decimal("0.01")}, "share", "50%")
_SIZE = _Quantity(_BYTES | _DECIMAL_BYTES, "size", "64KiB or 10MiB")
_RATE = _Quantity(_PERIODS, "rate", "100/s or 30/m")


def parse_duration(value: object) -> float:
    """Seconds, from text such as `250ms`. Raises ValueError."""
    seconds = _DURATION.parse(value)
    if seconds > _LONGEST:
        raise ValueError("must be at most 3650d")
    return float(seconds)


def format_duration(seconds: float) -> str:
    """Text that `parse_duration` reads back, to the microsecond."""
    for unit in ("d", "h", "m"):
        if seconds and seconds % int(_SECONDS[unit]) == 0:
            return f"{int(seconds) // _SECONDS[unit]}{unit}"
    return _plain(seconds * 1000, 3) + "ms" if 0 < seconds < 1 else _plain(seconds, 6) + "s"


def format_share(share: float) -> str:
    return _plain(share * 100, 6) + "%"


def format_rate(per_second: float) -> str:
    """In the shortest period that makes it a whole number."""
    for unit, seconds in (("/s", 1), ("/m", 60), ("/h", 3600)):
        if (text := _plain(per_second * seconds, 6)).isdigit() and text != "0":
            return text + unit
    return _plain(per_second, 12) + "/s"


def _plain(number: float, places: int) -> str:
    return f"{number:.{places}f}".rstrip("0").removesuffix(".")


def _parse_share(value: object) -> float:
    share = _SHARE.parse(value)
    if share > 1:
        raise ValueError("must be at most 100%")
    return float(share)


def _positive(value: float) -> float:
    if value <= 0:
        raise ValueError("must be more than 0")
    return value


Positive = AfterValidator(_positive)

Duration = Annotated[float, Written(parse_duration, _DURATION.schema, (int, float))]  # Seconds.
PositiveDuration = Annotated[Duration, Positive]
Share = Annotated[float, Written(_parse_share, _SHARE.schema, (int, float))]  # 0 to 1.
Size = Annotated[int, Written(lambda value: int(_SIZE.parse(value)), _SIZE.schema, int)]  # Bytes.
RateOrZero = Annotated[  # Per second.
    float, Written(lambda value: float(_RATE.parse(value)), _RATE.schema, (int, float))
]
Rate = Annotated[RateOrZero, Positive]


def whole_number(least: int, most: int = _LARGEST_COUNT) -> Written:
    def parse(value: object) -> int:
        if not re.fullmatch(r"-?[0-9]{1,18}", str(value).strip()):
            raise ValueError("expected a whole number")
        number = int(str(value))
        if not least <= number <= most:
            raise ValueError(f"must be at least {least}" if number < least else f"must be at most {most}")
        return number

    forms = [
        {"type": "integer", "minimum": least, "maximum": most},
        {"type": "string", "pattern": "^[0-9]+$"},
    ]
    return Written(parse, {"anyOf": forms})


Count = Annotated[int, whole_number(0)]
PositiveCount = Annotated[int, whole_number(1)]


def parse_text(value: object) -> str:
    """A number counts as text, spelled as it was written."""
    if isinstance(value, bool):
        raise ValueError("expected text; put it in quotes")
    if not isinstance(value, str | int | float):
        raise ValueError("expected text")
    return str(value)


TEXT_SCHEMA = {"type": ["string", "number"]}
Text = Annotated[str, Written(parse_text, TEXT_SCHEMA)]


def _parse_name(value: object) -> str:
    name = parse_text(value)
    letters = "".join(
        each for each in name if not unicodedata.category(each).startswith("M")
    )  # Less accents.
    if len(name) > 128 or not re.fullmatch(r"\w[\w.-]*", letters):
        raise ValueError(
            "a name takes up to 128 letters, digits and `_`, and `-` or `.` after the first; no spaces"
        )
    return name


Name = Annotated[str, Written(_parse_name, TEXT_SCHEMA)]  # Safe in a URL's path, a label and a log line.


def is_off(value: object) -> bool:
    return value is False or value in ("off", "false")


def _parse_switch(value: object) -> bool:
    if not is_off(value) and value is not True and value not in ("on", "true"):
        raise ValueError("expected `on` or `off` (`true` or `false`)")
    return not is_off(value)


OFF_SCHEMA = {"enum": ["off", "false", False]}
Switch = Annotated[bool, Written(_parse_switch, {"enum": ["on", "off", "true", "false", True, False]})]


class _Optional:
    """None is a key left out or, where that is allowed, `off`. It is never a key with no value:
    a forgotten one must not switch a protection off, or widen a match.
    """

    def __init__(self, *, takes_off: bool) -> None:
        self._takes_off = takes_off

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.with_info_before_validator_function(self._validate, handler(source))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        forms = [form for form in handler(schema)["anyOf"] if form != {"type": "null"}]
        return {"anyOf": [*forms, OFF_SCHEMA] if self._takes_off else forms}

    def _validate(self, value: object, info: ValidationInfo) -> object:
        if value is None and info.context is not None:
            off = " write `off`," if self._takes_off else ""
            raise ValueError(f"has no value; give it one,{off} or leave the key out")
        return None if self._takes_off and is_off(value) else value


type OrOff[T] = Annotated[T | None, _Optional(takes_off=True)]
type OrUnset[T] = Annotated[T | None, _Optional(takes_off=False)]


def one_or_more(item: JsonSchemaValue) -> JsonSchemaValue:
    return {"anyOf": [item, {"type": "array", "items": item}]}


def listed(value: object) -> list[object]:
    """A single item stands for a list of one."""
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def _parse_path(value: object) -> Path:
    text = parse_text(value)
    if not text or "\0" in text:
        raise ValueError("expected the path of a file")
    return Path(text)


def _from_policy_folder(path: Path, info: ValidationInfo) -> Path:
    return folder_of(info) / path


PolicyPath = Annotated[
    Path, Written(_parse_path, TEXT_SCHEMA, Path), AfterValidator(_from_policy_folder)
]  # Absolute.
