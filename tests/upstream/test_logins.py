"""A connection on which NTLM or Negotiate has begun is its caller's alone, and ends with the caller's."""

import asyncio
import base64
import shutil

import pytest
import spnego

from proxy.messages import Caller, Headers, Request
from proxy.messages.logins import logs_in
from support.http2 import PREFACE, Http2Origin, Peer
from support.pki import Authority
from support.wire import request, response, until

needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


class Server:
    """As IIS does, it takes each request on a connection for the user who logged that connection in."""

    def __init__(self):
        self.contexts = {}
        self.is_down = False

    async def __call__(self, wire, seen):
        await wire.rest(seen)
        if self.is_down:
            return wire.send(response(503))
        scheme, _, token = (seen.header("Authorization") or "").partition(" ")
        challenge = "NTLM"
        if token:
            if wire not in self.contexts or self.contexts[wire].complete:
                self.contexts[wire] = spnego.server(protocol=scheme.lower())
            if reply := self.contexts[wire].step(base64.b64decode(token)):
                challenge = f"{scheme} {base64.b64encode(reply).decode()}"
        if wire in self.contexts and self.contexts[wire].complete:
            return wire.send(response(200, self.contexts[wire].client_principal.encode()))
        return wire.send(response(401, b"", {"WWW-Authenticate": challenge}))


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "users").write_text("shop:ann:secret\nshop:bob:secret\n")
    monkeypatch.setenv("NTLM_USER_FILE", str(tmp_path / "users"))
    return Server()


async def log_in(call, user, scheme="NTLM"):
    """`call` takes an Authorization header, and gives the status and the challenge."""
    client, reply = spnego.client(f"shop\\{user}", "secret", protocol=scheme.lower()), None
    for _ in range(3):
        status, challenge = await call(f"{scheme} {base64.b64encode(client.step(reply)).decode()}")
        if status != 401:
            break
        reply = base64.b64decode(challenge.partition(" ")[2])
    assert status == 200


async def logged_in(sidecar, user, scheme="NTLM"):
    wire = await sidecar.connect()

    async def call(credentials):
        answer = await wire.call(headers={"Authorization": credentials})
        return answer.status, answer.header("WWW-Authenticate")

    await log_in(call, user, scheme)
    return wire


async def http2_peer(sidecar):
    reader, writer = await asyncio.open_connection("127.0.0.1", sidecar.port)
    writer.write(PREFACE)
    return Peer(reader, writer)


@pytest.mark.parametrize("scheme", ["NTLM", "Negotiate"])
async def test_a_login_serves_only_its_caller_and_ends_with_it(raw_origin, proxy, server, scheme):
    upstream = await raw_origin(server)
    sidecar = await proxy(upstream)
    ann, bob = await logged_in(sidecar, "ann", scheme), await logged_in(sidecar, "bob", scheme)
    assert (await sidecar.call()).status == 401
    assert [(await each.call()).body for each in (ann, bob, ann)] == [
        b"shop\\ann",
        b"shop\\bob",
        b"shop\\ann",
    ]
    ann.close()
    bob.close()
    await until(lambda: not upstream.open & set(server.contexts))
    assert (await sidecar.call()).status == 401


@needs_curl
async def test_curl_logs_in_among_several_endpoints_whatever_the_pool_keeps(raw_origin, proxy, server):
    endpoints = [(await raw_origin(server)).url for _ in range(4)]
    sidecar = await proxy(
        policy=f"""
        upstreams: {{shop: {{endpoints: {endpoints}, pool: {{idle: 1ms, max_age: 1ms}}}}}}
        routes: [{{name: main, upstream: shop, hedge: {{after: 1ms}}}}]
        """
    )

    async def curl(user):
        arguments = ["-sS", "--noproxy", "*", "--ntlm", "-u", f"shop\\{user}:secret", *[sidecar.url] * 3]
        process = await asyncio.create_subprocess_exec("curl", *arguments, stdout=asyncio.subprocess.PIPE)
        return (await process.communicate())[0]

    users = ["ann", "bob"] * 3
    assert await asyncio.gather(*map(curl, users)) == [f"shop\\{user}".encode() * 3 for user in users]
    assert (await sidecar.call()).status == 401


async def test_a_caller_whose_endpoint_is_gone_is_asked_to_log_in_at_another(raw_origin, proxy, server):
    upstreams = [await raw_origin(server) for _ in range(2)]
    endpoints = [each.url for each in upstreams]
    sidecar = await proxy(
        policy=f"upstreams: {{shop: {{endpoints: {endpoints}}}}}\nroutes: [{{name: main, upstream: shop}}]"
    )
    ann = await logged_in(sidecar, "ann")
    await next(each for each in upstreams if each.requests).stop()
    assert (await ann.call()).status == 401


async def test_an_http2_caller_logs_in(raw_origin, proxy, server):
    upstream = await raw_origin(server)
    sidecar = await proxy(upstream)
    peer = await http2_peer(sidecar)

    async def call(credentials):
        answer = await peer.call(more=[("authorization", credentials)])
        return answer.status, answer.heads[0].get("www-authenticate")

    await log_in(call, "ann")
    assert (await sidecar.call()).status == 401
    assert (await peer.call()).body == b"shop\\ann"
    peer.close()
    await until(lambda: not upstream.open & set(server.contexts))


async def test_a_login_to_an_http2_upstream_has_a_connection_of_its_own(proxy):
    upstream = Http2Origin([200], None)
    await upstream.start(None)
    sidecar = await proxy(policy=upstream.policy())
    ann = await sidecar.connect()
    await sidecar.call()
    await ann.call(headers={"Authorization": "Negotiate abc"})
    await sidecar.call()
    await ann.call()
    assert [list(peer.streams) for peer in upstream.peers] == [[1, 3], [1, 3]]
    ann.close()
    await upstream.peers[1].closed()
    upstream.peers[0].close()
    upstream.server.close()


async def test_a_login_takes_http1_where_tls_offers_both(raw_origin, proxy, server, tmp_path):
    """So it also crosses a second sidecar, which would take one HTTP/2 connection for one caller."""
    authority = Authority(tmp_path)
    listen = f"listen: {{main: {{address: '127.0.0.1:0', tls: {{{authority.write('proxy')}}}}}}}"
    inner = await proxy(await raw_origin(server), top=listen)
    outer = await proxy(
        policy=f"""
        upstreams: {{shop: {{endpoints: 'https://127.0.0.1:{inner.port}', tls: {{ca: ca.pem}}}}}}
        routes: [{{name: main, upstream: shop}}]
        """
    )
    assert (await outer.call()).status == 401
    ann = await logged_in(outer, "ann")
    assert (await outer.call()).status == 401
    assert (await ann.call()).body == b"shop\\ann"


async def test_the_cache_gives_nobody_else_what_a_login_got(raw_origin, proxy, server):
    sidecar = await proxy(await raw_origin(server), "retry: off\nfallback: [cache]")
    ann = await logged_in(sidecar, "ann")
    await ann.call()
    server.is_down = True
    assert (await sidecar.call()).status == 503
    assert (await ann.call()).body == b"shop\\ann"


async def test_a_write_of_a_login_is_not_queued_since_it_could_not_be_delivered(
    raw_origin, proxy, server, tmp_path
):
    store = f"stores: {{queue: {{path: '{tmp_path}/queue.db'}}}}"
    sidecar = await proxy(
        await raw_origin(server), "idempotent: key\nretry: off\nfallback: [queue: {on: [503]}]", store
    )
    ann = await logged_in(sidecar, "ann")
    server.is_down = True
    assert (await ann.call("POST", "/a")).status == 503
    assert (await sidecar.call("POST", "/b")).status == 202


async def test_a_challenge_that_comes_before_the_upload_has_ended_keeps_the_connection(raw_origin, proxy):
    async def challenge_early(wire, seen):
        wire.send(response(401, b"who?", {"WWW-Authenticate": "NTLM abc"}))
        await wire.rest(seen)

    upstream = await raw_origin(challenge_early, 200)
    wire = await (await proxy(upstream)).connect()
    data = request("PUT", "/", {"Authorization": "NTLM one"}, b"x" * 1000)
    wire.send(data[:-1])
    await until(lambda: upstream.requests)
    await asyncio.sleep(0.02)
    wire.send(data[-1:])
    assert (await wire.response()).body == b"who?"
    assert (await wire.call(headers={"Authorization": "NTLM three"})).status == 200
    assert upstream.accepted == 1


async def test_a_token_is_not_spent_twice(raw_origin, proxy):
    upstream = await raw_origin(503, 401)
    assert (await (await proxy(upstream)).call(headers={"Authorization": "NTLM abc"})).status == 503


async def test_a_login_that_the_route_adds_ends_with_its_call(raw_origin, proxy):
    upstream = await raw_origin()
    sidecar = await proxy(upstream, "headers: {request: {set: {Authorization: Negotiate abc}}}")
    assert (await (await sidecar.connect()).call()).status == 200
    await until(lambda: not upstream.open)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([b"NTLM abc"], True),
        ([b"negotiate\tabc"], True),
        ([b"Kerberos abc"], True),
        ([b"Basic abc", b"NTLM abc"], True),
        ([b"Bearer ntlm"], False),
        ([b'Digest a="b", nonce="c"'], False),
        ([], False),
    ],
)
def test_which_credentials_log_a_connection_in(values, expected):
    headers = Headers.of([(b"AUTHORIZATION", value) for value in values])
    caller = Caller()
    caller.note(Request(b"GET", b"/", b"", Headers.parse(headers.raw, {})))
    assert logs_in(headers) == (caller.login is not None) == expected
