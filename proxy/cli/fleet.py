"""`sidefuse fleet`."""

import asyncio
import logging
import signal
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from proxy.cli.client import fail
from proxy.config.document import load_settings
from proxy.config.errors import PolicyError
from proxy.config.fleet import FleetSettings
from proxy.config.operations import LogSettings
from proxy.fleet import fleet_in_service
from proxy.sidecar import StartError
from proxy.sidecar.interpreter import tune_process
from proxy.telemetry.logs import Log

log = logging.getLogger(__name__)


def fleet(
    file: Annotated[Path, typer.Argument(help="The fleet file, which says where the sidecars are.")],
) -> None:
    """Serve one dashboard for many sidecars."""
    tune_process()
    try:
        uvloop.run(_serve(load_settings(file, FleetSettings)))
    except (PolicyError, StartError) as error:
        fail(error, 2)


async def _serve(settings: FleetSettings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    output = Log(LogSettings())
    async with output.capturing(), fleet_in_service(settings) as address:
        log.info("ready", extra={"dashboard": str(address) if address.socket else f"http://{address}/"})
        await stop.wait()
