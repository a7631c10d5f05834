"""The members of each cluster, kept in step with discovery. A failed lookup keeps the last known ones."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final

import aiohttp

from proxy.config.fleet import FleetSettings
from proxy.fleet.member import GONE, Member
from proxy.fleet.targets import Target, in_dns, in_eureka
from proxy.upstream.dns import LookupFailed
from proxy.upstream.eureka_peers import Peers
from proxy.upstream.watch import Watch

MOST_MEMBERS: Final = 5000
_GONE_SHOWN_FOR: Final = 60.0


class Roster:
    def __init__(self, settings: FleetSettings, session: aiohttp.ClientSession) -> None:
        self.clusters: dict[str, dict[str, Member]] = {name: {} for name in settings.clusters}
        self.problems: dict[str, str] = {}  # Why discovery is failing, by source.
        self._settings = settings
        self._session = session
        self._listed: list[Target] = []
        self._watches: list[Watch[Target]] = []
        for name, cluster in settings.clusters.items():
            self._listed += [Target(name, url, cluster) for url in cluster.members]
            for url in cluster.dns:
                self._watch(f"DNS for {url.host}", partial(in_dns, Target(name, url, cluster)), cluster.every)
        for registry in settings.eureka:
            find = partial(in_eureka, registry, Peers(registry))
            self._watch(f"Eureka for {registry.app}", find, registry.every)
        self._update()

    def close(self) -> None:
        for watch in self._watches:
            watch.close()
        for member in self._members():
            member.leave()

    def _watch(self, source: str, find: Callable[[], Awaitable[frozenset[Target]]], every: float) -> None:
        async def look_up() -> frozenset[Target]:
            try:
                targets = await find()
                if len(targets) > MOST_MEMBERS:
                    raise LookupFailed(f"it lists more than {MOST_MEMBERS} members")
            except LookupFailed as error:
                self.problems[source] = str(error)
                raise
            self.problems.pop(source, None)
            return targets

        self._watches.append(Watch(look_up, every, self._update, lambda: None, {"source": source}))

    def _members(self) -> list[Member]:
        return [*members.values() for members in self.clusters.values()]

    def _update(self) -> None:
        found = [*(watch.answer or ()) for watch in self._watches]
        # A host that several sources give is one member, with the list's token if it is listed.
        wanted = {(target.cluster, target.name): target for target in [*found, *self._listed]}
        for member in self._members():
            if member.state != GONE and wanted.get((member.target.cluster, member.name)) != member.target:
                member.leave()
                asyncio.get_running_loop().call_later(_GONE_SHOWN_FOR, self._forget, member)
        for (cluster, name), target in sorted(wanted.items()):
            members = self.clusters.setdefault(cluster, {})
            if name not in members or members[name].state == GONE:
                members[name] = Member(target, self._session)

    def _forget(self, member: Member) -> None:
        cluster = member.target.cluster
        if self.clusters.get(cluster, {}).get(member.name) is member:
            del self.clusters[cluster][member.name]
            if not self.clusters[cluster] and cluster not in self._settings.clusters:
                del self.clusters[cluster]
