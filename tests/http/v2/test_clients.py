"""curl, nghttp and h2load, through two sidecars that speak HTTP/2 to each other."""

import asyncio
import os
import shutil

import pytest
from aiohttp import web

from support.pki import Authority

BODY = os.urandom(300_000)


@pytest.fixture(params=["http", "https"])
async def url(request, proxy, origin, tmp_path):
    async def echo(request):
        return web.Response(body=await request.read() or (b"small" if request.query else BODY))

    inner = await proxy(await origin(echo))
    top = f"upstreams: {{next: {{endpoints: '{inner.url}', protocol: http2}}}}\n"
    if request.param == "https":
        top += f"listen: {{address: '127.0.0.1:0', tls: {{{Authority(tmp_path).write('proxy')}}}}}"
    return f"{request.param}://127.0.0.1:{(await proxy('next', top=top)).port}/"


async def output(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    said, _ = await process.communicate()
    assert process.returncode == 0
    return said


async def test_curl(url, tmp_path):
    curl = ["curl", "-sS", "--noproxy", "*", "-w", "%{http_version}", url]
    if url.startswith("https"):
        curl += ["--http2", "--cacert", str(tmp_path / "ca.pem")]
    else:
        assert await output(*curl, "--http2") == BODY + b"1.1"  # RFC 9113 has dropped the upgrade to h2c.
        curl += ["--http2-prior-knowledge"]
    assert await output(*curl) == BODY + b"2"
    (tmp_path / "upload").write_bytes(BODY * 10)
    assert await output(*curl, "--data-binary", f"@{tmp_path}/upload") == BODY * 10 + b"2"


async def test_nghttp(url):
    odd = ["--padding=200", "--window-bits=12", "--header-table-size=0", "--continuation"]
    assert await output("nghttp", "--no-verify-peer", *odd, url) == BODY


async def test_h2load(url):
    assert b"500 succeeded, 0 failed" in await output("h2load", "-n500", "-c2", "-m50", url + "?small")
