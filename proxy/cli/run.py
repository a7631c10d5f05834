"""`sidefuse run`."""

import signal
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from proxy.cli.process import serve
from proxy.config.errors import PolicyError
from proxy.config.loader import quick_policy
from proxy.sidecar import StartError
from proxy.sidecar.interpreter import tune_process
from proxy.sidecar.reload import PolicyFile


def run(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(envvar="SIDEFUSE_CONFIG", help="The policy file.")] = None,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="Send everything here, with no file.")
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="ADDR", help="Where to listen, with --upstream.")
    ] = None,
) -> None:
    """Serve a policy."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until there is something to reload.
    source = context.get_parameter_source("file")
    tune_process()
    try:
        if upstream is not None:
            if source is not None and source.name == "COMMANDLINE":
                raise StartError("give a policy file or --upstream, not both")
            cut = uvloop.run(serve(quick_policy(upstream, listen), None))
        elif file is None:
            raise StartError("name a policy file, or give --upstream URL")
        elif listen is not None:
            raise StartError("--listen goes with --upstream; a policy file has the key `listen`")
        else:
            policy_file = PolicyFile(file)
            cut = uvloop.run(serve(policy_file.load(), policy_file))
    except (PolicyError, StartError) as error:
        typer.echo(error, err=True)
        raise typer.Exit(2) from None
    raise typer.Exit(1 if cut else 0)
