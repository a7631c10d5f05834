"""Each setting in force on a route, and where it came from."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import SecretStr

from proxy.config.base import Settings
from proxy.config.defaults import origin, spelled_out, with_defaults
from proxy.config.document import Document
from proxy.config.errors import KeyPath, has, spell
from proxy.config.outcomes import format_outcomes
from proxy.config.resilience import BreakerSettings, CallCount, Rates
from proxy.config.route import RouteSettings
from proxy.config.units import format_duration, format_rate, format_share
from proxy.explain.secrets import HIDDEN, header_value, without_secret_values
from proxy.policy.breaker import DEFAULT_OPEN_FOR

_UNWRITTEN = sentinel("_UNWRITTEN")
WIDEST = 60
# Settings hold plain numbers, so their keys tell the unit. Any other float is a duration.
_FORMATS: dict[str | int, Any] = {
    **dict.fromkeys(("share", "failure_rate", "slow_rate"), format_share),
    "rate": format_rate,
    "min_per_second": "{:g}".format,
    "max_size": lambda size: f"{size >> 10}KiB",
}


def rows(document: Document, at: int, route: RouteSettings, is_grpc: bool) -> Iterator[tuple[str, str, str]]:
    """Key, value and source. A value is shown as it was written, so `${VAR}` gives nothing away."""
    merged = with_defaults(document.as_written)["routes"][at]
    written = {
        key: value if getattr(route, key) is None else spelled_out(key, value)
        for key, value in merged.items()
    }
    for path, value in _leaves(_in_force(route, is_grpc), ()):
        if path[0] in ("name", "match", "upstream"):
            continue
        text = _lookup(written, path)
        if text is not _UNWRITTEN:
            place = origin(document.data, ("routes", at, *path))
            source = (
                f"{'defaults' if place[0] == 'defaults' else 'route'}, line {document.position(place)[0]}"
            )
            yield spell(path), _shown(path, value, text), source
        elif path[0] != "fallback" or value not in (None, False, (), {}):
            yield spell(path), _format(path[-1], value, is_grpc), "built in"


def _in_force(route: RouteSettings, is_grpc: bool) -> RouteSettings:
    """With the built-in values that depend on other settings, or on the request, worked out."""
    breaker = route.breaker
    if breaker and not breaker.is_automatic:
        rates = vars(breaker.rates) if breaker.rates else {}
        breaker = breaker.model_copy(update=rates | {"open_for": breaker.open_for or DEFAULT_OPEN_FOR})
    timeout = route.timeout.for_grpc if is_grpc else route.timeout
    return route.model_copy(update={"breaker": breaker, "timeout": timeout})


def _leaves(value: object, path: KeyPath) -> Iterator[tuple[KeyPath, object]]:
    if isinstance(value, Settings) and not isinstance(value, CallCount):
        unused = Rates.model_fields if isinstance(value, BreakerSettings) and value.rates is None else ()
        for key, field in type(value).model_fields.items():
            if key not in unused:
                yield from _leaves(getattr(value, key), (*path, field.alias or key))
    elif isinstance(value, tuple) and value and isinstance(value[0], Settings):
        for at, item in enumerate(value):
            yield from _leaves(item, (*path, at))
    else:
        yield path, value


def _lookup(value: Any, path: KeyPath) -> object:
    for part in path:
        if not has(value, part):
            return _UNWRITTEN
        value = value[part]
    return value


def _shown(path: KeyPath, value: object, text: object) -> str:
    if isinstance(value, SecretStr):
        return HIDDEN
    if isinstance(value, dict) and path[-1] in ("set", "headers"):
        written = text if isinstance(text, dict) else {}
        fields = (f"{name}: {header_value(name, written.get(name, HIDDEN))}" for name in value)
        return ", ".join(fields) or "none"
    is_target = path in (("rewrite", "path"), ("rewrite", "prefix"))
    return _as_written(without_secret_values(str(text)) if is_target else text)


def _as_written(text: object) -> str:
    if isinstance(text, list) and all(isinstance(item, str | int) for item in text):
        text = ", ".join(map(str, text))
    shown = text if isinstance(text, str) and text.isprintable() else json.dumps(text, ensure_ascii=False)
    return shown if len(shown) <= WIDEST else shown[: WIDEST - 3] + "..."


def _format(key: str | int, value: object, is_grpc: bool) -> str:
    if value is None:
        return "automatic" if key in ("open_for", "preserve_host") else "off"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, frozenset):
        return ", ".join(format_outcomes(value, is_grpc))
    if key in _FORMATS:
        return str(_FORMATS[key](value))
    return format_duration(value) if isinstance(value, float) else "none" if value in ((), {}) else str(value)
