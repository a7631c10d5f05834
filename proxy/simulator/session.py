"""One use of `sidefuse simulate`: which policies face which scenarios, and how the result is shown."""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from rich.console import Console
from rich.progress import Progress

from proxy.config.errors import PolicyError, did_you_mean
from proxy.config.loader import load_policy
from proxy.config.policy import Policy
from proxy.config.route import RouteSettings
from proxy.config.units import PositiveDuration, Rate, format_duration
from proxy.simulator.engine import play, play_without_proxy
from proxy.simulator.faults import FAULTS
from proxy.simulator.plot import check_plot, plot
from proxy.simulator.record import Record
from proxy.simulator.replay import load_recording
from proxy.simulator.report import as_data, show_details, show_overview
from proxy.simulator.scenario import Scenario
from proxy.simulator.scenario_file import load_scenario

_MOST_CALLS = 20_000_000
_MOST_PARTS = 100_000  # Routes and endpoints, in all sidecars together.
_MOST_DAYS = 90  # Beyond about twice this, a float of seconds is too coarse for the loop's timers.


@dataclass(frozen=True)
class _Contender:
    name: str
    policy: Policy
    route: RouteSettings

    @staticmethod
    def load(path: Path, route_name: str | None) -> _Contender:
        policy = load_policy(path)
        routes = {route.name: route for route in policy.routes}
        if route_name is None:
            route_name = next((name for name, route in routes.items() if route.match), policy.routes[0].name)
        if route_name not in routes:
            hint = did_you_mean(route_name, routes, "name one with --route")
            raise PolicyError.about(path, f"has no route `{route_name}`{hint}")
        return _Contender(str(path), policy, routes[route_name])


class Session:
    """Every method raises PolicyError for what the user must mend."""

    def __init__(self, file: Path, route: str | None, against: Path | None, seed: int) -> None:
        self._contenders = [_Contender.load(file, route)]
        self._route = self._contenders[0].route
        self._methods = self._route.match.methods if self._route.match else None
        if against is not None:
            self._contenders.append(_Contender.load(against, self._route.name))
        self._seed = seed

    def scenarios(
        self,
        fault: str | None,
        rate: str | None,
        latency: str | None,
        sidecars: int | None,
        file: Path | None,
        log: Path | None,
    ) -> dict[str, Scenario]:
        """By name."""
        if (file is not None) + (log is not None) + ((fault, rate, latency) != (None, None, None)) > 1:
            raise PolicyError.about(
                "", "give only one of --scenario, --replay, and --fault, --rate or --latency"
            )
        if file is not None:
            written = self._for_route(load_scenario(file, self._methods))
            return {str(file): replace(written, sidecars=sidecars or written.sidecars)}
        if log is not None:
            return {str(log): load_recording(log, self._route.name, sidecars or 1)}
        if fault is not None and fault not in FAULTS:
            hint = did_you_mean(fault, FAULTS, f"use one of {', '.join(FAULTS)}")
            raise PolicyError.about("--fault", f"unknown fault{hint}")
        at = (
            _option("--rate", Rate, rate or "200/s"),
            _option("--latency", PositiveDuration, latency or "20ms"),
            sidecars or 1,
        )
        return {name: self._for_route(FAULTS[name].scenario(*at)) for name in ([fault] if fault else FAULTS)}

    def run(self, scenarios: dict[str, Scenario], picture: Path | None, as_json: bool) -> None:
        if picture is not None:
            if len(scenarios) > 1:
                raise PolicyError.about("--plot", "draws one run; add --fault, --scenario or --replay")
            check_plot(picture)
        runs = self._play(scenarios)
        (name, scenario), *others = scenarios.items()
        heading = self._heading(
            "each built-in fault" if others else FAULTS[name].title if name in FAULTS else name, scenario
        )
        console = Console(markup=False, highlight=False, emoji=False)
        if as_json:
            data = {key: [as_data(record) for record in records] for key, records in runs.items()}
            print(json.dumps({"route": self._route.name, "seed": self._seed, "scenarios": data}, indent=2))
        else:
            console.print(heading, end="\n\n")
            if others:
                show_overview(console, runs)
            else:
                show_details(console, runs[name])
        if picture is not None:
            plot(picture, heading, runs[name])

    def _for_route(self, scenario: Scenario) -> Scenario:
        """A route that would never get the scenario's method is sent one that it does get."""
        methods = self._methods
        if not methods:
            return scenario
        other = b"POST" if b"POST" in methods else min(methods)
        callers = (
            each if each.method in methods else replace(each, method=other) for each in scenario.callers
        )
        return replace(scenario, callers=tuple(callers))

    def _heading(self, what: str, scenario: Scenario) -> str:
        latency = format_duration(float(f"{scenario.main.latency:.3g}"))
        each = scenario.main.rate
        rate = f"{each:,.0f}" if each >= 1000 else f"{each:.4g}"
        crowd = f" to each of {scenario.sidecars} sidecars" if scenario.sidecars > 1 else ""
        others = ", and others" if len(scenario.callers) > 1 else ""
        return f"Route {self._route.name}, {rate} calls/s of {latency}{crowd}{others}: {what}"

    def _check_size(self, scenario: Scenario) -> None:
        pieces = sum(scenario.mean_rate(each) * (1 + each.stream / each.every) for each in scenario.callers)
        if pieces * scenario.duration > _MOST_CALLS:
            message = (
                f"that is over the limit of {_MOST_CALLS:,} calls and events; lower the rate or the time"
            )
            raise PolicyError.about("", message)
        if scenario.duration > _MOST_DAYS * 86400:
            raise PolicyError.about("", f"that would last over the limit of {_MOST_DAYS} days")
        routes = max(len(each.policy.routes) for each in self._contenders)
        if scenario.sidecars > 1 and scenario.sidecars * (routes + scenario.endpoints) > _MOST_PARTS:
            message = (
                f"that is over the limit of {_MOST_PARTS:,} routes and endpoints in all; use fewer sidecars"
            )
            raise PolicyError.about("", message)

    def _play(self, scenarios: dict[str, Scenario]) -> dict[str, list[Record]]:
        sizes = [each.size for each in scenarios.values()]
        for scenario in scenarios.values():
            self._check_size(scenario)
        runs: dict[str, list[Record]] = {}
        errors = Console(stderr=True)
        with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
            advance = partial(
                bar.advance, bar.add_task("Simulating", total=sum(sizes) * len(self._contenders))
            )
            for name, scenario in scenarios.items():
                runs[name] = [
                    play(each.name, each.policy, each.route, scenario, self._seed, advance)
                    for each in self._contenders
                ]
                if len(self._contenders) == 1:
                    runs[name].append(play_without_proxy(scenario, self._seed))
        return runs


def _option(name: str, kind: Any, text: str) -> float:
    try:
        return float(TypeAdapter(kind).validate_python(text))
    except ValidationError as error:
        raise PolicyError.about(name, str(error.errors()[0]["ctx"]["error"])) from None
