"""Light traffic for the sample service, and a few words whenever its answers change."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from itertools import cycle

import aiohttp

log = logging.getLogger(__name__)

_ROUND = 0.05  # Each sidecar gets a call this often.
_PRODUCTS, _SUGGESTIONS, _ORDER = ("GET", "/products"), ("GET", "/suggestions"), ("POST", "/orders")
_MIX = [*[_PRODUCTS, _SUGGESTIONS, _PRODUCTS] * 3, _ORDER]

# Gets a request line, and what became of the call.
Observer = Callable[[str, str], None]


async def send_traffic(urls: Sequence[str], observe: Observer) -> None:
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session,
        asyncio.TaskGroup() as calls,
    ):
        for method, path in cycle(_MIX):
            for url in urls:
                calls.create_task(_call(session, method, url, path, observe))
            await asyncio.sleep(_ROUND)


async def _call(session: aiohttp.ClientSession, method: str, url: str, path: str, observe: Observer) -> None:
    try:
        async with session.request(method, url + path) as response:
            await response.read()
    except aiohttp.ClientError, TimeoutError:
        observe(f"{method} {path}", "no answer")
        return
    fallback, reason = response.headers.get("X-Sidefuse-Fallback"), response.headers.get("X-Sidefuse-Reason")
    source = f"the {fallback} fallback" if fallback else "the proxy" if reason else "the service"
    observe(f"{method} {path}", f"{response.status} from {source}" + (f" ({reason})" if reason else ""))


class Narrator:
    """Tells of an answer that differs from the one before, but of each only once in a chapter."""

    def __init__(self, chapter: Callable[[], int]) -> None:
        self._chapter = chapter
        self._latest: dict[str, str] = {}
        self._told_in: dict[tuple[str, str], int] = {}

    def observe(self, call: str, answer: str) -> None:
        if answer != self._latest.get(call) and self._told_in.get((call, answer)) != self._chapter():
            self._told_in[call, answer] = self._chapter()
            log.info(f"{call} gets {answer}")
        self._latest[call] = answer
