"""`sidefuse demo`. Its service and its traffic also run alone, as docker-compose.yml has them."""

from collections.abc import Coroutine
from typing import Annotated

import typer
import uvloop

from proxy.cli.client import fail
from proxy.config.addresses import EndpointUrl, ListenAddress
from proxy.demo import show
from proxy.sidecar import StartError

app = typer.Typer()


@app.callback(invoke_without_command=True)
def demo(
    context: typer.Context,
    fleet: Annotated[bool, typer.Option("--fleet", help="Run three sidecars and a fleet view.")] = False,
    tour: Annotated[bool, typer.Option(help="Begin by breaking and healing the service once.")] = True,
    any_ports: Annotated[
        bool, typer.Option("--any-ports", help="Leave 8000, 8080 and 9901 alone, even if they are free.")
    ] = False,
) -> None:
    """Run a sidecar, a service that you can break, and light traffic."""
    if context.invoked_subcommand is None:
        _run(show.whole(fleet, tour, not any_ports))


@app.command()
def service(listen: Annotated[str, typer.Option(metavar="ADDR")] = "127.0.0.1:8000") -> None:
    """Run only the sample service."""
    try:
        address = ListenAddress.parse(listen)
    except ValueError as error:
        fail(f"--listen: {error}", 2)
    _run(show.service_alone(address))


@app.command()
def traffic(url: Annotated[str, typer.Argument(help="The sample service's sidecar.")]) -> None:
    """Run only the traffic: 20 calls a second."""
    try:
        target = EndpointUrl.parse(url)
    except ValueError as error:
        fail(f"URL: {error}", 2)
    _run(show.traffic_alone(str(target)))


def _run(part: Coroutine[None, None, None]) -> None:
    try:
        uvloop.run(part)
    except StartError as error:
        fail(error, 2)
