"""The list of commands. Each is imported only when it is used, so that none pays for another's code."""

import warnings
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from proxy import VERSION
lazy from proxy import timing

# The code that mypyc writes for `await` gives this warning (mypyc/mypyc#1214). Under `-W error` it would
# take the place of a cancellation or a refused connection.
warnings.filterwarnings("ignore", r"the \(type, exc, tb\) signature of throw", DeprecationWarning)

# Each command's module in this package, and its function or `Typer` there.
_COMMANDS = {
    "run": "run:run",
    "demo": "demo:app",
    "status": "status:status",
    "breaker": "control:breaker",
    "drain": "control:drain",
    "reload": "control:reload",
    "queue": "queue:app",
    "check": "check:check",
    "schema": "check:schema",
    "fleet": "fleet:fleet",
    "explain": "explain:explain",
    "simulate": "simulate:simulate",
    "import": "importing:import_settings",
}

_STYLE: dict[str, Any] = {
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
}


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """`run` may be left out before its options, as in `docker run IMAGE --upstream URL`."""
        is_run = bool(args) and args[0].partition("=")[0] in ("--upstream", "--listen")
        return super().parse_args(ctx, ["run", *args] if is_run else args)

    def list_commands(self, ctx: Any) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        # For a name that is not known, all are loaded, so that the error can suggest one.
        for name in [cmd_name] if cmd_name in _COMMANDS else _COMMANDS:
            module, _, attribute = _COMMANDS[name].partition(":")
            found = getattr(import_module(f"proxy.cli.{module}"), attribute)
            holder = typer.Typer(**_STYLE)
            if isinstance(found, typer.Typer):
                holder.add_typer(found, name=name)
            else:
                holder.command(name)(found)
            self.commands[name] = typer.main.get_group(holder).commands[name]
        return self.commands.get(cmd_name)


app = typer.Typer(cls=_Commands, no_args_is_help=True, **_STYLE)


def _print_version(wanted: bool) -> None:
    if wanted:
        build = "uncompiled" if timing.__file__.endswith(".py") else "compiled"
        typer.echo(f"sidefuse {VERSION} ({build})")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A sidecar proxy with circuit breakers, retries, timeouts and fallbacks."""
