"""What a frame means on a caller's stream that is no longer open (RFC 9113, section 5.1)."""

from typing import Final

from proxy.http.v2 import frames
from proxy.http.v2.frames import Violation

_MOST_REMEMBERED: Final = 256


class ClosedStreams:
    """Only resets are remembered. After any other end the caller knows that it has nothing more to send."""

    def __init__(self) -> None:
        self._by_proxy: dict[int, bool] = {}
        self._forgotten = 0  # Any stream up to this one may have been reset.
        self._skipped = range(0)

    def note_reset(self, stream_id: int, by_proxy: bool) -> None:
        self._by_proxy[stream_id] = by_proxy
        if len(self._by_proxy) > _MOST_REMEMBERED:
            oldest = next(iter(self._by_proxy))
            del self._by_proxy[oldest]
            self._forgotten = max(self._forgotten, oldest)

    def note_skipped(self, after: int, before: int) -> None:
        self._skipped = range(after + 1, before)

    def is_stream_error(self, kind: int, stream_id: int) -> bool:
        """False for a frame that may have crossed the proxy's reset. Raises Violation for a second use."""
        by_proxy = self._by_proxy.get(stream_id)
        if by_proxy or stream_id <= self._forgotten:
            return False
        if by_proxy is None and kind == frames.HEADERS:
            code = frames.PROTOCOL_ERROR if stream_id in self._skipped else frames.STREAM_CLOSED
            raise Violation(code, "A stream was opened out of order, or twice")
        return True
