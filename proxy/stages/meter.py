"""Counts each call and its answer, and hands finished calls to the access log."""

from collections.abc import Callable
from functools import partial
from typing import Final

from proxy.capacity.admission import Capacity
from proxy.messages import Call, Failure, Handler, Outcome, Request, Response, Stream
from proxy.messages.bodies import internal_error
from proxy.messages.reasons import GRPC_ERRORS, GRPC_FAILURES, INTERNAL
from proxy.stages.grpc import ending_of
from proxy.stages.state import Traffic
from proxy.timing import Clock

CALLER_LEFT: Final = 499

# Gets the caller's own request when its call is over. The outcome is None if the caller left first.
Report = Callable[[Request, Call, Outcome | None], None]


class Meter:
    """`report` gets each call that failed, fell back, broke or was abandoned; with `report_all`, all."""

    def __init__(
        self,
        route: str,
        traffic: Traffic,
        capacity: Capacity,
        report: Report | None,
        report_all: bool,
        inner: Handler,
        clock: Clock,
    ) -> None:
        self._route = route
        self._traffic = traffic
        self._capacity = capacity
        self._report = report
        self._report_all = report_all
        self._inner = inner
        self._clock = clock

    async def handle(self, request: Request, call: Call) -> Outcome:
        traffic = self._traffic
        call.route = self._route
        traffic.in_flight += 1
        self._capacity.running += 1
        try:
            outcome = await self._inner(request, call)
        except Exception as error:  # A bug, and the caller gets an answer all the same.
            outcome = Failure(INTERNAL, internal_error(error, self._route).detail)
        except BaseException:
            traffic.from_proxy[CALLER_LEFT] = traffic.from_proxy.get(CALLER_LEFT, 0) + 1
            self._finish(request, call, None, True)
            raise

        traffic.latency.add(self._clock() - call.started)
        trouble = ""
        if isinstance(outcome, Failure):
            answers, trouble = traffic.from_proxy, outcome.reason
        elif outcome.fallback:
            answers = traffic.from_fallback
            traffic.fallbacks[outcome.fallback] = traffic.fallbacks.get(outcome.fallback, 0) + 1
            trouble = (outcome.headers.get(b"x-sidefuse-reason") or b"").decode("latin-1")
        else:
            answers = traffic.from_upstream if call.attempt_count else traffic.from_proxy
            if outcome.failed:
                trouble = outcome.reason
        answers[outcome.status] = answers.get(outcome.status, 0) + 1
        if trouble:
            traffic.failures[trouble] = traffic.failures.get(trouble, 0) + 1

        if isinstance(outcome, Failure) or not isinstance(outcome.body, Stream):
            self._finish(request, call, outcome, bool(trouble))
        else:
            outcome.body.on_close(
                partial(self._finish_stream, request, call, outcome, outcome.body, bool(trouble))
            )
        return outcome

    def _finish_stream(
        self, request: Request, call: Call, outcome: Outcome, body: Stream, troubled: bool
    ) -> None:
        if body.broken is not None:
            self._traffic.broken_bodies += 1
        self._finish(request, call, outcome, troubled or body.broken is not None)

    def _finish(self, request: Request, call: Call, outcome: Outcome | None, troubled: bool) -> None:
        traffic = self._traffic
        traffic.in_flight -= 1
        self._capacity.running -= 1
        if call.is_grpc:
            ending = ending_of(outcome, call)
            traffic.grpc[ending] = traffic.grpc.get(ending, 0) + 1
            # The status may have come in trailers, long after the head was counted.
            if (
                not troubled
                and isinstance(outcome, Response)
                and outcome.status == 200
                and ending in GRPC_ERRORS
            ):
                outcome = outcome.replace(reason=ending)
                if ending in GRPC_FAILURES:
                    troubled = True
                    traffic.failures[ending] = traffic.failures.get(ending, 0) + 1
        if self._report is not None and (troubled or self._report_all):
            self._report(request, call, outcome)
