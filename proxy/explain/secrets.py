"""Keeps out of an explanation what may be a credential."""

from dataclasses import replace
from typing import Any

from proxy.config.addresses import EndpointUrl
from proxy.config.route import RouteSettings
from proxy.messages.harmless import is_harmless_header, masked_target

HIDDEN = "(hidden)"


def without_secret_values(target: str) -> str:
    return masked_target(target, mask=HIDDEN)


def header_value(name: str, written: object) -> str:
    return str(written) if is_harmless_header(name) else HIDDEN


def without_variables(value: str, written: object) -> str:
    """A value that holds a variable is shown as it was written."""
    return str(written) if _has_variable(written) else value


def _has_variable(written: object) -> bool:
    return "${" in str(written)


def with_target_hidden(route: RouteSettings, written: dict[str, Any]) -> RouteSettings:
    """A webhook's path is a secret, and a query may hold one. In `written`, no variable is filled in."""
    upstream, rewrite = route.upstream, route.rewrite
    if isinstance(upstream, EndpointUrl) and upstream.path:
        path = f"/{HIDDEN}" if _has_variable(written["upstream"]) else without_secret_values(upstream.path)
        upstream = replace(upstream, path=path)
    for key in ("path", "prefix"):
        if rewrite and (target := getattr(rewrite, key)):
            target = without_variables(target, written["rewrite"][key])
            rewrite = rewrite.model_copy(update={key: without_secret_values(target)})
    return route.model_copy(update={"upstream": upstream, "rewrite": rewrite})
