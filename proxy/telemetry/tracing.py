"""Turns tracing on if OpenTelemetry's own variables ask for it. While it is off, none of it is imported."""

import logging
import os
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from proxy.routing.instruments import Instruments
lazy from proxy.telemetry.spans import Spans

log = logging.getLogger(__name__)

_LAST_EXPORT_PATIENCE = 2.0


def _is_wanted() -> bool:
    variable = os.environ.get
    if variable("OTEL_SDK_DISABLED", "").lower() == "true" or variable("OTEL_TRACES_EXPORTER") == "none":
        return False
    return bool(variable("OTEL_EXPORTER_OTLP_ENDPOINT") or variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))


@asynccontextmanager
async def tracing() -> AsyncIterator[Instruments]:
    spans = None
    if _is_wanted():
        try:
            spans = Spans()
        except ImportError:
            log.warning("tracing is off: an OTLP endpoint is set, but sidefuse[otel] is not installed")
        except ValueError:  # Its message may quote OTEL_EXPORTER_OTLP_HEADERS.
            log.warning("tracing is off: an OTEL_ variable has a value that OpenTelemetry refuses")
    if spans is None:
        yield Instruments()
        return
    try:
        yield Instruments(around_call=spans.around_call, around_attempt=spans.around_attempt)
    finally:
        # The exporter would go on trying a collector that is down, past the grace that a container gets.
        last_export = threading.Thread(target=spans.provider.shutdown, daemon=True)
        last_export.start()
        last_export.join(_LAST_EXPORT_PATIENCE)
