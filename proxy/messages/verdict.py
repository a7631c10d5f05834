"""What an attempt meant. It is decided once, where the attempt ends, and every policy reads it."""

from collections.abc import Callable
from typing import Final

# Whose fault it was.
NOBODY: Final = 0  # The upstream answered, if only with a 4xx.
UPSTREAM: Final = 1
CALLER: Final = 2  # It left, allowed too little time, or sent a broken request.
PROXY: Final = 3


class Verdict:
    def __init__(self, reason: str, fault: int, started: float, seconds: float, endpoint: str) -> None:
        self.reason = reason
        self.fault = fault
        self.started = started
        self.seconds = seconds
        self.endpoint = endpoint  # For logs and traces; never shown to the caller.
        self.waited = seconds  # How long the upstream took, which leaves out the caller's upload.
        self.stalled = 0.0  # How long the proxy itself stood still meanwhile. `waited` leaves that out too.
        self.sent = True  # Whether any of the request left for the upstream.
        self.is_success = False  # Only these earn retries, and tell how long an answer takes.
        self.was_retried = False  # By a sidefuse further on.
        # Set while the answer's body is still arriving. As that ends, each is told why the upstream
        # broke it, or "" if it did not.
        self.on_end: list[Callable[[str], None]] | None = None
