"""Traffic, and what endpoints do with it, as functions of time and a random source.

The simulator plays a scenario in virtual time, and the fault benchmark plays it over sockets.
Times are seconds from the scenario's start.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from proxy.messages.reasons import CONNECT, RESET
from proxy.timing import NEVER

# Latencies are log-normal around their median: 98% lie between 0.63 and 1.6 times it.
_SPREAD = 0.2
# An error is quicker than an answer, which tempts a balancer that goes by latency.
_ERROR_SPEED = 0.1


@dataclass(frozen=True)
class Episode:
    """A time in which some endpoints misbehave."""

    start: float
    end: float
    endpoints: frozenset[int] | None = None  # Counted from 0. None is all of them.
    down: bool = False  # Connections are refused, and those open at the start are reset.
    hang: bool = False  # Requests are read and never answered.
    fail: float = 0.0  # The share of requests that get `status`.
    status: int = 503
    slow: float = 0.0  # The share of requests that take `delay` longer.
    delay: float = 0.0
    capacity: float = NEVER  # Requests a second. The rest queue, even if their callers leave.

    def strikes(self, endpoint: int) -> bool:
        return self.endpoints is None or endpoint in self.endpoints


@dataclass(frozen=True)
class Scenario:
    rate: float
    latency: float
    duration: float
    episodes: tuple[Episode, ...] = ()
    endpoints: int = 1
    method: bytes = b"GET"
    paths: int = 100  # How many different things callers ask for, which matters to a cache.

    @property
    def promptly(self) -> float:
        """A good call succeeds within this time, which allows for three attempts and their waits."""
        return 3 * self.latency + 0.5

    @property
    def onset(self) -> float:
        return min((episode.start for episode in self.episodes), default=0.0)

    @property
    def recovery(self) -> float:
        return max((episode.end for episode in self.episodes), default=self.duration)

    def calls(self, seed: int) -> Iterator[tuple[float, bytes]]:
        """The time and method of each call. They come at random, and whatever became of earlier ones."""
        random = Random(f"arrivals {seed}")
        now = 0.0
        while (now := now + random.expovariate(self.rate)) < self.duration:
            yield now, self.method

    def models(self, seed: int) -> list[EndpointModel]:
        return [EndpointModel(self, number, seed) for number in range(self.endpoints)]


def is_failure(reason: str) -> bool:
    """Any other status is the upstream's answer to that request, whether or not the caller likes it."""
    return not reason.isdigit() or reason >= "500" or reason in ("408", "429")


class Reply(NamedTuple):
    reason: str  # A status, or how the connection failed.
    after: float  # NEVER if there will be none.


class EndpointModel:
    """One endpoint of a scenario."""

    def __init__(self, scenario: Scenario, number: int, seed: int) -> None:
        self.episodes = [episode for episode in scenario.episodes if episode.strikes(number)]
        self.requests_while_faulty = 0
        self._latency = scenario.latency
        self._random = Random(f"endpoint {number} {seed}")
        self._busy_until = 0.0

    def episode_at(self, now: float) -> Episode | None:
        for episode in self.episodes:
            if episode.start <= now < episode.end:
                return episode
        return None

    def refuses(self, now: float) -> bool:
        episode = self.episode_at(now)
        return episode is not None and episode.down

    def attempt(self, now: float) -> Reply:
        """`reply`, with the refusals and resets that a real socket would bring."""
        if self.refuses(now):
            return Reply(CONNECT, 0.0)
        reply = self.reply(now)
        for episode in self.episodes:
            if episode.down and 0 < episode.start - now < reply.after:
                reply = Reply(RESET, episode.start - now)
        return reply

    def health(self, now: float) -> Reply:
        """At once, and failing only if every request would: the best that a health check could be."""
        if self.refuses(now):
            return Reply(CONNECT, 0.0)
        episode = self.episode_at(now)
        status = episode.status if episode and episode.fail == 1 else 200
        return Reply(str(status), NEVER if episode and episode.hang else 0.0)

    def reply(self, now: float) -> Reply:
        """What becomes of a request that arrives now, unless the endpoint goes down first."""
        # Drawn for every request, so that the nth one has the same luck behind any proxy.
        seconds = self._latency * self._random.lognormvariate(0, _SPREAD)
        luck = self._random.random()
        episode = self.episode_at(now)
        if episode is None:
            return Reply("200", seconds)
        self.requests_while_faulty += 1
        if episode.hang:
            return Reply("200", NEVER)
        if luck < episode.fail:
            return Reply(str(episode.status), seconds * _ERROR_SPEED)
        if 1 - luck <= episode.slow:
            seconds += episode.delay
        turn = max(now, self._busy_until) if episode.capacity < NEVER else now
        self._busy_until = turn + 1 / episode.capacity
        return Reply("200", turn - now + seconds)


def faulty_load(scenario: Scenario, models: list[EndpointModel]) -> float | None:
    """What faulty endpoints received, as a multiple of their even share of the calls.

    None if no endpoint was both faulty and able to receive.
    """
    seconds = sum(
        min(episode.end, scenario.duration) - episode.start
        for model in models
        for episode in model.episodes
        if not episode.down
    )
    share = seconds * scenario.rate / len(models)
    return sum(model.requests_while_faulty for model in models) / share if share > 0 else None
