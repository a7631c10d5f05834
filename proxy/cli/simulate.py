"""`sidefuse simulate`. The simulator itself is imported only when the command runs."""

from pathlib import Path
from typing import Annotated

import typer

from proxy.cli.refusal import exit_on_policy_error
from proxy.simulator.faults import FAULTS
from proxy.simulator.scenario import MOST_SIDECARS
lazy from proxy.simulator.session import Session


def simulate(
    file: Annotated[Path, typer.Argument(envvar="SIDEFUSE_CONFIG", help="The policy file.")],
    route: Annotated[
        str | None, typer.Option(metavar="NAME", help="The route to try. Default: the first.")
    ] = None,
    fault: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"One of {', '.join(FAULTS)}. Default: each in turn.")
    ] = None,
    rate: Annotated[
        str | None, typer.Option(metavar="200/s", help="Calls to each sidecar in a built-in fault.")
    ] = None,
    latency: Annotated[str | None, typer.Option(metavar="20ms", help="Of a healthy endpoint in one.")] = None,
    sidecars: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=MOST_SIDECARS, help="How many call the same endpoints. Default: 1."
        ),
    ] = None,
    scenario: Annotated[Path | None, typer.Option(metavar="FILE", help="Play a scenario file.")] = None,
    replay: Annotated[Path | None, typer.Option(metavar="LOG", help="Play an access log again.")] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Compare with this policy, not with none.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the timeline as PNG, SVG or PDF.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of text.")] = False,
    seed: Annotated[int, typer.Option(help="The same seed gives the same result.")] = 1,
) -> None:
    """Try a policy against failing endpoints, offline and in virtual time."""
    with exit_on_policy_error():
        session = Session(file, route, against, seed)
        session.run(session.scenarios(fault, rate, latency, sidecars, scenario, replay), plot, as_json)
