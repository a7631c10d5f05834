"""What an endpoint does with a request, as a function of time, its load and a random source."""

from collections.abc import Iterable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from proxy.messages.reasons import BAD_BODY, CONNECT, RESET
from proxy.simulator.traffic import Callers
from proxy.timing import NEVER

GOOD_BODY = b'{"ok":true}'
WRONG_BODY = b"<html></html>"

# An error is quicker than an answer, which tempts a balancer that goes by latency.
_ERROR_SPEED = 0.1
# The work of turning a request away, as a share of serving it. This is what lets retries keep
# an upstream down: at twice its capacity it does nothing else.
_REFUSAL_COST = 0.5


@dataclass(frozen=True)
class Episode:
    """A time in which some endpoints misbehave."""

    start: float
    end: float
    endpoints: frozenset[int] | None = None  # Counted from 0. None is all of them.
    callers: str = ""  # The name of the only callers whom it strikes.
    down: bool = False  # Connections are refused, and those open at the start are reset.
    hang: bool = False  # Requests are read and never answered.
    stall: bool = False  # Requests queue until the end, and are then worked off.
    fail: float = 0.0  # The share of requests that get `status`.
    status: int = 503
    fail_after: float | None = None  # How long that takes, if not a tenth of the latency.
    cut: float = 0.0  # The share of answers that die after their head.
    wrong: float = 0.0  # The share that get a quick 200 with the wrong body.
    slow: float = 0.0  # The share of requests that take `delay` longer.
    delay: float = 0.0
    capacity: float = NEVER  # Requests a second. The rest queue, even if their callers leave.

    def strikes(self, endpoint: int) -> bool:
        return self.endpoints is None or endpoint in self.endpoints


def is_failure(reason: str) -> bool:
    """Any other status is the upstream's answer to that request, whether or not the caller likes it."""
    return not reason.isdigit() or reason >= "500" or reason in ("408", "429")


class Reply(NamedTuple):
    reason: str  # A status, `bad_body`, or how the connection failed.
    after: float  # Until its head. NEVER if there will be none.
    lasts: float = 0.0  # From the head to the end of the body, if that comes in pieces.
    cut: bool = False  # Whether that end is a reset.


class EndpointModel:
    """One endpoint of a scenario."""

    def __init__(
        self,
        episodes: Iterable[Episode],
        number: int,
        seed: int,
        capacity: float = NEVER,
        backlog: float = NEVER,
    ) -> None:
        self.episodes = [episode for episode in episodes if episode.strikes(number)]
        self.requests_while_faulty = 0
        self._capacity = capacity
        self._backlog = backlog
        self._random = Random(f"endpoint {number} {seed}")
        self._busy_until = 0.0

    def episode_at(self, now: float, callers: str = "") -> Episode | None:
        for episode in self.episodes:
            if episode.start <= now < episode.end and episode.callers in ("", callers):
                return episode
        return None

    def refuses(self, now: float) -> bool:
        episode = self.episode_at(now)
        return episode is not None and episode.down

    def attempt(self, now: float, callers: Callers) -> Reply:
        """`reply`, with the refusals and resets that a real socket would bring."""
        if self.refuses(now):
            return Reply(CONNECT, 0.0)
        reply = self.reply(now, callers)
        for episode in self.episodes:
            if episode.down and 0 < (left := episode.start - now) < reply.after + reply.lasts:
                has_begun = left > reply.after
                reply = (
                    reply._replace(lasts=left - reply.after, cut=True) if has_begun else Reply(RESET, left)
                )
        return reply

    def health(self, now: float) -> Reply:
        """At once, and failing only if every request would: the best that a health check could be."""
        if (episode := self.episode_at(now)) is None:
            return Reply("200", 0.0)
        if episode.down:
            return Reply(CONNECT, 0.0)
        after = NEVER if episode.hang else episode.end - now if episode.stall else 0.0
        return Reply(str(episode.status if episode.fail == 1 else 200), after)

    def reply(self, now: float, callers: Callers) -> Reply:
        """What becomes of a request that arrives now, unless the endpoint goes down first."""
        # Drawn for every request, so that the nth one has the same luck behind any proxy.
        seconds = callers.draw_latency(self._random)
        luck = self._random.random()
        if (episode := self.episode_at(now, callers.name)) is None:
            return self._serve(now, now, self._capacity, Reply("200", seconds, callers.stream))
        self.requests_while_faulty += 1
        if episode.hang:
            return Reply("200", NEVER)
        if luck < episode.fail:
            after = seconds * _ERROR_SPEED if episode.fail_after is None else episode.fail_after
            return Reply(str(episode.status), after)
        if luck < episode.fail + episode.wrong:
            return Reply(BAD_BODY, seconds * _ERROR_SPEED)
        reply = Reply("200", seconds + (episode.delay if 1 - luck <= episode.slow else 0.0), callers.stream)
        if luck < episode.fail + episode.wrong + episode.cut:
            reply = reply._replace(lasts=seconds, cut=True)
        capacity = self._capacity if episode.capacity == NEVER else episode.capacity
        return self._serve(now, episode.end if episode.stall else now, capacity, reply)

    def _serve(self, now: float, earliest: float, capacity: float, reply: Reply) -> Reply:
        if capacity == NEVER:
            return reply._replace(after=earliest - now + reply.after) if earliest > now else reply
        turn = max(earliest, self._busy_until)
        if turn - earliest > self._backlog:
            self._busy_until = min(turn + _REFUSAL_COST / capacity, earliest + 2 * self._backlog)
            return Reply("503", earliest - now + reply.after * _ERROR_SPEED)
        self._busy_until = turn + 1 / capacity
        return reply._replace(after=turn - now + reply.after)
