"""`sidefuse status`."""

import asyncio
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

import typer
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from proxy.capacity.admission import DETAILS
from proxy.capacity.lag import STALL
from proxy.cli.client import AdminClient, AdminError, AdminOption, fail
from proxy.config.errors import did_you_mean
from proxy.telemetry.log_format import printable
from proxy.telemetry.status import RouteStatus, Status, state_of

_COLOURS = {"closed": "green", "open": "red", "forced_open": "red", "off": "dim"}
_FIGURES = ("CALLS/S", "ERRORS", "P50", "P99", "RETRIES", "FALLBACKS")


def status(
    route: Annotated[str | None, typer.Argument(help="Show this route alone, with its history.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Refresh every second.")] = False,
    admin: AdminOption = None,
) -> None:
    """Show the circuits and traffic of a running sidecar."""
    client, console = AdminClient(admin), Console(highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # A pipe gets whole lines.

    def view() -> Group:
        found = _fetch(client, route)
        return Group(*_describe(found, in_detail=route is not None))

    def show() -> None:
        if as_json:
            typer.echo(json.dumps(_fetch(client, route), indent=None if watch else 2))
        else:
            console.print(view())

    try:
        if not watch:
            show()
        elif console.is_terminal and not as_json:
            with suppress(KeyboardInterrupt), Live(view(), console=console, auto_refresh=False) as live:
                while True:
                    time.sleep(1)
                    try:
                        live.update(view(), refresh=True)
                    except AdminError as error:  # Perhaps it is only restarting.
                        live.update(Text(str(error), "red"), refresh=True)
        else:
            with suppress(KeyboardInterrupt):
                while True:
                    show()
                    time.sleep(1)
    except AdminError as error:
        fail(error)


def _fetch(client: AdminClient, route: str | None) -> Status:
    found: Status = asyncio.run(client.request("GET", "/api/status"))
    if not isinstance(found, dict) or not found.keys() >= Status.__required_keys__:
        raise client.not_a_sidecar()
    if route is not None:
        by_name = {each["name"]: each for each in found["routes"]}
        if route not in by_name:
            raise AdminError("No route has that name" + did_you_mean(route, by_name))
        found["routes"] = [by_name[route]]
        upstream = by_name[route]["upstream"]
        found["upstreams"] = {upstream: found["upstreams"][upstream]}
    return found


def _describe(found: Status, in_detail: bool) -> Iterator[RenderableType]:
    state = "draining" if found["draining"] else "ready"
    yield _line(f"sidefuse {found['version']} on {found['host']}, {state}. The last {found['window']:.0f}s:")
    figures = [Column(name, justify="right", no_wrap=True) for name in _FIGURES]
    table = Table(
        Column("ROUTE", overflow="fold"), Column("CIRCUIT", no_wrap=True), *figures, box=None, pad_edge=False
    )
    for route in found["routes"]:
        circuit = state_of(route)
        table.add_row(_line(route["name"]), Text(circuit, _COLOURS.get(circuit, "yellow")), *_figures(route))
    yield table
    notes = [f"{DETAILS.get(cause, cause)}, and sheds calls." for cause in found.get("short_of", [])]
    if (lag := found.get("lag", 0)) >= STALL:
        notes.append(f"The proxy itself is running {_time(lag * 1000)} late.")
    notes += [note for route in found["routes"] for note in _route_notes(route, found["at"], in_detail)]
    for upstream, endpoints in found["upstreams"].items():
        for each in endpoints:
            if in_detail or each["state"] != "up":
                where = each["url"] if each["url"] == upstream else f"{upstream}: {each['url']}"
                notes.append(f"{where} is {each['state']}. {each['detail']}".strip())
    yield from map(_line, ["", *notes] if notes else [])


def _figures(route: RouteStatus) -> list[str]:
    recent = route["recent"]
    if recent is None:
        return ["0.0", "-", "-", "-", "0", "0"]
    latency, counts = recent["latency"], recent["counts"]
    times = [_time(latency["p50"]), _time(latency["p99"])] if latency else ["-", "-"]
    return [
        f"{recent['rate']:.1f}",
        f"{recent['error_share']:.1%}",
        *times,
        str(counts["retries"]),
        str(counts["fallbacks"]),
    ]


def _route_notes(route: RouteStatus, now: float, in_detail: bool) -> Iterator[str]:
    breaker = route["breaker"]
    if breaker and (in_detail or breaker["state"] != "closed"):
        yield f"{route['name']}: {breaker['summary']}"
    for each in breaker["transitions"] if breaker and in_detail else []:
        yield f"  {now - each['at']:.0f}s ago, {each['source']} to {each['target']}: {each['why']}"
    if route["queue_depth"]:
        yield f"{route['name']}: {route['queue_depth']} queued for delivery."


def _time(milliseconds: float) -> str:
    return f"{milliseconds / 1000:.2f}s" if milliseconds >= 999.5 else f"{milliseconds:.3g}ms"


def _line(text: str) -> Text:
    return Text(printable(text))
