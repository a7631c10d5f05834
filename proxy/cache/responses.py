"""One route's last good responses: which are kept, for whom, and what ends them.

- A response goes only to a caller who sends the very request that got it, unless its upstream marked it
  `public` or `s-maxage`. Then it goes to all who ask for the same thing and agree in what `Vary` names.
- What the upstream last told a caller replaces what it told that caller before.
- A refusal ends the shared response too, or the caller who was refused would get that.

A shared response that varies is kept under its variant's key. The shared key then holds a signpost, which
names the headers that choose the variant. All of them are evicted together, as the shared key's group.
"""

from typing import Final

from proxy.cache.conditions import confirms, updated
from proxy.cache.keys import Keys, Read
from proxy.cache.store import Cache, Entry
from proxy.cache.terms import RESPONSE_LAYOUTS, earlier_age, terms_of
from proxy.config.fallback import CacheSettings
from proxy.messages import Headers
from proxy.stages.fallback.counts import Counts
from proxy.timing import NEVER, Clock

_SIGNPOST: Final = 300


def _group(shared: bytes) -> bytes:
    """Not the key itself, or keeping one variant would count as a change to the others."""
    return b"*" + shared


class Verdict:
    """What may be done with a good response."""

    def __init__(self, life: float, is_shared: bool, is_personal: bool, selectors: bytes) -> None:
        self.life = life  # How long it may be served from now. Not at all unless this is above 0.
        self.is_shared = is_shared
        self.is_personal = is_personal  # Then it says nothing of what other callers get.
        self.selectors = selectors


_FOR_NOBODY: Final = Verdict(0.0, False, True, b"")


class Responses:
    def __init__(
        self, settings: CacheSettings, keys: Keys, cache: Cache, counts: Counts, clock: Clock
    ) -> None:
        self.keys = keys
        self.cache = cache
        self.counts = counts
        self.heeds_cache_control = not settings.ignore_cache_control
        self._max_age = settings.max_age
        self._shares = settings.share_public
        self._clock = clock
        self._last_headers = b"?"
        self._last_verdict = _FOR_NOBODY

    def judge(self, read: Read, headers: Headers) -> Verdict:
        if self.heeds_cache_control and read.says(b"no-store"):
            return _FOR_NOBODY
        if not read.is_cacheable:
            return self._verdict(headers, False)
        # Many upstreams send the same headers until the Date changes.
        if headers.raw != self._last_headers:
            self._last_headers, self._last_verdict = headers.raw, self._verdict(headers, self._shares)
        return self._last_verdict

    def _verdict(self, headers: Headers, may_share: bool) -> Verdict:
        lines = headers.raw.split(b"\r")
        layout = RESPONSE_LAYOUTS.of(lines)
        names = layout.places
        if b"set-cookie" in names or b"set-cookie2" in names:
            return _FOR_NOBODY
        terms = terms_of(layout.pick(lines))
        # A sidefuse further on has made this answer up, or found it bad.
        is_stand_in = b"x-sidefuse-fallback" in names or b"x-sidefuse-reason" in names
        if is_stand_in or (b"vary" in names and not self.keys.untold.isdisjoint(terms.varies)):
            return Verdict(0.0, False, terms.is_private, b"")
        life, allowed = self._max_age, terms.oldest(headers)
        is_shared = terms.is_public and may_share
        if allowed < life:
            if self.heeds_cache_control:
                life = allowed
            else:
                is_shared = False  # Others get it only on the upstream's terms.
        if b"age" in names:
            life -= earlier_age(headers)
        return Verdict(life, is_shared, terms.is_private, terms.selectors)

    def keep(self, read: Read, verdict: Verdict, entry: Entry, ticket: int) -> None:
        cache = self.cache
        if not verdict.is_shared:
            self.counts.kept_per_caller += 1
            cache.put(read.own, entry, ticket)
            return
        self.counts.kept_shared += 1
        key = read.shared()
        entry.group = _group(key)
        if verdict.selectors:
            signpost = Entry(read.path, b"", verdict.selectors, entry.begun, self._max_age, _SIGNPOST)
            signpost.group = entry.group
            cache.put(key, signpost, ticket)
            key = read.variant(key, verdict.selectors)
        cache.put(key, entry, ticket)
        cache.forget(read.own)

    def drop(self, read: Read, is_personal: bool) -> None:
        self.cache.forget(read.own)
        if not is_personal:
            self.cache.evict(_group(read.shared()))

    async def find(self, read: Read, deadline: float) -> Entry | None:
        """Whatever its age. Raises StoreError."""
        backend, asked = self.cache.backend, self._clock()
        entry = await backend.get(read.own, read.path, b"", asked, deadline)
        if entry is not None or not self._shares or not read.is_cacheable:
            return entry
        shared = read.shared()
        group = _group(shared)
        entry = await backend.get(shared, read.path, group, asked, deadline)
        if entry is not None and entry.status == _SIGNPOST:
            entry = await backend.get(read.variant(shared, entry.body), read.path, group, asked, deadline)
        return entry

    async def renew(self, read: Read, not_modified: Headers, begun: float, ticket: int) -> None:
        """A 304 makes the response that it confirms new again (RFC 9111, section 4.3.4)."""
        old = await self.find(read, NEVER)
        if old is None or old.begun > begun or not confirms(read.headers, not_modified, Headers(old.headers)):
            return
        headers = updated(Headers(old.headers), not_modified)
        verdict = self.judge(read, headers)
        if verdict.life <= 0:
            self.drop(read, verdict.is_personal)
        elif verdict.is_shared == bool(old.group):
            entry = Entry(read.path, headers.raw, old.body, begun, verdict.life, old.status)
            self.keep(read, verdict, entry, ticket)
