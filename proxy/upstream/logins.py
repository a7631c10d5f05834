"""Keeps a caller that has begun NTLM or Negotiate at the endpoint that knows it."""

from proxy.messages import Call, Failure, Request
from proxy.messages.logins import Login, logs_in
from proxy.upstream.endpoint import Endpoint
from proxy.upstream.group import Upstream


def login_at(upstream: Upstream, request: Request, call: Call) -> Login | None:
    """None if the call may share its connection to that upstream with other callers."""
    login = call.caller.login
    if login is not None and upstream.name in login.endpoints:
        return login
    if not logs_in(request.headers):
        return None
    if login is None:  # No caller's connection brought it, so it ends with this call.
        login = Login()
        login.end()
    return login


def choose_for(login: Login, upstream: Upstream, call: Call, now: float) -> Endpoint | Failure:
    """At another endpoint the caller is asked to log in again, so it moves only if its own is out."""
    name = login.endpoints.get(upstream.name)
    for endpoint in upstream.endpoints:
        if endpoint.name == name and endpoint.takes_calls(now):
            return endpoint
    chosen = upstream.choose(call, now)
    if isinstance(chosen, Endpoint):
        login.endpoints[upstream.name] = chosen.name
    return chosen
