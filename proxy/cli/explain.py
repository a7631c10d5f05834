"""`sidefuse explain`: what a policy would do with one request. Nothing is sent."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from proxy.cli.refusal import exit_on_policy_error
from proxy.config.addresses import join_authority, parse_authority
from proxy.config.document import Document
from proxy.config.errors import PolicyError
from proxy.config.loader import policy_of
from proxy.config.methods import parse_method
from proxy.config.policy import Policy
from proxy.messages import Failure, Headers, Request
from proxy.messages.reasons import NO_ROUTE
lazy from proxy.explain.matching import arrive, near_misses
lazy from proxy.explain.report import report


def explain(
    file: Annotated[Path, typer.Argument(help="The policy file.")],
    method: Annotated[str, typer.Argument(help="GET, POST, ...")],
    url: Annotated[str, typer.Argument(help="A path, or a whole URL, whose host becomes the Host header.")],
    header: Annotated[
        list[str] | None, typer.Option("--header", "-H", help="'Name: value'. Repeatable.")
    ] = None,
    listener: Annotated[str | None, typer.Option(help="The listener that the request comes in on.")] = None,
    proxied: Annotated[
        bool, typer.Option("--proxied", help="Send the whole URL, as to an HTTP_PROXY.")
    ] = False,
) -> None:
    """Show a request's route, its settings, whether it may be sent twice, and its worst case."""
    with exit_on_policy_error():
        document = Document.read(file)
        policy = policy_of(document)
        try:
            request = _request(method, url, header or [], proxied)
        except ValueError as error:
            raise PolicyError.about("the request", str(error)) from None
        arrival = arrive(policy, request, _listener(policy, listener, request))
    if isinstance(arrival, Failure):
        typer.echo(f"{arrival.detail}, so the caller gets {arrival.status}.")
        if arrival.reason == NO_ROUTE:
            for line in near_misses(document, policy, request):
                typer.echo(f"  {line}")
        raise typer.Exit(1)
    typer.echo(report(document, policy, request, arrival))


def _request(method: str, url: str, lines: list[str], proxied: bool) -> Request:
    parts = re.fullmatch(r"(?:(https?)://([^/?#]+)|(?=/))([^#]*)(?:#.*)?", url, re.IGNORECASE)
    if parts is None or (proxied and not parts[1]):
        raise ValueError("expected a URL such as http://host/path" + ("" if proxied else ", or a path"))
    if not all(":" in line for line in lines):
        raise ValueError("write each header as 'Name: value'")
    fields = [line.encode(errors="surrogateescape").partition(b":") for line in lines]
    headers = Headers.of((name, value.strip()) for name, _, value in fields)
    host = join_authority(*parse_authority(parts[2].rpartition("@")[2])).encode() if parts[2] else b""
    # As a client would: escape only what cannot stand on a request line.
    target = re.sub(r"[^!-~]+", lambda text: quote(text[0], errors="surrogateescape"), parts[3])
    target = target if target.startswith("/") else f"/{target}"
    request = Request(
        parse_method(method), target.encode(), headers.get(b"host") or host, headers.without(b"host")
    )
    request.accepts_trailers = True  # As every gRPC client does, so the content type alone decides.
    if proxied:
        request.scheme, request.host = parts[1].lower().encode(), host
    return request


def _listener(policy: Policy, named: str | None, request: Request) -> str:
    """The one that is named, or the only one, or the one on the URL's port."""
    names = list(policy.listen)
    if named is not None:
        names = [name for name in names if name == named]
    elif len(names) > 1:
        names = [name for name in names if request.host.endswith(b":%d" % policy.listen[name].address.port)]
    if len(names) != 1:
        raise PolicyError.about("--listener", f"name one of {', '.join(policy.listen)}")
    return names[0]
