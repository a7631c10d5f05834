"""The fleet's own port. A request names a cluster or a member, and never an address to connect to."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial

from aiohttp import web

from proxy.admin.access import Access, problem
from proxy.admin.control import BREAKER_PATH
from proxy.admin.dashboard.feeds import Feeds
from proxy.admin.dashboard.page import add_page
from proxy.admin.probes import health
from proxy.admin.server import serving
from proxy.config.addresses import ListenAddress
from proxy.config.errors import did_you_mean
from proxy.config.fleet import FleetSettings
from proxy.fleet.client import new_session
from proxy.fleet.member import GONE, Member
from proxy.fleet.roster import Roster
from proxy.fleet.targets import NAME
from proxy.fleet.view import turbine_frames, view_of
from proxy.sidecar.sockets import bind, bound_address

log = logging.getLogger(__name__)


@asynccontextmanager
async def fleet_in_service(settings: FleetSettings) -> AsyncIterator[ListenAddress]:
    """Gives the address as bound. Raises StartError."""
    with bind(settings.listen, "listen") as sock:
        async with new_session() as session:
            with closing(Roster(settings, session)) as roster:
                async with serving(_Handlers(roster, Access(lambda: settings.token)).app(), sock):
                    yield bound_address(sock)


class _Handlers:
    def __init__(self, roster: Roster, access: Access) -> None:
        self._roster = roster
        self._access = access
        self._feeds = Feeds(access)

    def app(self) -> web.Application:
        app = web.Application(middlewares=[self._access.middleware])
        add_page(app, self._access)
        app.router.add_get("/healthz", health)
        app.router.add_get("/api/view", self._view, allow_head=False)
        app.router.add_get("/turbine.stream", self._turbine, allow_head=False)
        app.router.add_post(BREAKER_PATH, self._act)
        return app

    async def _view(self, request: web.Request) -> web.StreamResponse:
        cluster = request.query.get("cluster") or min(self._roster.clusters, default="")
        if cluster and (refusal := self._refuse_unknown(cluster, request.query.get("host"))) is not None:
            return refusal
        asked = cluster, request.query.get("host", ""), request.query.get("route", "")
        return await self._feeds.document(
            request, asked, partial(view_of, self._roster, *asked, self._access.has_token())
        )

    async def _turbine(self, request: web.Request) -> web.StreamResponse:
        cluster = self._cluster_of(request)
        if (refusal := self._refuse_unknown(cluster)) is not None:
            return refusal
        return await self._feeds.stream(request, cluster, partial(turbine_frames, self._roster, cluster))

    async def _act(self, request: web.Request) -> web.Response:
        # A misspelled `host`, if ignored, would force the whole cluster.
        if request.query.keys() - {"cluster", "host", "for"} or request.can_read_body:
            return problem(400, "The parameters are `cluster`, `host` and `for`, in the query")
        cluster, host = self._cluster_of(request), request.query.get("host")
        if (refusal := self._refuse_unknown(cluster, host)) is not None:
            return refusal
        try:
            route = NAME.validate_python(request.match_info["route"])
        except ValueError:
            return problem(404, "No sidecar's route can have that name")
        members = [
            member
            for member in self._roster.clusters[cluster].values()
            if host in (None, member.name) and _may_have(member, route)
        ]
        if not members:
            return problem(404, "No host has a route of that name")
        action = request.match_info["action"]
        query = {"for": request.query["for"]} if "for" in request.query else {}
        log.info(action, extra={"cluster": cluster, "route": route, "hosts": len(members), **query})
        # A hang-up must not leave the cluster half done.
        outcomes = await asyncio.shield(asyncio.gather(*[each.act(route, action, query) for each in members]))
        results = [
            {"host": member.name, "ok": ok, "detail": detail}
            for member, (ok, detail) in zip(members, outcomes, strict=True)
        ]
        results.sort(key=lambda result: bool(result["ok"]))
        lines = [f"{each['host']}: {'' if each['ok'] else 'not done: '}{each['detail']}" for each in results]
        answer = {"results": results, "detail": "\n".join(lines)}
        return web.json_response(answer, status=200 if results[0]["ok"] else 502)

    def _cluster_of(self, request: web.Request) -> str:
        clusters = self._roster.clusters
        return request.query.get("cluster", next(iter(clusters)) if len(clusters) == 1 else "default")

    def _refuse_unknown(self, cluster: str, host: str | None = None) -> web.Response | None:
        clusters = self._roster.clusters
        if cluster not in clusters:
            return problem(404, "Name a known cluster in `cluster`" + did_you_mean(cluster, clusters))
        if host is not None and host not in clusters[cluster]:
            return problem(404, "The cluster has no such host")
        return None


def _may_have(member: Member, route: str) -> bool:
    """One that is not reporting is tried all the same, so that the result names it."""
    if (status := member.status) is None:
        return member.state != GONE
    return any(each["name"] == route for each in status["routes"])
