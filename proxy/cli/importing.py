"""`sidefuse import`: Resilience4j and Hystrix settings, as a policy."""

from pathlib import Path
from typing import Annotated

import typer

from proxy.cli.refusal import exit_on_policy_error
lazy from proxy.importer.convert import convert


def import_settings(
    file: Annotated[Path, typer.Argument(help="A Spring application.yml or .properties file.")],
    profile: Annotated[
        list[str] | None,
        typer.Option(help="An active Spring profile, in place of the file's own. Repeatable."),
    ] = None,
) -> None:
    """Print a policy made from the Resilience4j and Hystrix settings of a Spring application."""
    with exit_on_policy_error():
        typer.echo(convert(file, profile or []), nl=False)
