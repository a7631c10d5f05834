"""A policy's regular expressions: written as in Python, and matched in linear time.

Python's own engine backtracks, so one crafted path could hold all traffic up for hours. Python only
parses the pattern here. It is then spelled out for Rust's `regex`, which pydantic-core brings along,
since the two read the same text differently in places: `{,3}`, `\\<`, `[a&&b]`.
"""

import re
from dataclasses import dataclass, field
from re import _parser  # type: ignore[attr-defined]
from typing import Any, Self

from pydantic_core import SchemaError, SchemaValidator, core_schema

_LOOKS_AROUND = (
    "a lookahead or lookbehind, such as (?!admin), needs backtracking, which a caller could use to stall "
    "the proxy; give the paths that it leaves out a more specific route of their own"
)
_REFERS_BACK = (
    "a reference to an earlier group needs backtracking, which a caller could use to stall the proxy; "
    "repeat the group's pattern, or list the cases with `|`"
)
_NEVER_BACKTRACKS = "matching never backtracks here; write a plain group for (?>...), and `+` for `++`"
_TOO_LARGE = (
    "the regular expression is too large; write `+` for a long counted repeat such as {1,255}, "
    "or [A-Za-z0-9_] for \\w"
)
_REFUSED = {
    "ASSERT": _LOOKS_AROUND,
    "ASSERT_NOT": _LOOKS_AROUND,
    "FAILURE": _LOOKS_AROUND,
    "GROUPREF": _REFERS_BACK,
    "GROUPREF_EXISTS": _REFERS_BACK,
    "ATOMIC_GROUP": _NEVER_BACKTRACKS,
    "POSSESSIVE_REPEAT": _NEVER_BACKTRACKS,
}

# In Unicode, and under (?a).
_CATEGORIES = {
    "DIGIT": (r"\d", "0-9"),
    "SPACE": (r"\s\x1c-\x1f", r"\t-\r\x20"),
    "WORD": (r"\p{L}\p{N}_", "0-9A-Za-z_"),
}


@dataclass(frozen=True)
class Regex:
    pattern: str
    _engine: SchemaValidator = field(compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError with the mend."""
        if re.search(r"\[:[a-z]+:\].*\]", text):
            raise ValueError("Python has no classes such as [[:digit:]]; write a range, as in [0-9]")
        try:
            tree = _parser.parse(text)
            whole = rf"\A(?:{_spell(tree, tree.state.flags)})\z"
            return cls(
                text, SchemaValidator(core_schema.str_schema(pattern=whole, regex_engine="rust-regex"))
            )
        except re.PatternError as error:
            raise ValueError(
                f"not a regular expression; the fault is at character {(error.pos or 0) + 1}"
            ) from None
        except OverflowError, RecursionError, SchemaError:
            raise ValueError(_TOO_LARGE) from None

    def matches(self, text: str) -> bool:
        """Whether all of the text does."""
        return self._engine.isinstance_python(text)


def _spell(tree: Any, flags: int) -> str:
    return "".join(_spell_node(kind.name, value, flags) for kind, value in tree)


def _spell_node(kind: str, value: Any, flags: int) -> str:
    match kind:
        case "BRANCH":
            return f"(?:{'|'.join(_spell(branch, flags) for branch in value[1])})"
        case "SUBPATTERN":
            _, added, removed, inner = value
            removed |= re.ASCII if added & re.UNICODE else 0
            return f"(?:{_spell(inner, (flags | added) & ~removed)})"
        case "MAX_REPEAT" | "MIN_REPEAT":  # Greed makes no difference to whether the whole text matches.
            least, most, inner = value
            return f"(?:{_spell(inner, flags)}){{{least},{'' if most == _parser.MAXREPEAT else most}}}"
        case "ANY":
            return "(?s:.)" if flags & re.DOTALL else "."
        case "AT":
            return _spell_position(value.name, flags)
        case "IN" | "LITERAL" | "NOT_LITERAL" | "CATEGORY":
            members = _spell_member(kind, value, flags)
            return f"(?i:[{members}])" if flags & re.IGNORECASE else f"[{members}]"
    raise ValueError(_REFUSED.get(kind, "the regular expression uses syntax that is not supported"))


def _spell_position(name: str, flags: int) -> str:
    lines, ascii_only = "m" if flags & re.MULTILINE else "-m", "-u" if flags & re.ASCII else "u"
    return {
        "AT_BEGINNING": f"(?{lines}:^)",
        "AT_END": f"(?{lines}:$)",
        "AT_BEGINNING_STRING": r"\A",
        "AT_END_STRING": r"\z",
        "AT_BOUNDARY": rf"(?{ascii_only}:\b)",
        "AT_NON_BOUNDARY": rf"(?{ascii_only}:\B)",
    }[name]


def _spell_member(kind: str, value: Any, flags: int) -> str:
    """What stands between the brackets of a class."""
    match kind:
        case "IN":
            return "".join(_spell_member(each.name, inner, flags) for each, inner in value)
        case "NEGATE":
            return "^"
        case "LITERAL":
            return rf"\x{{{value:x}}}"
        case "NOT_LITERAL":
            return rf"^\x{{{value:x}}}"
        case "RANGE":
            return rf"\x{{{value[0]:x}}}-\x{{{value[1]:x}}}"
    members = _CATEGORIES[value.name.rpartition("_")[2]][bool(flags & re.ASCII)]
    return f"[^{members}]" if "_NOT_" in value.name else members
