"""When a circuit with written thresholds should open, as in Hystrix and Resilience4j."""

from typing import Final

from proxy.config.resilience import BreakerSettings, CallCount, Rates
from proxy.policy.windows import CountWindow, TimeWindow, Window
from proxy.timing import NEVER

_DEFAULT_RATES: Final = Rates()


class TripRule:
    """Each method that judges returns why the circuit should open, or "" if it should not."""

    def __init__(self, settings: BreakerSettings) -> None:
        self.rates: Rates = _DEFAULT_RATES
        self.window: Window = _window(self.rates)
        self.streak = 0  # Failures in a row.
        self._by_rates = False
        self._streak_limit: int | None = None
        self._slow_after = NEVER
        self._probes = 1
        self.configure(settings)

    def configure(self, settings: BreakerSettings) -> None:
        """The counts stay, unless the window itself changes."""
        written = settings.rates
        rates = written or _DEFAULT_RATES
        if rates.window != self.rates.window:
            self.window = _window(rates)
        self.rates = rates
        self._by_rates = written is not None
        self._streak_limit = settings.consecutive_failures
        self._slow_after = NEVER if rates.slow_after is None else rates.slow_after
        self._probes = settings.probes

    def start_over(self, probing: bool) -> None:
        self.window = CountWindow(self._probes) if probing else _window(self.rates)
        self.streak = 0

    def record(self, failed: bool, seconds: float, now: float) -> None:
        self.window.record(failed, seconds > self._slow_after, now)
        self.streak = self.streak + 1 if failed else 0

    def judge(self, now: float) -> str:
        if self._streak_limit is not None and self.streak >= self._streak_limit:
            return f"{self.streak} calls failed in a row (the limit is {self._streak_limit})"
        return self._judge_rates("calls", now) if self._by_rates and self._has_enough(now) else ""

    def judge_probes(self, now: float) -> str | None:
        """None while too few probes have ended."""
        if self.window.counts(now)[0] < (
            min(self._probes, self.rates.min_calls) if self._by_rates else self._probes
        ):
            return None
        return self._judge_rates("probes", now)

    def _has_enough(self, now: float) -> bool:
        calls, failed, slow = self.window.counts(now)
        return failed + slow > 0 and calls >= self.rates.min_calls

    def _judge_rates(self, what: str, now: float) -> str:
        calls, failed, slow = self.window.counts(now)
        rates = self.rates
        for count, limit, verb in (
            (failed, rates.failure_rate, "failed"),
            (slow, rates.slow_rate, "were slow"),
        ):
            if count and count / calls >= limit - 1e-9:
                return (
                    f"{count} of {calls} {what} {verb} ({count / calls:.0%}; the limit is {limit * 100:g}%)"
                )
        return ""


def _window(rates: Rates) -> Window:
    window = rates.window
    return CountWindow(window.calls) if isinstance(window, CallCount) else TimeWindow(window)
