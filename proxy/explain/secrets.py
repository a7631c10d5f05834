"""Keeps out of an explanation what may be a credential."""

import re
from dataclasses import replace
from typing import Any

from proxy.config.addresses import EndpointUrl
from proxy.config.route import RouteSettings

HIDDEN = "(hidden)"


def without_query_values(target: str) -> str:
    path, mark, query = target.partition("?")
    return path + mark + re.sub("=[^&]+", f"={HIDDEN}", query)


def without_variables(value: str, written: object) -> str:
    """A value that holds a variable is shown as it was written."""
    return str(written) if _has_variable(written) else value


def _has_variable(written: object) -> bool:
    return "${" in str(written)


def with_target_hidden(route: RouteSettings, written: dict[str, Any]) -> RouteSettings:
    """A webhook's path is a secret, and a query may hold one. In `written`, no variable is filled in."""
    upstream, rewrite = route.upstream, route.rewrite
    if isinstance(upstream, EndpointUrl) and upstream.path and _has_variable(written["upstream"]):
        upstream = replace(upstream, path=f"/{HIDDEN}")
    for key in ("path", "prefix"):
        if rewrite and (target := getattr(rewrite, key)):
            target = without_variables(target, written["rewrite"][key])
            rewrite = rewrite.model_copy(update={key: without_query_values(target)})
    return route.model_copy(update={"upstream": upstream, "rewrite": rewrite})
