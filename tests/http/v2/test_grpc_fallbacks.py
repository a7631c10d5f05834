"""Which fallback steps a gRPC call takes."""

import pytest
from grpc import StatusCode

from support.grpcs import Service, Stub, error_of
from support.proxies import policy_text
from support.stores import QUEUE_FILE, stored

pytestmark = pytest.mark.grpcio

ROUTE = """\
idempotent: always
retry: off
expect: {json: {ok: true}}
fallback: [queue: {on: always}, {route: spare, methods: POST}, {static: {}, methods: POST}]
"""


@pytest.fixture
async def service():
    service = Service()
    await service.start()
    yield service
    await service.server.stop(0)


async def test_only_a_route_step_answers(proxy, service):
    spare = f"  - {{name: spare, match: off, retry: off, upstream: '{service.url}'}}\n"
    running = await proxy(policy=f"{QUEUE_FILE}\n{policy_text(service, ROUTE)}{spare}")
    client = Stub(running.port, None)
    async with client.channel:
        assert (await client.unary_unary(b"no JSON"), service.calls) == (b"no JSON", 1)
        service.fail(StatusCode.UNAVAILABLE, 1)
        call = client.unary_unary(b"spare")
        assert (await call, (await call.initial_metadata())["x-sidefuse-fallback"]) == (b"spare", "route")
        service.fail(StatusCode.INTERNAL, 2)
        error = await error_of(client.unary_unary(b""))
        assert (error.code(), "x-sidefuse-fallback" in error.trailing_metadata()) == (
            StatusCode.INTERNAL,
            False,
        )
    assert await stored(running) == []
