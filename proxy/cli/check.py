"""`sidefuse check` and `sidefuse schema`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from proxy.cli.refusal import exit_on_policy_error
from proxy.config.advice import warnings
from proxy.config.document import Document
from proxy.config.loader import at_origin, policy_of
from proxy.config.policy import Policy
from proxy.config.schema import json_schema
from proxy.plurals import counted


def check(
    file: Annotated[Path, typer.Argument(envvar="SIDEFUSE_CONFIG", help="The policy file.")],
    strict: Annotated[bool, typer.Option("--strict", help="Exit 2 on warnings too.")] = False,
) -> None:
    """Check a policy for errors, and warn of settings that cannot work as meant."""
    with exit_on_policy_error():
        document = Document.read(file)
        policy = policy_of(document)
    found = document.place(at_origin(document, warnings(policy)))
    for finding in found:
        typer.echo(replace(finding, message=f"warning: {finding.message}"), err=True)
    summary = counted(len(policy.routes), "route") + (f", {counted(len(found), 'warning')}" if found else "")
    typer.echo(f"{file}: valid, {summary}")
    if found and strict:
        raise typer.Exit(2)


def schema() -> None:
    """Print the policy's JSON Schema, for editors."""
    typer.echo(json.dumps(json_schema(Policy), indent=2))
