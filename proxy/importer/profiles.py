"""Lays a Spring application's documents over one another, as its active profiles decide."""

import re
from pathlib import Path

from proxy.config.errors import PolicyError
from proxy.importer.spring import Properties, Property, documents, key_of
from proxy.importer.values import resolve

_ON_PROFILE = (("spring", "config", "activate", "onprofile"), ("spring", "profiles"))  # Since and before 2.4.
_ON_PLATFORM = ("spring", "config", "activate", "oncloudplatform")
_SUFFIXES = (".yaml", ".yml", ".properties")  # Of one profile's files, the last wins.
_PROFILE = re.compile(r"\w[\w.@+-]{0,99}")


def load(path: Path, asked: list[str]) -> tuple[Properties, list[str]]:
    """The properties in force, and notes on those that are not."""
    bases = _with_twins(path)
    found = [*documents(base) for base in bases]
    common = {key: entry for each in found if not _condition(each) for key, entry in each.items()}
    active = _active(common, asked)
    beside = {
        other: other.stem.removeprefix(f"{path.stem}-")
        for suffix in _SUFFIXES
        for other in sorted(path.parent.glob(f"*{suffix}"))
        if other.name.startswith(f"{path.stem}-")
    }
    used = [other for profile in active for other in beside if beside[other] == profile]
    found += [*documents(other) for other in used]

    notes = [] if active == ["default"] else [f"Active profiles: {', '.join(active)}."]
    if others := [other.name for other in (*bases, *used) if other != path]:
        notes.append(f"Also read, as Spring would: {', '.join(others)}.")
    properties: Properties = {}
    for document in found:
        condition = _condition(document)
        if not condition or (_ON_PLATFORM not in document and _holds(condition, active)):
            properties |= document
        elif any(entry.is_ours for entry in document.values()):
            notes.append(
                f"Not imported: the document at {condition.place}, which is not active (see --profile)."
            )
    if unused := [other.name for other in beside if other not in used]:
        notes.append(f"Not read, as their profiles are not active (see --profile): {', '.join(unused)}.")
    if imported := properties.get(("spring", "config", "import")):
        notes.append(f"Not followed: {imported.name} ({imported.place}).")
    return properties, notes


def _with_twins(path: Path) -> list[Path]:
    """The file, and those of its name in Spring's other formats."""
    if path.suffix not in _SUFFIXES:
        return [path]
    return [other for other in map(path.with_suffix, _SUFFIXES) if other == path or other.is_file()]


def _condition(document: Properties) -> Property | None:
    return next(
        (document[key] for key in (*_ON_PROFILE, _ON_PLATFORM) if key in document and document[key].value),
        None,
    )


def _active(common: Properties, asked: list[str]) -> list[str]:
    def named(*key: str) -> list[str]:
        entry = common.get(("spring", "profiles", *key))
        return _names(resolve(entry.value, common) or "") if entry else []

    if not all(_PROFILE.fullmatch(name.strip()) for each in asked for name in each.split(",")):
        raise PolicyError.about("--profile", "expected names with commas between them, as in prod,eu")
    chosen = _names(",".join(asked)) or named("active")
    waiting = named("include") + chosen or named("default") or ["default"]
    active: list[str] = []
    while waiting:
        if (profile := waiting.pop(0)) not in active:
            active.append(profile)
            waiting[:0] = named("group", *key_of(profile))
    return active


def _names(text: str) -> list[str]:
    return [name for part in text.split(",") if _PROFILE.fullmatch(name := part.strip())]


def _holds(condition: Property, active: list[str]) -> bool:
    """Evaluates a list of expressions such as `prod & !(eu | us)`, from the innermost terms outwards."""
    text = re.sub(r"[^\s!&|(),]+", lambda name: "1" if name[0] in active else "0", condition.value[:1000])
    text = re.sub(r"\s", "", text)
    while term := re.search(r"\(([!01&|]*)\)", text):
        text = text[: term.start()] + _value(term[1]) + text[term.end() :]
    values = [_value(expression) for expression in text.split(",")]
    if "?" in values:
        raise PolicyError([condition.finding("not a profile expression, such as `prod & !eu`")])
    return "1" in values


def _value(expression: str) -> str:
    """Of one without brackets: `1`, `0`, or `?` if it is malformed."""
    if not re.fullmatch(r"!*[01](?:[&|]!*[01])*", expression):
        return "?"
    choices = expression.replace("!!", "").split("|")
    return "1" if any({"1", "!0"}.issuperset(choice.split("&")) for choice in choices) else "0"
