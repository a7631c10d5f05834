"""The text of `sidefuse explain`."""

from collections.abc import Iterable, Iterator

from proxy.config.document import Document
from proxy.config.policy import Policy
from proxy.config.route import RouteSettings
from proxy.explain import settings, worst_case
from proxy.explain.matching import Arrival, conditions, place_of
from proxy.explain.secrets import with_target_hidden
from proxy.messages import Request


def report(document: Document, policy: Policy, request: Request, arrival: Arrival) -> str:
    route = arrival.route
    at = place_of(policy, route)
    sections: dict[str, Iterable[str]] = {
        f"Route {route.name} ({document.path}:{document.position(('routes', at))[0]})": [
            f"It matches because {conditions(document, policy, route)}.",
            *(
                f"Route {rival.name} fits too, but ranks lower: {conditions(document, policy, rival)}."
                for rival in arrival.rivals
            ),
        ],
        "Sent upstream as": _targets(
            policy, with_target_hidden(route, document.as_written["routes"][at]), request
        ),
        "May it be sent twice?": worst_case.resending(route, request),
        "If it fails": list(worst_case.fallbacks(policy, route, request))
        or ["There is no fallback: the caller gets the failure."],
        "Worst case": worst_case.WorstCase(policy, request, arrival.call).describe(route),
        "Settings": _table(list(settings.rows(document, at, route, arrival.call.is_grpc))),
    }
    return "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items())


def _targets(policy: Policy, route: RouteSettings, request: Request) -> Iterator[str]:
    sent = worst_case.as_sent(route, request)
    method, target = sent.method.decode(), sent.target.decode()
    name, group = policy.upstream_of(route)
    if len(group.endpoints) != 1:
        yield f"{method} {target}, to an endpoint of {name}"
    for endpoint in group.endpoints:
        yield f"{method} {target} on {endpoint}" if endpoint.socket else f"{method} {endpoint}{target}"


def _table(rows: list[tuple[str, str, str]]) -> list[str]:
    key_width = max(len(key) for key, _, _ in rows)
    value_width = max(len(value) for _, value, _ in rows if len(value) <= settings.WIDEST)
    return [f"{key:{key_width}}  {value:{value_width}}  {source}" for key, value, source in rows]
