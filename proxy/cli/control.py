"""`sidefuse breaker`, `drain` and `reload`: the commands that change a running sidecar."""

import time
from typing import Annotated, Literal
from urllib.parse import quote

import typer

from proxy.cli.client import AdminClient, AdminOption, fail, printable_lines
from proxy.config.units import parse_duration
from proxy.plurals import counted


def breaker(
    action: Annotated[Literal["force-open", "force-close", "reset"], typer.Argument(show_default=False)],
    route: Annotated[str, typer.Argument(help="The route's name.")],
    duration: Annotated[
        str | None, typer.Option("--for", metavar="10m", help="End by itself. Default: until a reset.")
    ] = None,
    admin: AdminOption = None,
) -> None:
    """Force a circuit open or closed, or reset it."""
    query = {} if duration is None else {"for": duration}
    client = AdminClient(admin)
    match client.call("POST", f"/api/breakers/{quote(route, safe='')}/{action}", query):
        case {"breaker": {"summary": str(summary)}}:
            typer.echo(printable_lines(f"{route}: {summary}"))
        case {"results": list(), "detail": str(each_host)}:  # A fleet view.
            typer.echo(printable_lines(each_host))
        case _:
            fail(client.not_a_sidecar())


def drain(
    wait: Annotated[
        str, typer.Option(metavar="5s", help="Return only after this long, as a preStop hook should.")
    ] = "0s",
    admin: AdminOption = None,
) -> None:
    """Fail /readyz and ask callers to leave, but go on serving."""
    try:
        seconds = parse_duration(wait)
    except ValueError as error:
        fail(f"--wait: {error}", 2)
    client = AdminClient(admin)
    match client.call("POST", "/api/drain"):
        case {"running_calls": int(running)}:
            typer.echo(f"draining, with {counted(running, 'call')} running")
        case _:
            fail(client.not_a_sidecar())
    time.sleep(seconds)


def reload(admin: AdminOption = None) -> None:
    """Read the policy file again now, and show its errors."""
    client = AdminClient(admin)
    match client.call("POST", "/api/reload"):
        case {"routes": int(routes), "needs_restart": list(keys)}:
            typer.echo(f"reloaded, {counted(routes, 'route')}")
            if keys:
                typer.echo(f"these changes take a restart: {', '.join(keys)}", err=True)
        case _:
            fail(client.not_a_sidecar())
