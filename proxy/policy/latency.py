"""How long answers take. The breaker, the balancer, hedging and the adaptive limit all ask this."""

from typing import Final

_GAIN: Final = 1 / 8  # As TCP smooths its round trips (RFC 6298).
_TAIL: Final = 20  # One answer in this many is slower than the 95th percentile.
_STEP_DOWN: Final = 0.99
_STEP_UP: Final = _STEP_DOWN ** (1 - _TAIL)
_INSTANT: Final = 1e-4


class Latency:
    """`p95` steps up after a slower answer and down after any other, and those cancel at the percentile."""

    def __init__(self) -> None:
        self.mean = 0.0
        self.p95 = _INSTANT
        self.samples = 0

    @property
    def knows_p95(self) -> bool:
        return self.samples >= _TAIL

    def record(self, seconds: float) -> None:
        self.samples += 1
        if self.samples <= _TAIL:
            self.mean += (seconds - self.mean) * max(1 / self.samples, _GAIN)
            self.p95 = max(self.p95, seconds)
        else:
            self.mean += (seconds - self.mean) * _GAIN
            self.p95 = self.p95 * _STEP_UP if seconds > self.p95 else max(self.p95 * _STEP_DOWN, _INSTANT)
