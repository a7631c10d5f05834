"""Servers that, as IIS does, turn HTTP/2 away or renegotiate TLS. Node plays them."""

import asyncio
import shutil

import pytest

from support.pki import Authority
from support.wire import chunk, request

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs node")

SERVER = """
const fs = require('node:fs'), http2 = require('node:http2')
const read = name => fs.readFileSync(name)
const options = {cert: read('server.crt'), key: read('server.key'), ca: read('ca.pem')}
const secureOptions = require('node:constants').SSL_OP_NO_SESSION_RESUMPTION_ON_RENEGOTIATION
const server = http2.createSecureServer({...options, allowHTTP1: true, maxVersion: 'TLSv1.2', secureOptions})
let served = 0, refused = 0
server.on('request', async (request, response) => {
    if (request.httpVersion === '2.0') {
        refused++
        request.stream.on('error', () => {})
        return request.stream.close(13)
    }
    if (request.url === '/during') request.socket.renegotiate({}, () => {})
    const body = Buffer.concat(await request.toArray())
    const answer = error => {
        const caller = error?.message ?? request.socket.getPeerCertificate().subjectaltname
        response.end(JSON.stringify({served: ++served, refused, size: body.length, caller}))
    }
    request.url === '/certified' ? request.socket.renegotiate({requestCert: true}, answer) : answer()
})
// The server's words come late, so that a handshake takes long enough for the proxy to write during it.
const gate = require('node:net').createServer(near => {
    const far = require('node:net').connect(server.address().port, '127.0.0.1')
    near.on('error', () => {}).pipe(far).on('error', () => {})
    far.on('data', data => setTimeout(() => near.write(data), 20))
})
server.listen(0, '127.0.0.1', () => gate.listen(0, '127.0.0.1', () => console.log(gate.address().port)))
"""


@pytest.fixture
async def sidecar_before_node(proxy, tmp_path):
    authority = Authority(tmp_path)
    authority.write("server")
    process = await asyncio.create_subprocess_exec(
        "node", "-e", SERVER, cwd=tmp_path, stdout=asyncio.subprocess.PIPE
    )
    try:
        url = f"https://127.0.0.1:{int(await process.stdout.readline())}"
        tls = f"{{ca: ca.pem, {authority.write('proxy', 'proxy.test')}}}"
        yield lambda protocol: proxy(
            policy=f"""
            upstreams: {{shop: {{endpoints: '{url}', protocol: {protocol}, tls: {tls}}}}}
            routes: [{{name: main, upstream: shop, retry: off}}]
            """
        )
    finally:
        process.kill()
        await process.wait()


@pytest.mark.parametrize("protocol", ["auto", "http2"])
async def test_a_write_that_needs_http1_is_sent_so_and_applied_once(sidecar_before_node, protocol):
    wire = await (await sidecar_before_node(protocol)).connect()
    wire.send(request("POST", "/", {"Transfer-Encoding": "chunked"}) + chunk(b"x" * 100_000) + b"0\r\n\r\n")
    assert (await wire.response()).json() == {"served": 1, "refused": 1, "size": 100_000}
    assert (await wire.call()).json() == {"served": 2, "refused": 1, "size": 0}


async def test_an_upstream_may_renegotiate_to_ask_for_a_certificate(sidecar_before_node):
    wire = await (await sidecar_before_node("auto")).connect()
    assert "caller" not in (await wire.call()).json()
    answer = (await wire.call("POST", "/certified", body=b"in")).json()
    assert answer == {"served": 2, "refused": 1, "size": 2, "caller": "DNS:proxy.test"}
    assert (await wire.call()).json()["caller"] == "DNS:proxy.test"


async def test_an_upload_waits_while_the_upstream_renegotiates(sidecar_before_node):
    wire = await (await sidecar_before_node("http1")).connect()
    wire.send(request("PUT", "/during", {"Transfer-Encoding": "chunked"}))
    for _ in range(100):
        wire.send(chunk(b"x" * 1000))
        await asyncio.sleep(0.002)
    wire.send(b"0\r\n\r\n")
    assert (await wire.response()).json() == {"served": 1, "refused": 0, "size": 100_000}
