import asyncio
import signal
import socket
import subprocess
import sys

import aiohttp
import pytest
from aiohttp import web

from support.command import environment, sidefuse
from support.pki import Authority
from support.proxies import on_free_ports, policy_text


def healthcheck(address):
    command = [sys.executable, "-m", "proxy.cli.healthcheck"]
    return subprocess.run(
        command, env=environment(SIDEFUSE_ADMIN_LISTEN=address), capture_output=True
    ).returncode


async def test_it_runs_as_in_the_image_with_no_file(launch, raw_origin, closed_port):
    image = {
        "SIDEFUSE_CONFIG": "missing.yaml",
        "SIDEFUSE_LISTEN": "127.0.0.1:0",
        "SIDEFUSE_ADMIN_LISTEN": "127.0.0.1:0",
    }
    sidecar = await launch("--upstream", (await raw_origin(204)).url, **image)
    await sidecar.ready()
    assert (await sidecar.call()).status == 204
    address = sidecar.admin_url.removeprefix("http://")
    assert healthcheck(address) == 0
    sidecar.signal(signal.SIGHUP)
    await sidecar.line("nothing to reload")
    sidecar.signal()
    assert await sidecar.exit_status() == 0
    assert healthcheck(f"127.0.0.1:{closed_port}") == 1


HEAVY = """
    aio_pika aiohttp.client aiohttp.connector argparse cryptography h2 hpack javaproperties looptime
    matplotlib opentelemetry redis rich sqlite3
    proxy.demo proxy.explain proxy.fleet proxy.importer proxy.simulator
"""


async def test_a_plain_policy_loads_no_heavy_module_even_when_scraped_and_watched(
    launch, raw_origin, tmp_path
):
    path = tmp_path / "policy.yaml"
    path.write_text(on_free_ports(policy_text((await raw_origin(204)).url)))
    sidecar = await launch("run", path, PYTHONPROFILEIMPORTTIME="1")
    imports = asyncio.create_task(sidecar.process.stderr.read())
    await sidecar.ready()
    assert (await sidecar.call()).status == 204
    for target in ("/healthz", "/metrics", "/api/status", "/api/view", "/"):
        async with aiohttp.request("GET", sidecar.admin_url + target, raise_for_status=True) as answer:
            assert await answer.read()
    sidecar.signal()
    imported = {line.rpartition("|")[2].strip() for line in (await imports).decode().splitlines()}
    assert {"uvloop", "aiohttp.web_app"} <= imported
    assert not imported & set(HEAVY.split())


@pytest.mark.parametrize(
    ("key", "line"), [("listen", "listen: %s"), ("admin.listen", "admin: {listen: '%s'}")]
)
def test_a_busy_port_gets_one_line(tmp_path, closed_port, key, line):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        address = f"127.0.0.1:{busy.getsockname()[1]}"
        text = policy_text(f"http://127.0.0.1:{closed_port}", top=line % address)
        (tmp_path / "policy.yaml").write_text(on_free_ports(text))
        done = sidefuse("run", tmp_path / "policy.yaml")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == f"{key}: cannot listen on {address}: Address already in use\n"


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (["missing.yaml"], "missing.yaml: cannot read the file: No such file or directory"),
        ([], "name a policy file, or give --upstream URL"),
        (["policy.yaml", "--upstream", "http://127.0.0.1:1"], "give a policy file or --upstream, not both"),
        (["policy.yaml", "--listen", "127.0.0.1:0"], "--listen goes with --upstream"),
    ],
)
def test_a_start_that_cannot_work_gets_one_line(tmp_path, arguments, line):
    done = sidefuse("run", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert done.stderr.startswith(line)


async def test_a_policy_that_nobody_outside_the_container_can_reach_draws_a_warning(running, raw_origin):
    sidecar = await running(await raw_origin(), top="listen: 127.0.0.1:0", SIDEFUSE_LISTEN="0.0.0.0:8080")
    assert (await sidecar.line("listening on loopback alone"))["level"] == "warning"


async def test_upstreams_are_verified_against_the_systems_certificates(running, aiohttp_server, tmp_path):
    authority = Authority(tmp_path)
    server = await aiohttp_server(web.Application(), ssl=authority.server())
    sidecar = await running(f"https://127.0.0.1:{server.port}", SSL_CERT_FILE=str(authority.path))
    answer = await sidecar.call()
    assert (answer.status, answer.header("proxy-status")) == (404, None)
