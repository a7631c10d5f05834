"""Settings of a route's fallback steps, and of what it expects of an answer."""

import json
import mimetypes
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, PrivateAttr, SecretStr, model_validator

from proxy.config.base import Settings
from proxy.config.headers import HeaderFields, HeaderNames
from proxy.config.methods import Methods
from proxy.config.outcomes import Outcomes, statuses
from proxy.config.resilience import Doubling
from proxy.config.stores import server_url
from proxy.config.units import (
    Name,
    OrOff,
    OrUnset,
    PolicyPath,
    Positive,
    PositiveCount,
    PositiveDuration,
    Rate,
    Size,
    Switch,
    Text,
    is_off,
    whole_number,
)
from proxy.messages.headers import Headers
from proxy.messages.reasons import BAD_BODY, CIRCUIT_OPEN, FAULTS, GRPC_FAILURES, OVERLOADED
from proxy.messages.request import SAFE_METHODS

KINDS: Final = ("static", "cache", "route", "queue")

_READS: Final = SAFE_METHODS - {b"OPTIONS"}  # A made-up answer to a CORS preflight helps nobody.
_CACHED: Final = _READS - {b"TRACE"}  # Its answer is an echo of the one request.
_WRITES: Final = frozenset({b"POST", b"PUT", b"PATCH", b"DELETE"})
_FAILURES: Final = FAULTS | GRPC_FAILURES | {CIRCUIT_OPEN, OVERLOADED} | statuses(500, 599)
# The upstream has judged such a write, and would judge it the same way again.
_VERDICTS: Final = frozenset({BAD_BODY, "500"})
_LARGEST_FILE: Final = 16 * 1024 * 1024


def _listed(methods: frozenset[bytes]) -> str:
    return b", ".join(sorted(methods)).decode()


def _fits_amqp(name: str) -> str:
    if len(name.encode()) > 255:
        raise ValueError("must be at most 255 bytes")
    return name


_BrokerName = Annotated[Text, AfterValidator(_fits_amqp)]


class Conditions(Settings):
    """When a step applies. These keys may stand beside the step's block or inside it."""

    on: OrUnset[Outcomes | Literal["always"]] = None
    """The outcomes that the step answers. A queue also takes `always`."""
    methods: OrUnset[Methods] = None
    """The methods that the step answers: by default the reads but OPTIONS, or for a queue the writes."""


class StaticSettings(Conditions):
    status: Annotated[int, whole_number(200, 599)] = 200
    """The answer's status."""
    headers: HeaderFields = {}
    """The answer's headers. They may replace `Content-Type` and `Cache-Control`."""
    json_: JsonValue = Field(None, alias="json")
    """The body, as JSON."""
    text: OrUnset[Text] = None
    """The body, as plain text."""
    file: OrUnset[PolicyPath] = None
    """A file that holds the body. It is read when the policy is loaded."""

    _answer: tuple[bytes, bytes] = PrivateAttr()

    @property
    def answer(self) -> tuple[Headers, bytes]:
        return Headers(self._answer[0]), self._answer[1]

    @model_validator(mode="after")
    def _render(self) -> Self:
        content_type, body = self._content()
        if body and self.status in (204, 205, 304):
            raise ValueError(f"a {self.status} answer has no body: change the status or leave the body out")
        headers = Headers.of([(b"Cache-Control", b"no-store")])
        if content_type:
            headers = headers.set(b"Content-Type", content_type.encode())
        for name, value in self.headers.items():
            headers = headers.set(name.encode(), value.encode())
        self._answer = headers.raw, body
        return self

    def _content(self) -> tuple[str, bytes]:
        has_json = "json_" in self.model_fields_set
        if has_json + (self.text is not None) + (self.file is not None) > 1:
            raise ValueError("give the body as only one of `json`, `text` and `file`")
        if has_json:
            return "application/json", json.dumps(self.json_, ensure_ascii=False, allow_nan=False).encode()
        if self.text is not None:
            return "text/plain; charset=utf-8", self.text.encode()
        if self.file is not None:
            content_type, packing = mimetypes.guess_type(self.file.name)
            return (None if packing else content_type) or "application/octet-stream", _read(self.file)
        return "", b""


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            body = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(body) > _LARGEST_FILE:
        raise ValueError(f"{path} is over 16MiB: serve it from an upstream, with a `route` step")
    return body


class CacheSettings(Conditions):
    max_age: PositiveDuration = 600.0
    """The oldest response that is still worth serving."""
    ignore_headers: HeaderNames = ()
    """Request headers that never change the response, so that callers who differ in them share it."""
    ignore_cache_control: Switch = False
    """Serve a caller's own response up to `max_age`, whatever `Cache-Control` says."""
    share_public: Switch = True
    """Keep a response marked `public` or `s-maxage` once for all callers, by its `Vary`."""


class PublishSettings(Settings):
    url: Annotated[SecretStr, server_url("amqp", "amqps")]
    """The RabbitMQ server."""
    exchange: _BrokerName = ""
    """An exchange that exists. Left out, `routing_key` is the name of a queue."""
    routing_key: _BrokerName = ""
    """The routing key of each message."""
    headers: HeaderNames = ()
    """Request headers that the message carries, beside the few that never hold a credential."""
    parameters: tuple[Text, ...] = ()
    """Parameters that the message carries unmasked, beside the few that never hold a credential."""

    @model_validator(mode="after")
    def _has_destination(self) -> Self:
        if not self.exchange and not self.routing_key:
            raise ValueError("name an `exchange`, or a queue as `routing_key`")
        return self


class QueueSettings(Conditions):
    max_age: PositiveDuration = 24 * 3600.0
    """A write that is still undelivered after this long becomes a dead letter."""
    max_failures: OrOff[PositiveCount] = 10
    """So does one that has failed this often while other calls succeeded."""
    backoff: PositiveDuration | Doubling = Doubling(initial=1.0, max=60.0)
    """The wait before a write that failed is delivered again."""
    concurrency: Annotated[int, whole_number(1, 256)] = 8
    """The most deliveries that run at once."""
    rate: OrOff[Rate] = None
    """A ceiling on deliveries. They start slowly and speed up while they succeed."""
    quote_key: Switch = False
    """Put an Idempotency-Key that the proxy adds in quotes, as the IETF draft asks."""
    publish: OrOff[PublishSettings] = None
    """Deliver to RabbitMQ in place of the upstream."""


class StepSettings(Conditions):
    static: OrUnset[StaticSettings] = None
    """Give a fixed answer."""
    cache: CacheSettings | None = None
    """Give the last good response."""
    route: OrUnset[Name] = None
    """Send the request through the route of this name."""
    queue: QueueSettings | None = None
    """Store the write, answer 202 and deliver it later."""
    share_credentials: Switch = False
    """With `route`: pass every header on, though that route has another upstream."""
    share_headers: HeaderNames = ()
    """With `route`: headers that go to another upstream, beside those that never hold a credential."""

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @property
    def always(self) -> bool:
        """Whether this is a queue that takes every write, without trying the upstream first."""
        return self._written("on") == "always"

    @property
    def answered_outcomes(self) -> frozenset[str]:
        on = self._written("on")
        if isinstance(on, frozenset):
            return on
        return _FAILURES - _VERDICTS if self.queue else _FAILURES

    @property
    def answered_methods(self) -> frozenset[bytes]:
        methods = self._written("methods")
        if isinstance(methods, frozenset):
            return methods
        return _WRITES if self.queue else _CACHED if self.cache else _READS

    def _written(self, key: str) -> object:
        beside = getattr(self, key)
        inside = getattr(getattr(self, self.kind), key, None)
        if beside is not None and inside is not None:
            raise ValueError(f"`{key}` is given both beside `{self.kind}` and inside it: keep one")
        return inside if beside is None else beside

    @model_validator(mode="before")
    @classmethod
    def _fill_empty_block(cls, step: Any) -> Any:
        """`- cache` and `- cache:` both mean a cache with its defaults."""
        if step in ("cache", "queue"):
            return {step: {}}
        if isinstance(step, dict):
            if any(is_off(step.get(kind)) for kind in ("static", "cache", "queue")):
                raise ValueError("a step cannot be off: take it out, or write `fallback: off` for no steps")
            return step | {kind: {} for kind in ("cache", "queue") if kind in step and step[kind] is None}
        return step

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in KINDS) != 1:
            raise ValueError(
                "a step is one of `static`, `cache`, `route` and `queue`: begin each step with its own `-`"
            )
        if self.always and not self.queue:
            raise ValueError("`on: always` is for a queue: list the outcomes, such as `on: [timeout, 5xx]`")
        for key in ("share_credentials", "share_headers"):
            if getattr(self, key) and self.route is None:
                raise ValueError(f"`{key}` belongs to a `route` step")
        if self.share_credentials and self.share_headers:
            raise ValueError("`share_credentials` passes every header on: take out that or `share_headers`")
        methods = self.answered_methods
        if self.cache and not methods <= _CACHED:
            raise ValueError(f"a cache answers only {_listed(_CACHED)}: take the others out of `methods`")
        if self.queue and (reads := methods & SAFE_METHODS):
            raise ValueError(f"a queue takes only writes: take {_listed(reads)} out of `methods`")
        if self.queue and not self.answered_outcomes.isdisjoint(statuses(200, 299) | {"303"}):
            raise ValueError("a write that succeeded would be delivered again: take 2xx and 303 out of `on`")
        return self


def _not_null(value: JsonValue) -> JsonValue:
    if value is None:
        raise ValueError("has no value, so every answer would be a bad_body; give it one")
    return value


class ExpectSettings(Settings):
    json_: Annotated[JsonValue, AfterValidator(_not_null)] = Field(alias="json")
    """What the JSON body of a 2xx response must hold. An object in it may have further keys."""
    max_size: Annotated[Size, Positive] = 1024 * 1024
    """A larger body, as sent or unpacked, is passed on unchecked."""
