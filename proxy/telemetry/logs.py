"""The log: events from the `logging` module, with their fields in `extra`, and the access log."""

import asyncio
import json
import logging
import os
import sys
import time
import traceback
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from proxy.config.operations import LogSettings
from proxy.messages import Call, Outcome, Request
from proxy.policy.breaker import HALF_OPEN, OPEN, Transition
from proxy.queue.step import ALWAYS
from proxy.telemetry.access_log import access_line, reason_of
from proxy.telemetry.log_format import as_json, as_text
from proxy.telemetry.log_sink import LogSink
from proxy.telemetry.throttle import Throttle

log = logging.getLogger(__name__)

_PERIOD = 10.0  # Of the throttles.
_LAST_WRITE_PATIENCE = 1.0
_RECORD_ATTRIBUTES = frozenset({*vars(logging.makeLogRecord({})), "message", "asctime"})


def log_transition(route: str, transition: Transition) -> None:
    """An outage gets one line at each end. The probes between them are for debugging."""
    is_probing = transition.target == HALF_OPEN or (transition.source, transition.target) == (HALF_OPEN, OPEN)
    level = logging.DEBUG if is_probing else logging.WARNING if transition.target == OPEN else logging.INFO
    log.log(level, f"circuit {transition.target}", extra={"route": route, "why": transition.why})


class Log(logging.Handler):
    """Writes to standard output."""

    def __init__(self, settings: LogSettings) -> None:
        super().__init__()
        descriptor = sys.stdout.fileno()
        self.left_out = 0
        self.sink = LogSink(descriptor)
        self._is_terminal = os.isatty(descriptor)
        self._colour = self._is_terminal and not os.environ.get("NO_COLOR")
        self._events = Throttle(each=20, total=500)
        self._failures = Throttle(each=5, total=100)
        self._lost_so_far = 0
        self.configure(settings)

    def configure(self, settings: LogSettings) -> None:
        self._is_json = settings.format == "json" or (settings.format == "auto" and not self._is_terminal)
        logging.getLogger("proxy").setLevel(settings.level.upper())

    @asynccontextmanager
    async def capturing(self) -> AsyncIterator[None]:
        """Takes the warnings of libraries too, which would otherwise be written from the event loop."""
        logging.captureWarnings(True)
        logging.root.addHandler(self)
        summaries = asyncio.create_task(self._summarise_forever())
        try:
            yield
        finally:
            summaries.cancel()
            self.summarise()
            logging.root.removeHandler(self)
            self.sink.close(_LAST_WRITE_PATIENCE)

    def emit(self, record: logging.LogRecord) -> None:
        fields = {name: value for name, value in vars(record).items() if name not in _RECORD_ATTRIBUTES}
        if self._events.passes((str(record.msg), str(fields.get("route", "")))):
            if record.exc_info:
                fields["traceback"] = "".join(traceback.format_exception(record.exc_info[1]))
            try:
                self._write(record.created, record.levelname.lower(), record.getMessage(), fields)
            except TypeError, ValueError:  # A line that cannot be formatted must not fail a call.
                self.handleError(record)

    def report_failure(self, request: Request, call: Call, outcome: Outcome | None) -> None:
        reason = reason_of(outcome)
        if reason != ALWAYS and self._failures.passes((f"call: {reason}", call.route)):
            self.report_call(request, call, outcome)

    def report_call(self, request: Request, call: Call, outcome: Outcome | None) -> None:
        now = time.time()
        line = access_line(request, call, outcome, time.monotonic() - call.started, now)
        if self._is_json:
            self.sink.write(line)
            return
        fields = json.loads(line)
        del fields["time"], fields["start"], fields["message"]
        fields["attempts"] = ",".join(each["reason"] for each in fields["attempts"]) or "none"
        message = f"{fields.pop('method')} {fields.pop('path')} {fields.pop('status')}"
        self._write(now, fields.pop("level"), message, fields)

    def summarise(self) -> None:
        """Says what has been left out or lost since the last time."""
        left_out = self._events.start_over() + self._failures.start_over()
        self.left_out += left_out.total()
        for (like, route), lines in left_out.items():
            about = {"lines": lines, "like": like} | ({"route": route} if route else {})
            self._write(time.time(), "warning", "left out similar lines", about)
        if lost := self.sink.lost - self._lost_so_far:
            self._write(time.time(), "warning", "lost lines: the log's reader fell behind", {"lines": lost})
            if self.sink.lost == self._lost_so_far + lost:  # Or else this line was lost as well.
                self._lost_so_far += lost

    def _write(self, moment: float, level: str, message: str, fields: Mapping[str, object]) -> None:
        if self._is_json:
            self.sink.write(as_json(moment, level, message, fields))
        else:
            self.sink.write(as_text(moment, level, message, fields, colour=self._colour))

    async def _summarise_forever(self) -> None:
        while True:
            await asyncio.sleep(_PERIOD)
            self.summarise()
