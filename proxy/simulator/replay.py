"""A scenario made from sidefuse's own access log.

Calls are made when they were logged. An endpoint treats a request as it treated a logged one near
that time, so a policy that sends other requests than the logged one still gets likely answers.
"""

import statistics
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from proxy.config.errors import PolicyError, spell
from proxy.messages.reasons import (
    BAD_REQUEST,
    CANCELLED,
    CONNECT,
    FAULTS,
    GRPC_ERRORS,
    GRPC_FAILURES,
    REJECTIONS,
    TIMEOUT,
)
from proxy.simulator.model import EndpointModel, Episode, Reply, is_failure
from proxy.simulator.scenario import Scenario
from proxy.simulator.traffic import Arrival, Callers
from proxy.timing import NEVER

_MOST_CALLS = 1_000_000
_LONGEST_LINE = 2**20
_NEIGHBOURS = 3  # On each side in time.
_SAME_MOMENT = 1e-5

_Milliseconds = Annotated[float, Field(ge=0, le=1e10)]


class _LoggedAttempt(BaseModel):
    reason: str = Field(pattern=rf"^([1-9]\d\d|{'|'.join([*FAULTS, *GRPC_ERRORS, BAD_REQUEST, CANCELLED])})$")
    start_ms: _Milliseconds
    ms: _Milliseconds
    endpoint: str


class _Line(BaseModel):
    message: str
    route: str


class _LoggedCall(BaseModel):
    start: float = Field(ge=0, le=1e11)
    method: str
    reason: str
    attempts: list[_LoggedAttempt]


class _Sample(NamedTuple):
    at: float
    reply: Reply


@dataclass(frozen=True)
class Recording(Scenario):
    made: tuple[tuple[float, bytes], ...] = ()
    samples: tuple[list[_Sample], ...] = ()  # For each endpoint, in order of time.

    def calls(self, seed: int) -> Iterator[Arrival]:
        """The calls are dealt out among the sidecars."""
        paths, places = Random(f"paths {seed}"), Random(f"sidecars {seed}")
        for at, method in self.made:
            target = b"/%d" % (paths.random() * self.main.paths)
            yield Arrival(at, self.main, method, target, places.randrange(self.sidecars))

    def models(self, seed: int) -> list[EndpointModel]:
        return [_RecordedEndpoint(self, number, seed) for number in range(self.endpoints)]


class _RecordedEndpoint(EndpointModel):
    def __init__(self, recording: Recording, number: int, seed: int) -> None:
        super().__init__(recording.episodes, number, seed)
        self._samples = recording.samples[number]

    def refuses(self, now: float) -> bool:
        """Between a logged refusal and the next logged answer."""
        before = self._position(now + _SAME_MOMENT) - 1
        return before >= 0 and self._samples[before].reply.reason == CONNECT

    def reply(self, now: float, callers: Callers) -> Reply:
        self.requests_while_faulty += self.episode_at(now) is not None
        at = self._position(now - _SAME_MOMENT)
        if at < len(self._samples) and self._samples[at].at <= now + _SAME_MOMENT:
            return self._samples[at].reply
        near = self._near(now)
        return self._random.choice([reply for reply in near if reply.reason != CONNECT] or near)

    def health(self, now: float) -> Reply:
        near = self._near(now)
        return near[0] if all(is_failure(reply.reason) for reply in near) else super().health(now)

    def _near(self, now: float) -> list[Reply]:
        at = self._position(now)
        return [sample.reply for sample in self._samples[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]]

    def _position(self, moment: float) -> int:
        return bisect_left(self._samples, moment, key=lambda sample: sample.at)


def _read(path: Path, route: str) -> tuple[list[tuple[float, bytes]], dict[str, list[_Sample]]]:
    """The route's calls, and the attempts on each endpoint of its upstream."""
    made: list[tuple[float, bytes]] = []
    samples: dict[str, list[_Sample]] = defaultdict(list)
    own = set()  # A call's attempts include those of its fallback routes, on other upstreams.
    for call in _logged_calls(path, route):
        if len(made) == _MOST_CALLS:
            raise PolicyError.about(path, f"is over the limit of {_MOST_CALLS:,} calls; replay a part of it")
        made.append((call.start, call.method.encode()))
        # A call that was turned away begins on a fallback route, and so may one that its caller left.
        if call.attempts and call.reason not in REJECTIONS and call.reason != CANCELLED:
            own.add(call.attempts[0].endpoint)
        for attempt in call.attempts:
            if attempt.endpoint and attempt.reason not in (CANCELLED, BAD_REQUEST):
                # In whole milliseconds, since a simulated proxy sends its first attempt in no time.
                at = call.start + int(attempt.start_ms) / 1000
                samples[attempt.endpoint].append(_Sample(at, _reply(attempt)))
    return made, {name: each for name, each in samples.items() if name in own}


def load_recording(path: Path, route: str, sidecars: int = 1) -> Recording:
    """Raises PolicyError. The fault lasts from the first failed attempt to the last."""
    made, samples = _read(path, route)
    every = [sample for each in samples.values() for sample in each]
    latencies = [sample.reply.after for sample in every if not is_failure(sample.reply.reason)]
    if not latencies:
        message = (
            f"has no call that succeeded on route `{route}`; log with `log: {{access: all, format: json}}`"
        )
        raise PolicyError.about(path, message)
    start = min(made)[0]
    duration = max(max(made)[0] - start, 1.0)
    failures = [sample.at - start for sample in every if is_failure(sample.reply.reason)]
    return Recording(
        callers=(Callers(len(made) / duration / sidecars, statistics.median(latencies)),),
        sidecars=sidecars,
        duration=duration,
        episodes=(Episode(min(failures), max(failures) + _SAME_MOMENT),) if failures else (),
        endpoints=len(samples),
        made=tuple(sorted((at - start, method) for at, method in made)),
        samples=tuple(
            sorted(_Sample(at - start, reply) for at, reply in samples[name]) for name in sorted(samples)
        ),
    )


def _reply(attempt: _LoggedAttempt) -> Reply:
    if attempt.reason == TIMEOUT:
        return Reply(TIMEOUT, NEVER)  # The log cannot say whether a longer wait would have helped.
    if attempt.reason in GRPC_ERRORS:  # Modelled endpoints speak plain HTTP.
        return Reply("503" if attempt.reason in GRPC_FAILURES else "200", attempt.ms / 1000)
    return Reply(sys.intern(attempt.reason), attempt.ms / 1000)


def _logged_calls(path: Path, route: str) -> Iterator[_LoggedCall]:
    """Skips the log's other lines, and text that shares its stream."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), ""), 1):
                text = line[line.find("{") :]  # Less the prefix that docker or kubectl may add.
                if _is_call_on(route, text):
                    yield _parse(text, f"{path}:{number}")
    except OSError as error:
        raise PolicyError.about(path, f"cannot read the file: {error.strerror}") from None


def _is_call_on(route: str, text: str) -> bool:
    try:
        line = _Line.model_validate_json(text)
    except ValidationError:
        return False
    return (line.message, line.route) == ("call", route)


def _parse(text: str, place: str) -> _LoggedCall:
    try:
        return _LoggedCall.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise PolicyError.about(place, f"{spell(first['loc'])}: {first['msg']}") from None
