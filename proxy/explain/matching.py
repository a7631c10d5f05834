"""Puts one request to the real router, with handlers that only note where it arrived."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from proxy.config.document import Document
from proxy.config.match import MatchSettings
from proxy.config.policy import Policy
from proxy.config.route import RouteSettings
from proxy.explain.secrets import without_variables
from proxy.messages import Call, Caller, Failure, Outcome, Request, Response
from proxy.messages.headers import NO_HEADERS
from proxy.routing.router import Route, Router
from proxy.stages.intake import Arrivals, Intake
from proxy.stages.rewrite import Rewrite

_MOST_RIVALS = 3


@dataclass(frozen=True)
class Arrival:
    route: RouteSettings
    call: Call  # With what the request's headers ask of the proxy.
    rivals: list[RouteSettings]  # Those that would take the request next, were this one gone.


def arrive(policy: Policy, request: Request, listener: str) -> Arrival | Failure:
    routes = list(policy.routes)
    call = Call(Caller(listener), 0.0)
    taken: list[RouteSettings] = []
    while len(taken) <= _MOST_RIVALS:
        found = asyncio.run(_find(policy, routes, request, call))
        if isinstance(found, Failure):
            if not taken:
                return found
            break
        taken.append(found)
        routes = [route for route in routes if route is not found]
    return Arrival(taken[0], call, taken[1:])


def near_misses(document: Document, policy: Policy, request: Request) -> Iterator[str]:
    """What else is asked by the routes that the request's path fits."""
    for route in policy.routes:
        if route.match is not None:
            match = route.match
            by_path = match.model_copy(
                update={"listener": None, "host": None, "methods": None, "headers": {}}
            )
            loosened = [route.model_copy(update={"match": by_path})]
            if not isinstance(asyncio.run(_find(policy, loosened, request, Call(Caller(), 0.0))), Failure):
                asked = conditions(document, policy, route)
                yield f"Route {route.name} takes this path, but only if {asked}."


async def _find(
    policy: Policy, routes: list[RouteSettings], request: Request, call: Call
) -> RouteSettings | Failure:
    reached: list[RouteSettings] = []

    async def note(route: RouteSettings, _request: Request, _call: Call) -> Outcome:
        reached.append(route)
        return Response(200, NO_HEADERS)

    async def refuse(failure: Failure, _request: Request, _call: Call) -> Outcome:
        return failure

    def has_endpoint(route: RouteSettings, authority: bytes) -> bool:
        return any(url.authority.encode() == authority for url in policy.upstream_of(route)[1].endpoints)

    router, arrivals = Router(lambda failure: partial(refuse, failure)), Arrivals()
    for route in routes:
        if route.match is not None:
            intake = Intake(route.forwarded_headers, arrivals, Rewrite(route, partial(note, route)).handle)
            router.add(Route(route.name, route.match, partial(has_endpoint, route), intake.handle))
    # With none left, the route itself would answer.
    outcome = await router.handle(request.replace(headers=request.headers.without(b"max-forwards")), call)
    return outcome if isinstance(outcome, Failure) else reached[0]


def place_of(policy: Policy, route: RouteSettings) -> int:
    return next(at for at, each in enumerate(policy.routes) if each is route)


def conditions(document: Document, policy: Policy, route: RouteSettings) -> str:
    written = document.as_written["routes"][place_of(policy, route)].get("match")
    found = _conditions(route.match, written) if route.match and isinstance(written, dict) else ()
    return " and ".join(found) or "it takes every request"


def _conditions(match: MatchSettings, written: dict[str, Any]) -> Iterator[str]:
    if match.listener:
        yield f"the listener is {match.listener}"
    if match.host:
        yield f"the host fits {without_variables(match.host, written['host'])}"
    if match.exact:
        yield f"the path is exactly {without_variables(match.exact, written['exact'])}"
    if match.regex:
        yield f"the path fits the regex {without_variables(match.regex.pattern, written['regex'])}"
    if match.path:
        yield f"the path is {without_variables(match.path, written['path'])} or lies below it"
    if match.methods:
        yield f"the method is {' or '.join(sorted(method.decode() for method in match.methods))}"
    for name in match.headers:
        yield f"the {name} header has the value asked for"
