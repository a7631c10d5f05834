"""An OpenTelemetry span for each call, and one within it for each attempt."""

from collections.abc import Awaitable
from contextvars import ContextVar

from opentelemetry import context, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from proxy import VERSION
from proxy.config.methods import KNOWN_METHODS
from proxy.messages import Call, Caller, Failure, Handler, Outcome, Request, Stream
from proxy.messages.harmless import bare_path
from proxy.telemetry.access_log import reason_of

_W3C = TraceContextTextMapPropagator()

# A task inherits this from the call that happened to start it, so the caller says whose span it is.
_CURRENT: ContextVar[tuple[Caller | None, Span]] = ContextVar("span", default=(None, trace.INVALID_SPAN))


class Spans:
    """The exporter, the sampler and the service's name are set by the standard OTEL_ variables."""

    def __init__(self) -> None:
        resource = Resource.create({"service.name": "sidefuse"}).merge(OTELResourceDetector().detect())
        self.provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self.provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self.provider.get_tracer("sidefuse", VERSION)

    def around_call(self, route: str, handler: Handler) -> Handler:
        async def traced(request: Request, call: Call) -> Outcome:
            span = self._start(route, SpanKind.SERVER, request, _callers_context(request))
            token = _CURRENT.set((call.caller, span))
            try:
                return await _recorded(span, handler(request, call), call, is_attempt=False)
            finally:
                _CURRENT.reset(token)

        return traced

    def around_attempt(self, route: str, handler: Handler) -> Handler:
        def traced(request: Request, call: Call) -> Awaitable[Outcome]:
            caller, of_call = _CURRENT.get()
            if caller is not call.caller:  # A queued write, which still carries its own caller's trace.
                parent = _callers_context(request)
            elif of_call.is_recording():
                parent = trace.set_span_in_context(of_call)
            else:  # Not sampled, and the upstream need only be told so.
                return handler(_as_child_of(of_call, request), call)
            span = self._start(route, SpanKind.CLIENT, request, parent)
            return _recorded(span, handler(_as_child_of(span, request), call), call, is_attempt=True)

        return traced

    def _start(self, route: str, kind: SpanKind, request: Request, parent: context.Context) -> Span:
        method = request.method.decode("latin-1")
        is_known = method in KNOWN_METHODS  # Or callers could make any number of names.
        span = self._tracer.start_span(f"{method if is_known else 'HTTP'} {route}", parent, kind)
        if span.is_recording():
            span.set_attributes(
                {
                    "http.request.method": method if is_known else "_OTHER",
                    "url.path": bare_path(request.target),
                    "sidefuse.route": route,
                }
            )
        return span


def _callers_context(request: Request) -> context.Context:
    parent = request.headers.get(b"traceparent")
    if parent is None:
        return context.Context()
    state = request.headers.get(b"tracestate")
    fields = {"traceparent": parent, "tracestate": state} if state else {"traceparent": parent}
    return _W3C.extract({name: value.decode("latin-1") for name, value in fields.items()})


def _as_child_of(span: Span, request: Request) -> Request:
    ids = span.get_span_context()
    parent = b"00-%032x-%016x-%02x" % (ids.trace_id, ids.span_id, ids.trace_flags)
    return request.replace(headers=request.headers.set(b"traceparent", parent))


async def _recorded(span: Span, handling: Awaitable[Outcome], call: Call, *, is_attempt: bool) -> Outcome:
    """The span ends when the body does."""
    outcome = None
    try:
        outcome = await handling
        return outcome
    finally:
        if span.is_recording():
            _describe(span, outcome)
            if not is_attempt:
                span.set_attribute("sidefuse.request_id", call.id.decode("latin-1"))
                span.set_attribute("sidefuse.attempts", call.attempt_count)
            elif call.attempts and call.attempts[-1].reason == reason_of(outcome):
                span.set_attribute("sidefuse.endpoint", call.attempts[-1].endpoint)
        body = None if outcome is None or isinstance(outcome, Failure) else outcome.body
        if isinstance(body, Stream):
            body.on_close(lambda: _end_with(span, body))
        else:
            span.end()


def _describe(span: Span, outcome: Outcome | None) -> None:
    span.set_attribute("sidefuse.reason", reason_of(outcome))
    if outcome is None:
        return
    span.set_attribute("http.response.status_code", outcome.status)
    if isinstance(outcome, Failure) or outcome.failed:
        _mark_failed(span, outcome.reason)
    elif outcome.fallback:
        span.set_attribute("sidefuse.fallback", outcome.fallback)


def _end_with(span: Span, body: Stream) -> None:
    if body.broken is not None:
        _mark_failed(span, body.broken.reason)
    span.end()


def _mark_failed(span: Span, reason: str) -> None:
    span.set_attribute("error.type", reason)
    span.set_status(StatusCode.ERROR)
