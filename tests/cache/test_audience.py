"""No response ever goes to a caller whom its upstream did not allow.

Random callers meet an upstream that answers at random. Each answer from the cache is then held against
what that upstream said, by rules that are written here anew and share no code with the cache.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass
from math import inf
from random import Random

import pytest

from proxy.config.stores import CacheStoreSettings
from proxy.messages import NO_HEADERS, Headers, Response
from support.stores import offline, on_virtual_time, settled

MAX_AGE = 100

# Cache-Control, whether it lets others have the response, and the greatest age that it allows.
CONTROLS = [
    ("public", True, inf),
    ("public, max-age=5", True, inf),
    ("s-maxage=30", True, 30),
    ("S-MaxAge=10, stale-if-error=20", True, 30),
    ("public, max-age=20, must-revalidate", True, 20),
    ("max-age=5", False, inf),
    ("private", False, inf),
    ("public, private", False, inf),
    ('x="1, public"', False, inf),
    ("max-age=10, stale-if-error=5", False, 15),
    ("public, no-store", False, 0),
    ("public, no-cache", False, 0),
    ("s-maxage=0", False, 0),
]
VARIES = [(), (), (), ("X-Lang",), ("X-Lang", "X-Key"), ("Cookie",), ("*",)]
CALLERS = [{}, {"Cookie": "ann"}, {"Cookie": "bob"}, {"Authorization": "ann"}, {"X-Key": "a"}, {"X-Key": ""}]
SUBJECTS = [("GET", "/a", b"")] * 6 + [("GET", "/a?1", b""), ("QUERY", "/a", b"1"), ("QUERY", "/a", b"2")]


@dataclass
class Said:
    subject: tuple
    caller: dict
    born: float
    is_public: bool
    oldest: float
    varies: tuple
    is_over: bool = False


class Game:
    def __init__(self, seed):
        self.random = Random(seed)
        self.said = []
        self.hits = Counter()
        self._next = None

    async def upstream(self, request, call):
        return self._next

    async def turn(self, running):
        choice = self.random.choice
        subject, caller = choice(SUBJECTS), choice(CALLERS) | choice([{}, {}, {"X-Lang": "sv"}])
        method, target, body = subject
        act = choice([self._good] * 8 + [self._outage] * 9 + [self._refusal, self._confirmation, None])
        if act is None:
            method = "PUT"
        now = asyncio.get_running_loop().time()
        conditions, self._next = act(subject, caller, now) if act else self._write()
        fields = list((caller | conditions).items())
        self.random.shuffle(fields)
        answer = await running.call(method, target, fields, body)
        if answer.fallback:
            self._check(answer, subject, caller, conditions, now)

    def _good(self, subject, caller, now):
        choice = self.random.choice
        (control, is_public, oldest), varies, age = (
            choice(CONTROLS),
            choice(VARIES),
            choice([0, 0, 0, 25, 100]),
        )
        fields = {
            "Cache-Control": control,
            "Vary": ", ".join(varies),
            "Age": age,
            "ETag": f'"{len(self.said)}"',
        }
        if self.random.random() < 0.1:
            fields["Set-Cookie"], oldest = "a=b", 0
        for earlier in self.said:
            earlier.is_over |= (earlier.subject, earlier.caller, earlier.is_public) == (
                subject,
                caller,
                False,
            )
        self.said.append(Said(subject, caller, now - age, is_public, 0 if "*" in varies else oldest, varies))
        return {}, Response(200, headers(fields), b"%d" % (len(self.said) - 1))

    def _refusal(self, subject, caller, now):
        for earlier in self.said:
            earlier.is_over |= earlier.subject == subject and (earlier.is_public or earlier.caller == caller)
        return {}, Response(self.random.choice([401, 403, 404, 302]), NO_HEADERS)

    def _confirmation(self, subject, caller, now):
        tag = self._recent_tag()
        if self.said and (confirmed := self.said[int(tag.strip('"'))]).subject == subject:
            confirmed.born = now
        return {"If-None-Match": tag}, Response(304, headers({"ETag": tag}))

    def _outage(self, subject, caller, now):
        return self.random.choice([{}, {"If-None-Match": self._recent_tag()}]), Response(503, NO_HEADERS)

    def _write(self):
        for earlier in self.said:
            earlier.is_over = True
        return {}, Response(204, NO_HEADERS)

    def _recent_tag(self):
        return f'"{max(len(self.said) - self.random.randint(1, 2), 0)}"'

    def _check(self, answer, subject, caller, conditions, now):
        tag = answer.headers.get(b"etag").decode()
        said = self.said[int(tag.strip('"'))]
        assert said.subject == subject
        assert not said.is_over
        assert now - said.born < min(said.oldest, MAX_AGE)
        if caller != said.caller:
            assert said.is_public
            assert all(caller.get(name) == said.caller.get(name) for name in said.varies)
        is_held = conditions.get("If-None-Match") == tag
        assert (answer.status, answer.body) == ((304, b"") if is_held else (200, tag.strip('"').encode()))
        self.hits.update(["own" if caller == said.caller else "shared", answer.status])


def headers(fields):
    return Headers.of((name.encode(), str(value).encode()) for name, value in fields.items())


def sidecar(game):
    return offline(game.upstream, f"fallback: [cache: {{max_age: {MAX_AGE}s}}]", "")


@pytest.mark.parametrize("seed", range(8))
def test_in_memory(seed):
    async def play():
        async with sidecar(game) as running:
            for _ in range(2000):
                await game.turn(running)
                await asyncio.sleep(game.random.choice([0.1, 0.1, 1, 9]))

    game = Game(seed)
    on_virtual_time(play())
    assert min(game.hits[kind] for kind in ("own", "shared", 200, 304)) >= 5


async def test_in_redis(redis):
    from proxy.cache.redis import RedisCache

    game = Game(8)
    async with sidecar(game) as running:
        cache = running.fallbacks.stores.cache
        cache.backend = RedisCache(
            CacheStoreSettings(url=redis.url, timeout="5s"), asyncio.get_running_loop().time
        )
        cache.backend.start()
        for _ in range(400):
            await game.turn(running)
            if game.random.random() < 0.7:
                await settled(running)
    assert min(game.hits["own"], game.hits["shared"]) > 0
