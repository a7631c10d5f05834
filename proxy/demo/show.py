"""Runs the demo, or one of its parts, until it is interrupted."""

import asyncio
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import typer

from proxy.config.addresses import ListenAddress
from proxy.config.fleet import FleetSettings
from proxy.config.operations import LogSettings
from proxy.demo.shop import Shop
from proxy.demo.stage import TOKEN, Stage, set_up, usual_or_any
from proxy.demo.traffic import Narrator, send_traffic
from proxy.fleet import fleet_in_service
from proxy.sidecar.sockets import bind
from proxy.telemetry.logs import Log

_WORKS_FOR, _BROKEN_FOR, _RECOVERS_IN = 4, 8, 5


async def whole(fleet: bool, tour: bool, usual_ports: bool) -> None:
    async with _until_interrupted() as (stack, interrupted):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sidefuse-demo-")))
        stage = await set_up(stack, folder, 3 if fleet else 1, usual_ports)
        places = {
            "Proxy": f"{stage.urls[0]}/products",
            "Dashboard": f"{stage.admin_urls[0]}/  (token: {TOKEN})",
        }
        if fleet:
            places["Fleet"] = f"{await _start_fleet(stack, stage, usual_ports)}/  (token: {TOKEN})"
        places |= {"Metrics": f"{stage.admin_urls[0]}/metrics", "Service": stage.shop_url}
        typer.echo("".join(f"{name + ':':11}{place}\n" for name, place in places.items()))
        typer.echo(_things_to_try(stage))
        narrator = Narrator(lambda: stage.shop.changes)
        stack.push_async_callback(_cancel, asyncio.create_task(send_traffic(stage.urls, narrator.observe)))
        if tour:
            stack.push_async_callback(_cancel, asyncio.create_task(_tour(stage.shop)))
        for service in stage.services:  # /api/shutdown ends the demo too.
            stack.callback(asyncio.create_task(_relay(service.sidecar.stop_wanted, interrupted)).cancel)


async def service_alone(address: ListenAddress) -> None:
    async with _until_interrupted() as (stack, _):
        await stack.enter_async_context(Shop().serving(bind(address, "--listen")))


async def traffic_alone(url: str) -> None:
    async with _until_interrupted() as (stack, _):
        narrator = Narrator(lambda: int(time.monotonic() / 5))
        stack.push_async_callback(_cancel, asyncio.create_task(send_traffic([url], narrator.observe)))


@asynccontextmanager
async def _until_interrupted() -> AsyncIterator[tuple[AsyncExitStack, asyncio.Event]]:
    """What the block puts on the stack runs on after the block, until the event is set."""
    interrupted = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
    output = Log(LogSettings(format="text"))
    async with output.capturing(), AsyncExitStack() as stack:
        yield stack, interrupted
        await interrupted.wait()


async def _start_fleet(stack: AsyncExitStack, stage: Stage, usual_ports: bool) -> str:
    clusters = {"demo": {"members": stage.admin_urls, "token": TOKEN}}
    listen = usual_or_any(9900, usual=usual_ports)
    settings = FleetSettings.model_validate({"listen": listen, "token": TOKEN, "clusters": clusters})
    return f"http://{await stack.enter_async_context(fleet_in_service(settings))}"


def _things_to_try(stage: Stage) -> str:
    command, admin = f"SIDEFUSE_TOKEN={TOKEN} {_own_command()}", f"--admin {stage.admin_urls[0]}"
    return (
        "Try, in another terminal:\n"
        f"  curl -i {stage.urls[0]}/products\n"
        f"  curl -X POST {stage.shop_url}/break    # or /slow, and then /heal\n"
        f"  {command} status --watch {admin}\n"
        f"  {command} breaker force-open products --for 10s {admin}\n"
        f"  edit {stage.policy}\n"
        "Ctrl-C stops the demo.\n"
    )


def _own_command() -> str:
    """From a checkout, or a virtual environment that is not active, `sidefuse` is not on the PATH."""
    if shutil.which("sidefuse"):
        return "sidefuse"
    script = Path(sys.argv[0]).absolute()
    return shlex.join([str(script)] if script.name == "sidefuse" else [sys.executable, "-m", "proxy"])


async def _tour(shop: Shop) -> None:
    """Gives way as soon as the user breaks or heals the service."""
    typer.echo(f"First a tour: in {_WORKS_FOR}s the service breaks, and {_BROKEN_FOR}s later it heals.\n")
    for changes, (pause, mode) in enumerate([(_WORKS_FOR, "break"), (_BROKEN_FOR, "heal")]):
        await asyncio.sleep(pause)
        if shop.changes != changes:
            return
        shop.set_mode(mode)
    await asyncio.sleep(_RECOVERS_IN)
    typer.echo("\nThat was the tour. The demo goes on: your turn.\n")


async def _relay(source: asyncio.Event, target: asyncio.Event) -> None:
    await source.wait()
    target.set()


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
