"""The seam between servers, stages and upstream clients.

A handler turns a request into an outcome. A stage wraps a handler and is one; none sees a socket.

- A deadline is data: a wait that runs out returns `Failure(TIMEOUT)`. A handler is cancelled only
  when the caller has left or a hedge has lost.
- Requests, responses and headers are never changed. A stage passes on a copy.
- Whoever discards an outcome closes it. What a call holds is released when its body ends.
"""

from collections.abc import Awaitable, Callable

from proxy.messages.allowance import Allowance
from proxy.messages.bodies import BrokenStream, Replay, Stream
from proxy.messages.call import Call, Caller, Timeouts
from proxy.messages.headers import NO_HEADERS, Headers
from proxy.messages.outcomes import Failure, Outcome, Response
from proxy.messages.request import Request
from proxy.messages.verdict import Verdict

Handler = Callable[[Request, Call], Awaitable[Outcome]]

__all__ = [
    "NO_HEADERS",
    "Allowance",
    "BrokenStream",
    "Call",
    "Caller",
    "Failure",
    "Handler",
    "Headers",
    "Outcome",
    "Replay",
    "Request",
    "Response",
    "Stream",
    "Timeouts",
    "Verdict",
]
