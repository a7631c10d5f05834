"""Finds the function that `retry.strategy` names."""

import importlib
import inspect
import re
import sys
import traceback
from collections.abc import Callable
from functools import lru_cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Annotated

from pydantic import PlainValidator, ValidationInfo

from proxy.config.base import folder_of
from proxy.config.errors import did_you_mean


def _find(value: object, info: ValidationInfo) -> object:
    if callable(value):
        return value
    match = re.fullmatch(r"(\w+(?:\.\w+)*):(\w+)", str(value))
    if not match:
        raise ValueError("expected module:function, such as retries:decide for retries.py beside this file")
    module = _import(match[1], folder_of(info))
    function = getattr(module, match[2], None)
    if not callable(function):
        raise ValueError("the module has no such function" + did_you_mean(match[2], vars(module)))
    if inspect.iscoroutinefunction(function):
        raise ValueError("must be a plain function; remove `async`")
    return function


def _import(name: str, folder: Path) -> ModuleType:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # Last, so that a file there never hides a module of ours.
    importlib.invalidate_caches()
    stem = folder.joinpath(*name.split("."))
    try:
        for file in (stem.with_suffix(".py"), stem / "__init__.py"):
            if file.is_file():
                return _run(name, file, file.read_bytes())
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ValueError("no such module is beside this file or installed") from None
        raise ValueError(
            f"importing the module raised {type(error).__name__}{_place(error, folder)}"
        ) from None


@lru_cache(maxsize=64)
def _run(name: str, file: Path, source: bytes) -> ModuleType:
    """Keyed by source: an edit takes effect, and an unedited function stays equal to itself."""
    spec = spec_from_file_location(name, file)  # By its name, relative imports find its package.
    assert spec is not None
    module = module_from_spec(spec)
    module.__name__ = f"sidefuse_strategy_{name}"
    sys.modules[module.__name__] = module  # `dataclasses` looks for it there.
    exec(compile(source, file, "exec"), vars(module))
    return module


def _place(error: BaseException, folder: Path) -> str:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((str(error.filename), error.lineno))
    theirs = [f" at {Path(file).name}:{line}" for file, line in places if Path(file).is_relative_to(folder)]
    return theirs[-1] if theirs else ""


Strategy = Annotated[Callable[..., object], PlainValidator(_find, json_schema_input_type=str)]
