"""What is kept in Redis, and the scripts that read and change it.

Every stamp is in microseconds on Redis's own clock, so the sidecars' clocks need not agree.

    sidefuse:1:entry:DIGEST   the stamp when the read began, then its sealed response, if any
    sidefuse:1:path:DIGEST    the stamp before which no read of that path, or of that group, counts
    sidefuse:1:floor          the same, for all paths

An entry counts only while its marks exist, so a Redis that drops keys for want of memory loses
answers but does not bring back deleted ones.

Sidecars of 0.1.0 use the same names and forms, so each side heeds the other's evictions.
"""

import os
from hashlib import sha256
from typing import Final

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

FLOOR: Final = b"sidefuse:1:floor"
PROBE: Final = b"sidefuse:1:probe"

# A change is remembered this long; a read that began more than half as long ago is not stored.
REMEMBERED_SECONDS: Final = 120

_RUN_ID: Final = "string.match(redis.call('INFO', 'server'), 'run_id:(%w+)')"

# It writes, since a Redis that is full or short of replicas answers all else and yet takes no eviction.
NOW: Final = f"""
redis.call('SET', KEYS[1], '')
redis.call('DEL', KEYS[1])
local now = redis.call('TIME')
return {{now[1], now[2], {_RUN_ID}}}
"""

# KEYS: entry, path, group, floor. Returns the entry's age, its sealed response and the server's run id.
GET: Final = f"""
local entry, path, group, floor = unpack(redis.call('MGET', KEYS[1], KEYS[2], KEYS[3], KEYS[4]))
if not entry or #entry == 17 or not path or not group then return false end
local stamp = tonumber(entry:sub(1, 17))
if stamp < math.max(tonumber(path), tonumber(group), tonumber(floor or 0)) then return false end
local now = redis.call('TIME')
return {{now[1] * 1e6 + now[2] - stamp, entry:sub(18), {_RUN_ID}}}
"""

# KEYS: the marks, then an entry, its path and its group for each response.
# ARGV: the number of marks, a stamp for each, then a value and a lifetime for each response.
CHANGE: Final = f"""
local remembered = {REMEMBERED_SECONDS * 1000}
local function is_newer(value, key)
  return tonumber(value:sub(1, 17)) >= (tonumber(redis.call('GETRANGE', key, 0, 16)) or 0)
end
local marks = tonumber(ARGV[1])
for i = 1, marks do
  if is_newer(ARGV[i + 1], KEYS[i]) then
    if KEYS[i] == '{FLOOR.decode()}' then redis.call('SET', KEYS[i], ARGV[i + 1])
    else redis.call('SET', KEYS[i], ARGV[i + 1], 'PX', remembered) end
  end
end
local function hold(mark, value, life)
  redis.call('SET', mark, value:sub(1, 17), 'NX')
  local longest = math.max(tonumber(life), remembered)
  if redis.call('PTTL', mark) < longest then redis.call('PEXPIRE', mark, longest) end
end
local at = marks + 2
for i = marks + 1, #KEYS, 3 do
  local entry, path, group, value, life = KEYS[i], KEYS[i + 1], KEYS[i + 2], ARGV[at], ARGV[at + 1]
  at = at + 2
  if is_newer(value, entry) and is_newer(value, path) and (group == path or is_newer(value, group)) then
    redis.call('SET', entry, value, 'PX', life)
    hold(path, value, life)
    if group ~= path then hold(group, value, life) end
  end
end
"""


def stamp(seconds: float) -> bytes:
    return b"%017d" % (seconds * 1e6)


def entry_name(key: bytes) -> bytes:
    return b"sidefuse:1:entry:" + sha256(key).hexdigest().encode()


def tag_name(tag: bytes) -> bytes:
    return b"sidefuse:1:path:" + sha256(tag).hexdigest().encode()


def names(key: bytes, path: bytes, group: bytes) -> list[bytes]:
    """An entry's, its path's and its group's. The path stands in for a group that it lacks."""
    path_name = tag_name(path)
    return [entry_name(key), path_name, tag_name(group) if group else path_name]


def seal(key: bytes, run_id: bytes, status: int, headers: bytes, body: bytes) -> bytes:
    """A response may itself hold a token, so it is encrypted with the digest of the request that got it.

    It is tied to this run of the server too: a restored snapshot or a promoted replica may have
    missed an eviction.
    """
    nonce = os.urandom(12)
    head = headers if status == 200 else b"%d%b" % (status, headers)
    return nonce + AESGCM(key).encrypt(nonce, head + b"\r\n\r\n" + body, run_id)


def unseal(key: bytes, run_id: bytes, sealed: bytes) -> tuple[int, bytes, bytes] | None:
    try:
        message = AESGCM(key).decrypt(sealed[:12], sealed[12:], run_id)
    except InvalidTag, ValueError:
        return None
    head, _, body = message.partition(b"\r\n\r\n")
    return (int(head[:3]), head[3:], body) if head[:3].isdigit() else (200, head, body)
