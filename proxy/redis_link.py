"""The connection to a Redis primary, for every store that keeps things there.

After a failover the address leads to the new primary, but open connections still lead to the old one,
which goes on answering reads. So each script first makes sure that it runs on a primary, and a connection
on which one does not is made anew.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Final

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ReadOnlyError, RedisError

from proxy.store_errors import StoreError

log = logging.getLogger(__name__)

# Takes the keys and the arguments, and raises one of FAULTS. Its caller bounds the wait.
type Script = Callable[[Sequence[bytes], Sequence[bytes | int]], Awaitable[Any]]

FAULTS: Final = (RedisError, OSError, TimeoutError)

_ON_PRIMARY: Final = """
if not string.find(redis.call('INFO', 'replication'), 'role:master', 1, true) then
  return redis.error_reply('READONLY the server is a replica')
end
"""


class RedisLink:
    """`setting` is the key that holds the URL, and `loss` says what goes undone while Redis is down."""

    def __init__(self, url: str, setting: str, loss: str) -> None:
        self.is_up = True
        self._url = url
        self._setting = setting
        self._loss = loss
        self._clients: list[Redis] = []

    def scripts(self, connections: int, *texts: str) -> list[Script]:
        """Lua scripts that share a pool of their own, and so never wait behind others. Raises StoreError."""
        try:
            pool = BlockingConnectionPool.from_url(
                self._url,
                max_connections=connections,
                # A pooled connection may predate a restart or a failover. The client closes it first.
                retry=Retry(NoBackoff(), 1),
                retry_on_error=[ReadOnlyError],
            )
            # Connects to nothing, but refuses an unknown option.
            pool.connection_class(**pool.connection_kwargs)
        except ValueError, TypeError, RedisError:
            raise StoreError(f"{self._setting} has an option that the Redis client does not take") from None
        client = Redis(connection_pool=pool)
        self._clients.append(client)
        return [client.register_script(_ON_PRIMARY + text) for text in texts]

    def went_down(self, error: Exception) -> None:
        if self.is_up:
            cause = str(error) or "no answer in time"
            log.warning(f"Redis is not answering, so {self._loss}", extra={"cause": cause})
        self.is_up = False

    def came_up(self) -> None:
        if not self.is_up:
            log.info("Redis is answering again")
        self.is_up = True

    async def close(self) -> None:
        for client in self._clients:
            await client.aclose(close_connection_pool=True)
