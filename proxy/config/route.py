"""Settings of a route."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    PlainValidator,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from proxy.config.addresses import EndpointUrl
from proxy.config.base import Reading, Settings
from proxy.config.fallback import ExpectSettings, StepSettings
from proxy.config.headers import HeaderSettings
from proxy.config.load import ConcurrencySettings, HedgeSettings, RateLimitSettings
from proxy.config.match import MatchSettings, RewriteSettings
from proxy.config.resilience import BreakerSettings, Idempotent, RetrySettings, TimeoutSettings
from proxy.config.units import Name, OrOff, OrUnset, Switch, is_off, parse_text
from proxy.messages.reasons import CONNECT


def _off_is(empty: object, written: Any) -> BeforeValidator:
    return BeforeValidator(lambda value: empty if is_off(value) else value, written | Literal["off", False])


def _name_or_url(value: object, info: ValidationInfo) -> EndpointUrl | str:
    if isinstance(value, dict | list):
        raise ValueError("expected a URL or a name; several endpoints go under `upstreams`")
    if isinstance(value, EndpointUrl) or re.search("[:/]", parse_text(value)):
        return EndpointUrl.validate(value, info)
    return str(value)


_WrittenSteps = tuple[StepSettings | Literal["cache", "queue"], ...]


class RoutePolicy(Settings):
    """The keys that `defaults` may hold too."""

    timeout: TimeoutSettings = TimeoutSettings()
    """How long a call may take. A duration alone sets `total`."""
    retry: OrOff[RetrySettings] = RetrySettings()
    """When a failed attempt is made again. On by default."""
    breaker: OrOff[BreakerSettings] = BreakerSettings()
    """When calls stop going to a failing upstream. On, and automatic, by default."""
    idempotent: Idempotent = "methods"
    """Which requests may be sent twice. Default: methods."""
    hedge: OrOff[HedgeSettings] = None
    """Races a second attempt against a slow one. Default: off."""
    concurrency: OrOff[ConcurrencySettings] = None
    """Limits the calls in flight. Default: off."""
    rate_limit: OrOff[RateLimitSettings] = None
    """Limits the calls per second. Default: off."""
    expect: OrOff[ExpectSettings] = None
    """What the body of a good answer holds. Default: off."""
    fallback: Annotated[tuple[StepSettings, ...], _off_is((), _WrittenSteps)] = ()
    """Steps tried in order when a call fails, until one answers."""
    headers: Annotated[HeaderSettings, _off_is({}, HeaderSettings)] = HeaderSettings()
    """Edits to the headers of requests and responses."""
    preserve_host: OrUnset[Switch] = None
    """Whether the caller's Host goes upstream. Default: only to loopback and unix endpoints."""
    forwarded_headers: Switch = True
    """Whether X-Forwarded-For, -Proto and -Host are added. Default: on."""

    def connect_wait(self, method: bytes, is_grpc: bool) -> float:
        """Unless it is written, a call that a fallback could answer is not kept waiting for long."""
        if self.retry is None or not self.retry.connect_wait:
            return 0.0
        could_fall_back = any(
            CONNECT in step.answered_outcomes
            and method in step.answered_methods
            and (step.route or not is_grpc)
            for step in self.fallback
        )
        is_written = "connect_wait" in self.retry.model_fields_set
        return 1.0 if could_fall_back and not is_written else self.retry.connect_wait

    @field_validator("*", mode="wrap")
    @classmethod
    def _share_equals(
        cls, value: object, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> object:
        """Thousands of routes mostly repeat a few blocks, so each is validated and stored once."""
        if not isinstance(info.context, Reading) or info.field_name in ("name", "match"):
            return validate(value)
        key = (info.field_name, repr(value))
        if key not in info.context.shared:
            info.context.shared[key] = validate(value)
        return info.context.shared[key]


class RouteSettings(RoutePolicy):
    name: Name
    """Names the route in metrics, logs and commands."""
    upstream: Annotated[EndpointUrl | str, PlainValidator(_name_or_url, json_schema_input_type=str | int)]
    """A name from `upstreams`, or a URL, whose path is put before the request's."""
    match: OrOff[MatchSettings] = MatchSettings()
    """The requests that the route takes. Left out: all. With off, it is reached only as a fallback."""
    rewrite: OrOff[RewriteSettings] = None
    """Changes the path or method that goes upstream."""

    @model_validator(mode="after")
    def _share_key_sets(self, info: ValidationInfo) -> Self:
        """pydantic's note of which keys were given is otherwise the largest part of a route."""
        if isinstance(info.context, Reading):
            for settings in (self, self.match) if self.match else (self,):
                keys = settings.model_fields_set
                keys = info.context.shared.setdefault(frozenset(keys), keys)
                object.__setattr__(settings, "__pydantic_fields_set__", keys)
        return self
