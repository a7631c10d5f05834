"""How long to wait before trying again. Jitter keeps callers that failed together from retrying together."""

from email.utils import mktime_tz, parsedate_tz
from random import Random

from proxy.config.resilience import Doubling
from proxy.messages import Headers


def doubled(wait: Doubling, times: int) -> float:
    return min(wait.initial * (1 << min(times, 40)), wait.max)


def backoff(setting: float | Doubling, retries_so_far: int, random: Random) -> float:
    """A single duration is fixed. A doubling one has full jitter: anything from zero up to it."""
    if isinstance(setting, Doubling):
        return random.uniform(0, doubled(setting, retries_so_far))
    return setting


def retry_after(headers: Headers, wall_time: float) -> float:
    """The seconds that a response asks for (RFC 9110, section 10.2.3); 0 if it does not, or not legibly."""
    value = headers.get(b"retry-after")
    if not value:
        return 0.0
    if value.isdigit():
        return float(value)
    then = _timestamp(value)
    # The upstream's own Date spares us any difference between its clock and ours.
    return 0.0 if then is None else max(then - (_timestamp(headers.get(b"date") or b"") or wall_time), 0.0)


def _timestamp(value: bytes) -> float | None:
    parsed = parsedate_tz(value.decode("latin-1"))
    try:
        return None if parsed is None else float(mktime_tz(parsed))
    except ValueError, OverflowError:
        return None
