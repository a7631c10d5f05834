"""What the fleet serves: a cluster or a host in the shape of a sidecar's status, and Turbine's stream."""

import asyncio
import time
from collections.abc import Iterable
from typing import Final

from proxy.admin.hystrix import command_of, frames
from proxy.fleet.member import GONE, Member
from proxy.fleet.merge import ClusterRoute, Part, merge_route, merge_upstreams, severity
from proxy.fleet.roster import Roster
from proxy.telemetry.status import empty_status, encode, state_of

_PARTS_PER_TURN: Final = 1000


async def view_of(roster: Roster, cluster: str, host: str, route: str, can_act: bool) -> bytes:
    """With a `route`, it also tells how that one stands on each host."""
    members = dict(roster.clusters.get(cluster, {}))
    fleet: dict[str, object] = {
        "cluster": cluster,
        "host": host,
        "clusters": [_cluster(name, each.values()) for name, each in sorted(roster.clusters.items())],
        "members": [_member(member) for member in members.values()],
        "discovery": " ".join(f"{source} is failing: {why}." for source, why in roster.problems.items()),
    }
    if host:
        status = (members[host].status if host in members else None) or empty_status(host)
        return await encode({**status, "host": host}, fleet=fleet, can_act=can_act)
    status = empty_status(cluster or "No cluster yet")
    status["upstreams"] = merge_upstreams(filter(None, (member.status for member in members.values())))
    for merged, parts in await _merged(members.values()):
        status["routes"].append(merged)
        if merged["name"] == route:
            fleet["route"] = {"name": route, "hosts": [_host(part) for part in sorted(parts, key=severity)]}
    return await encode(status, fleet=fleet, can_act=can_act)


async def turbine_frames(roster: Roster, cluster: str) -> bytes:
    members = list(roster.clusters.get(cluster, {}).values())
    meta: dict[str, object] = {
        "type": "meta",
        "name": "meta",
        "reportingHostsLast10Seconds": sum(member.status is not None for member in members),
        "timestamp": round(time.time() * 1000),
    }
    routes = await _merged(members)
    return await frames([meta]) + await frames(
        command_of(merged, [part.route for part in parts]) for merged, parts in routes
    )


async def _merged(members: Iterable[Member]) -> list[tuple[ClusterRoute, list[Part]]]:
    by_name: dict[str, list[Part]] = {}
    for member in members:
        if (status := member.status) is not None:
            for name, route in {route["name"]: route for route in status["routes"]}.items():
                by_name.setdefault(name, []).append(Part(member.name, member.skew, route))
    merged, work = [], 0
    for parts in by_name.values():
        merged.append((merge_route(parts), parts))
        if (work := work + len(parts)) >= _PARTS_PER_TURN:
            work = 0
            await asyncio.sleep(0)
    return merged


def _cluster(name: str, members: Iterable[Member]) -> dict[str, object]:
    present = [member for member in members if member.state != GONE]
    live = [member for member in present if member.status]
    open_routes = {*member.open_routes for member in live}
    return {"name": name, "hosts": len(present), "live": len(live), "open": len(open_routes)}


def _member(member: Member) -> dict[str, object]:
    status = member.status
    return {
        "name": member.name,
        "hostname": status["host"] if status else "",
        "state": member.state,
        "detail": member.detail,
        "open": len(member.open_routes) if status else 0,
        "draining": bool(status and status["draining"]),
    }


def _host(part: Part) -> dict[str, object]:
    breaker, recent = part.route["breaker"], part.route["recent"]
    return {
        "host": part.host,
        "state": state_of(part.route),
        "summary": breaker["summary"] if breaker and breaker["state"] != "closed" else "",
        "rate": recent["rate"] if recent else 0,
        "error_share": recent["error_share"] if recent else 0,
        "p99": recent["latency"]["p99"] if recent and recent["latency"] else None,
    }
