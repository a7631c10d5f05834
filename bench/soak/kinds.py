"""The traffic. Each kind goes from every caller to every origin that can carry it."""

from dataclasses import dataclass

KIB, MIB = 2**10, 2**20

HTTP1 = ("plain", "tls")
STEADY = (*HTTP1, "http2")  # The origins that neither restart nor send GOAWAY.


@dataclass(frozen=True)
class Kind:
    """`ends` lists how a call may end: first the ways that must be seen, then after `|` any others.

    The others are for routes with short timeouts, which a busy machine can trip by itself.
    """

    name: str
    weight: float
    policy: str  # See `policy.ROUTES`.
    acts: str  # See `acts.ACTS`.
    ends: str
    method: str = "GET"
    upload: int = 0
    answer: int = KIB
    most_sends: int = 1
    chunked: bool = False
    play: str = "call"  # A method of the caller, or `pipeline` or `revisit`: see `Storm`.
    callers: tuple[str, ...] | None = None  # None is all of them.
    origins: tuple[str, ...] = STEADY

    @property
    def usual_ends(self) -> list[str]:
        return [end.strip() for end in self.ends.partition("|")[0].split(",")]

    @property
    def allowed_ends(self) -> list[str]:
        return [end.strip() for end in self.ends.replace("|", ",").split(",")]


_RETRIED = 4  # Three attempts, and one resend after a pooled connection closed.
_UNTIL_DELIVERED = 100

# fmt: off
KINDS = (
    # All is well.
    Kind("small read", 30, "patient", "answer", "200"),
    Kind("HEAD", 2, "patient", "answer", "200", "HEAD"),
    Kind("small write", 10, "patient", "answer", "200", "POST", upload=KIB),
    Kind("download", 0.5, "patient", "answer", "200", answer=MIB),
    Kind("upload", 0.5, "patient", "answer", "200", "POST", upload=2 * MIB),
    Kind("chunked upload", 1, "patient", "answer", "200", "POST", upload=100 * KIB, chunked=True),
    Kind("upload accepted early", 0.5, "patient", "accept_early", "202", "POST", upload=MIB,
         play="call_and_close", callers=("plain",)),
    Kind("event stream", 2, "patient", "stream", "200"),
    Kind("trickle", 2, "patient", "trickle", "200"),
    Kind("WebSocket", 1, "patient", "websocket", "101", play="websocket", callers=HTTP1, origins=HTTP1),
    Kind("pipelined", 1, "patient", "answer", "200", "POST", upload=100, play="pipeline", callers=HTTP1),
    Kind("new connection", 2, "patient", "answer", "200", play="call_and_close", callers=HTTP1),

    # The upstream fails.
    Kind("503, then well", 3, "patient", "fail answer", "200", most_sends=2),
    Kind("reset, then well", 2, "patient", "reset answer", "200", most_sends=2),
    Kind("cut, then well", 1, "patient", "cut_sized answer", "200", most_sends=2),
    Kind("always reset", 1, "patient", "reset", "502 reset", most_sends=_RETRIED),
    Kind("PUT replayed", 1, "patient", "fail reset answer", "200", "PUT", upload=300 * KIB, most_sends=3,
         chunked=True),
    Kind("PUT too large to replay", 0.5, "patient", "fail answer", "503", "PUT", upload=2 * MIB),
    Kind("write, 503", 2, "patient", "fail answer", "503", "POST", upload=KIB),
    Kind("write, reset", 2, "patient", "reset answer", "502 reset", "POST", upload=KIB),
    Kind("rubbish", 2, "patient", "rubbish", "502 protocol"),
    Kind("stream cut", 1, "patient", "cut", "cut | 502 reset", "POST", upload=KIB, answer=100 * KIB),
    Kind("hang, then well", 1, "hasty", "hang answer", "200 | 504 timeout, cut", most_sends=3),
    Kind("write, hang", 1, "hasty", "hang answer", "504 timeout", "POST", upload=KIB),
    Kind("PUT, hang", 1, "hasty", "hang answer", "504 timeout", "PUT", upload=KIB),
    Kind("stream stalls", 1, "hasty", "stall", "cut | 504 timeout", most_sends=3),
    Kind("restart", 3, "patient", "answer", "200 | 502 reset, 502 connect", "POST", upload=KIB,
         origins=("restarting",)),
    Kind("write, refused", 1, "patient", "refuse answer", "200", "POST", upload=300 * KIB, most_sends=2,
         chunked=True, origins=("http2",)),
    Kind("write, GOAWAY", 3, "patient", "trickle", "200", "POST", upload=KIB, origins=("leaving",)),
    Kind("accepted early, GOAWAY", 0.5, "patient", "accept_early", "202", "POST", upload=500 * KIB,
         play="call_and_close", callers=("plain",), origins=("leaving",)),

    # Policies at work.
    Kind("hedge wins", 2, "hedged", "hang answer", "200", most_sends=2),
    Kind("hedge races", 2, "hedged", "dawdle trickle", "200", answer=100 * KIB, most_sends=2),
    Kind("breaker, well", 2, "fragile", "answer", "200 | 200 static"),
    Kind("breaker, failing", 2, "fragile", "fail", "200 static"),
    Kind("limited", 4, "limited", "stream", "200 | 503 overloaded, 429 rate_limited"),
    Kind("cache", 2, "cached", "reset", "200 cache | 502 reset", most_sends=2, play="revisit"),
    Kind("other route", 2, "detoured", "fail stream", "200 route", most_sends=2),
    Kind("upload to other route", 0.5, "detoured", "fail_early answer", "200 route", "PUT", upload=600 * KIB,
         most_sends=2, chunked=True),
    Kind("queue", 1, "queued", "reset fail answer", "202 queue", "POST", upload=KIB,
         most_sends=_UNTIL_DELIVERED),
    Kind("queued PATCH", 1, "queued", "reset fail answer", "202 queue", "PATCH", upload=KIB,
         most_sends=_UNTIL_DELIVERED),

    # The caller fails.
    Kind("leaves while waiting", 2, "patient", "hang", "left", play="leave_waiting"),
    Kind("leaves while hedged", 1, "hedged", "hang", "left", most_sends=2, play="leave_waiting"),
    Kind("leaves in its upload", 1, "patient", "answer", "left", "PUT", upload=200 * KIB,
         play="leave_waiting"),
    Kind("leaves in the answer", 2, "patient", "stall", "left", play="leave_in_answer"),
    Kind("malformed", 1, "patient", "answer", "400 bad_request | 431 bad_request", play="malformed",
         callers=HTTP1),
)
# fmt: on
