"""`sidefuse queue`: looks at the stored writes of a running sidecar, and retries or drops them."""

import json
from typing import Annotated, Any, Literal

import typer

from proxy.cli.client import AdminClient, AdminOption, fail
from proxy.plurals import counted
from proxy.telemetry.log_format import printable

app = typer.Typer(help="List, retry or drop queued writes.", no_args_is_help=True, rich_markup_mode=None)

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Ids, as `list` shows them.")]
Everything = Annotated[bool, typer.Option("--all", help="All dead letters, or all writes in --state.")]
Route = Annotated[str | None, typer.Option(metavar="NAME", help="Only this route's writes.")]
State = Annotated[
    Literal["waiting", "dead", "superseded"] | None, typer.Option(help="Only the writes in this state.")
]

_LARGEST_PAGE = 1000


@app.command("list")
def list_writes(
    ids: Ids = None,
    route: Route = None,
    state: State = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="Show at most this many.")] = 50,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with the headers too.")] = False,
    admin: AdminOption = None,
) -> None:
    """Show stored writes, oldest first, with credentials masked."""
    client = AdminClient(admin)
    writes: list[dict[str, Any]] = []
    after = "0"
    while after and len(writes) < limit:
        paging = [("after", after), ("limit", str(min(limit - len(writes), _LARGEST_PAGE)))]
        page = _ask(
            client, "GET", "/api/queue", _query(ids, route, state) + paging, "counts", "writes", "next"
        )
        writes += page["writes"]
        after = page["next"]
    if as_json:
        typer.echo(json.dumps({"counts": page["counts"], "writes": writes, "next": after}, indent=2))
        return
    for name, counts in page["counts"].items():
        typer.echo(printable(f"{name}: " + ", ".join(f"{count} {each}" for each, count in counts.items())))
    if writes:
        typer.echo()
        _print_table(writes)
    else:
        typer.echo("No write matches." if page["counts"] else "The queue is empty.")
    if after:
        typer.echo("There are more: raise --limit, or choose by --route or --state.")


@app.command()
def retry(
    ids: Ids = None,
    everything: Everything = False,
    route: Route = None,
    state: State = None,
    overtaken: Annotated[
        bool,
        typer.Option(
            "--overtaken", help="With --all: also those that would undo their caller's later write."
        ),
    ] = False,
    admin: AdminOption = None,
) -> None:
    """Deliver writes again now, with the keys that they had."""
    query = _chosen(ids, everything, route, state) + ([("overtaken", "true")] if overtaken else [])
    answer = _ask(AdminClient(admin), "POST", "/api/queue/retry", query, "retried")
    typer.echo(f"{counted(answer['retried'], 'write')} will be delivered again")
    if skipped := answer.get("skipped"):
        typer.echo(
            f"skipped {counted(skipped, 'write')} that would undo a later one from the same caller: "
            "retry by id, or add --overtaken"
        )


@app.command()
def drop(
    ids: Ids = None,
    everything: Everything = False,
    route: Route = None,
    state: State = None,
    admin: AdminOption = None,
) -> None:
    """Delete writes for good."""
    answer = _ask(
        AdminClient(admin), "POST", "/api/queue/drop", _chosen(ids, everything, route, state), "dropped"
    )
    typer.echo(f"dropped {counted(answer['dropped'], 'write')}")


def _ask(
    client: AdminClient, method: str, path: str, query: list[tuple[str, str]], *keys: str
) -> dict[str, Any]:
    answer = client.call(method, path, query)
    if not isinstance(answer, dict) or not answer.keys() >= set(keys):
        fail(client.not_a_sidecar())
    return answer


def _query(ids: list[str] | None, route: str | None, state: str | None) -> list[tuple[str, str]]:
    pairs = [*(("id", each) for each in ids or ()), ("route", route), ("state", state)]
    return [(name, value) for name, value in pairs if value is not None]


def _chosen(
    ids: list[str] | None, everything: bool, route: str | None, state: str | None
) -> list[tuple[str, str]]:
    if bool(ids) == everything:
        fail("name the writes either by their ids or with --all", 2)
    return _query(ids, route, state) + ([("all", "true")] if everything else [])


def _print_table(writes: list[dict[str, Any]]) -> None:
    keys = ("id", "route", "state", "reason", "attempts", "accepted")
    rows = [[*(str(each[key]) for key in keys), f"{each['method']} {each['target']}"] for each in writes]
    rows.insert(0, [*(key.upper() for key in keys), "REQUEST"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:  # One whole line each, so that an id can be copied or piped.
        typer.echo(printable("  ".join([*map(str.ljust, row[:-1], widths, strict=False), row[-1]])))
