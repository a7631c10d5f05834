"""A real Redis, RabbitMQ or sidecar, on free loopback ports and in a temporary folder."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from support.command import COMMAND, environment
from support.origins import free_port
from support.proxies import on_free_ports


class Server:
    """Can be killed and started again on the same port."""

    def __init__(self, command, port, folder, variables=None, greeting=b""):
        self._greeting = greeting  # If there is one, the server is ready only once it answers that.
        self.port = port
        self._command = [*map(str, command)]
        self._folder = folder
        self._variables = variables
        self._process = None

    def start(self):
        log = self._folder / f"{self.port}.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                self._command,
                cwd=self._folder,
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        deadline = time.monotonic() + 90
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=1) as peer:
                peer.sendall(self._greeting)
                if not self._greeting or peer.recv(1):
                    return
            time.sleep(0.01)
        self.kill()
        pytest.fail(f"{self._command[0]} did not start:\n{log.read_text()[-2000:]}")

    @property
    def pid(self):
        return self._process.pid

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def kill(self):
        if self._process is not None:
            self.signal(signal.SIGKILL)
            self._process.wait()
            self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()


def _program(name, *folders):
    path = shutil.which(name, path=os.pathsep.join([*folders, os.environ["PATH"]]))
    return path or pytest.skip(f"{name} is not installed")


@contextmanager
def running_redis(folder):
    pytest.importorskip("redis")
    port = free_port()
    options = ["--port", port, "--bind", "127.0.0.1", "--save", "", "--rdbcompression", "no"]
    options += ["--repl-diskless-sync-delay", 0]
    with Server([_program("redis-server"), *options], port, folder) as server:
        server.url = f"redis://127.0.0.1:{port}"
        yield server


@pytest.fixture
def redis(tmp_path):
    with running_redis(tmp_path) as server:
        yield server


@contextmanager
def running_rabbitmq(folder):
    """Yields the server. Its `control` runs rabbitmqctl."""
    pytest.importorskip("aio_pika")
    # Debian's command on the path is a wrapper that changes to the system's user and folder.
    program = _program("rabbitmq-server", "/usr/lib/rabbitmq/bin")
    port, names_port = free_port(), free_port()
    (folder / "plugins").write_text("[].")
    (folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{port}\nmax_message_size = 1000000\n")
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(names_port),
        "RABBITMQ_NODENAME": f"test{port}@localhost",
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder / "log"),
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none -kernel inet_dist_use_interface {127,0,0,1}",
    }
    with ExitStack() as servers:
        servers.enter_context(Server([_program("epmd")], names_port, folder, variables))
        # While it starts, it opens its port for a moment to see that it is free.
        server = servers.enter_context(Server([program], port, folder, variables, b"AMQP\0\0\x09\x01"))
        command = [_program("rabbitmqctl", "/usr/lib/rabbitmq/bin"), "--silent"]
        on_loopback = {"RABBITMQ_CTL_ERL_ARGS": "+S 1 -kernel inet_dist_use_interface {127,0,0,1}"}
        server.control = lambda *arguments: subprocess.check_output(
            [*command, *arguments], env=variables | on_loopback, text=True, timeout=120
        )
        yield server


class Gate:
    """Passes connections on to a port while it is open. Shutting it cuts them."""

    def __init__(self, port):
        self.is_open = True
        self.connections = 0
        self.target = port
        self._writers = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._pass, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *error):
        self._server.close()
        self.shut()

    def shut(self):
        self.is_open = False
        for writer in self._writers:
            writer.transport.abort()

    async def _pass(self, reader, writer):
        if not self.is_open:
            writer.transport.abort()
            return
        self.connections += 1
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target)
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        self._writers.add(writer)
        with suppress(OSError):
            while (data := await reader.read(1 << 16)) and not writer.is_closing():
                writer.write(data)
                await writer.drain()
        self._writers.remove(writer)
        writer.close()


def sidecar_process(folder, policy):
    """`sidefuse run`, not yet started."""
    port = free_port()
    (folder / "policy.yaml").write_text(on_free_ports(f"{policy}\nlisten: 127.0.0.1:{port}"))
    return Server([*COMMAND, "run", "policy.yaml"], port, folder, environment())
