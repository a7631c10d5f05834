import pytest

from support.servers import redis  # noqa: F401
from support.stores import cache_route, settled


@pytest.fixture(params=["memory", "redis"])
def store(request):
    url = request.getfixturevalue("redis").url if request.param == "redis" else "memory"
    return f"stores: {{cache: {{url: '{url}', max_entry: 200KiB, timeout: 5s}}}}"


@pytest.fixture
async def cached(proxy, raw_origin, store):
    """A proxy, and `await in_outage(...)`: what a call gets while its upstream fails."""

    async def start(*steps, cache="", more=""):
        upstream = await raw_origin(*steps)
        running = await proxy(upstream, cache_route(cache, more), store)
        running.upstream = upstream

        async def in_outage(*call, **options):
            await settled(running)
            upstream.play(503)
            return await running.call(*call, **options)

        return running, in_outage

    return start
