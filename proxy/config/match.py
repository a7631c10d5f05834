"""Settings of which requests a route takes, and of how it rewrites them."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from proxy.config.addresses import encode_path, join_authority, parse_authority
from proxy.config.base import Settings, Written
from proxy.config.errors import Mistake
from proxy.config.headers import HeaderFields
from proxy.config.methods import Method, Methods
from proxy.config.regex import Regex
from proxy.config.units import Name, OrUnset, Text, parse_text
from proxy.messages.dot_segments import has_dot_segment
from proxy.messages.paths import decoded


def _check_path(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("a path begins with `/`")
    if "?" in path or "#" in path:
        raise ValueError("a path cannot hold a query or a fragment; remove it, or escape it as %3F or %23")
    if has_dot_segment(decoded(path.encode())):
        raise ValueError("a path cannot hold a `.` or `..` segment; remove it")
    return path


def _literal_path(path: str) -> str:
    if "*" in path or "{" in path:
        raise ValueError(
            "a path takes no wildcards: `path: /a` covers all below /a, and `regex` takes patterns"
        )
    try:
        return decoded(_check_path(path).encode()).decode()
    except UnicodeDecodeError:
        raise ValueError("the path's escapes are not UTF-8; match a shorter prefix, or use `regex`") from None


def _sent_target(target: str) -> str:
    path, mark, query = target.partition("?")
    return encode_path(_check_path(path)) + mark + encode_path(query)


def _parse_host(value: object) -> str:
    text = parse_text(value)
    wildcard = "*." if text.startswith("*.") else ""
    if re.search(r"[/*]", text.removeprefix(wildcard)):
        raise ValueError("expected a host, such as api.example.com, *.example.com or localhost:8080")
    return wildcard + join_authority(*parse_authority(text.removeprefix(wildcard)))


def _parse_regex(value: object) -> Regex:
    return Regex.parse(parse_text(value))


_MatchedPath = Annotated[Text, AfterValidator(_literal_path)]
_SentPath = Annotated[Text, AfterValidator(lambda path: encode_path(_check_path(path)))]
_Prefix = AfterValidator(lambda path: path.rstrip("/"))
_LowerNames = AfterValidator(lambda fields: {name.lower(): value for name, value in fields.items()})


def _at_most_one(settings: Settings, *keys: str) -> None:
    given = [key for key in keys if getattr(settings, key) is not None]
    if len(given) > 1:
        raise Mistake(f"cannot stand beside `{given[0]}`; keep one of them", given[1])


class MatchSettings(Settings):
    # Paths are held percent-decoded but for %2F, and a prefix has no slash at its end: "/" becomes "".
    path: OrUnset[Annotated[_MatchedPath, _Prefix]] = None
    """A prefix of whole segments: /products matches /products/1, but not /productsale."""
    exact: OrUnset[_MatchedPath] = None
    """The whole path."""
    regex: OrUnset[Annotated[Regex, Written(_parse_regex, {"type": "string"}, Regex)]] = None
    """A regular expression for the whole decoded path: Python's, with no lookaround or backreference."""
    host: OrUnset[Annotated[str, Written(_parse_host, {"type": "string"})]] = None
    """The request's host. It may begin with `*.` and end with a port."""
    methods: OrUnset[Methods] = None
    """The request's method is one of these."""
    headers: Annotated[HeaderFields, _LowerNames] = {}
    """The request has each of these headers, with exactly this value."""
    listener: OrUnset[Name] = None
    """The listener that the request came in on. Required when there are several."""

    @model_validator(mode="after")
    def _one_kind_of_path(self) -> Self:
        _at_most_one(self, "path", "exact", "regex")
        return self


class RewriteSettings(Settings):
    # Paths are held percent-encoded, and a prefix has no slash at its end.
    path: OrUnset[Annotated[Text, AfterValidator(_sent_target)]] = None
    """Replaces the whole path. The request's query stays, unless this has its own."""
    prefix: OrUnset[Annotated[_SentPath, _Prefix]] = None
    """Replaces the prefix that `match.path` matched."""
    method: OrUnset[Method] = None
    """Replaces the method."""

    @model_validator(mode="after")
    def _one_kind_of_path(self) -> Self:
        _at_most_one(self, "path", "prefix")
        return self
