"""What is kept in Redis, and the two scripts that read and change it.

Every stamp is in microseconds on Redis's own clock, so the sidecars' clocks need not agree.

    sidefuse:1:entry:DIGEST   the stamp when the read began, then its sealed response, if any
    sidefuse:1:path:DIGEST    the stamp before which no read of that path counts
    sidefuse:1:floor          the same, for all paths

An entry counts only while its path's mark exists, so a Redis that drops keys for want of memory loses
answers but does not bring back deleted ones.
"""

import os
from hashlib import sha256
from typing import Final

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

FLOOR: Final = b"sidefuse:1:floor"

# A change is remembered this long; a read that began more than half as long ago is not stored.
REMEMBERED_SECONDS: Final = 120

_RUN_ID: Final = "string.match(redis.call('INFO', 'server'), 'run_id:(%w+)')"

NOW: Final = f"local now = redis.call('TIME'); return {{now[1], now[2], {_RUN_ID}}}"

# KEYS: entry, path, floor. Returns the entry's age, its sealed response and the server's run id.
GET: Final = f"""
local entry, mark, floor = unpack(redis.call('MGET', KEYS[1], KEYS[2], KEYS[3]))
if not entry or #entry == 17 or not mark then return false end
local stamp = tonumber(entry:sub(1, 17))
if stamp < tonumber(mark) or stamp < tonumber(floor or 0) then return false end
local now = redis.call('TIME')
return {{now[1] * 1e6 + now[2] - stamp, entry:sub(18), {_RUN_ID}}}
"""

# KEYS: the marks, then an entry and its path for each response.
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
for i = marks + 1, #KEYS, 2 do
  local entry, path, value, life = KEYS[i], KEYS[i + 1], ARGV[i + 1], ARGV[i + 2]
  if is_newer(value, entry) and is_newer(value, path) then
    redis.call('SET', entry, value, 'PX', life)
    redis.call('SET', path, value:sub(1, 17), 'NX')
    local longest = math.max(tonumber(life), remembered)
    if redis.call('PTTL', path) < longest then redis.call('PEXPIRE', path, longest) end
  end
end
"""


def stamp(seconds: float) -> bytes:
    return b"%017d" % (seconds * 1e6)


def entry_name(key: bytes) -> bytes:
    return b"sidefuse:1:entry:" + sha256(key).hexdigest().encode()


def path_name(path: bytes) -> bytes:
    return b"sidefuse:1:path:" + sha256(path).hexdigest().encode()


def seal(key: bytes, run_id: bytes, headers: bytes, body: bytes) -> bytes:
    """A response may itself hold a token, so it is encrypted with the digest of the request that got it.

    It is tied to this run of the server too: a restored snapshot or a promoted replica may have
    missed an eviction.
    """
    nonce = os.urandom(12)
    return nonce + AESGCM(key).encrypt(nonce, headers + b"\r\n\r\n" + body, run_id)


def unseal(key: bytes, run_id: bytes, sealed: bytes) -> tuple[bytes, bytes] | None:
    try:
        message = AESGCM(key).decrypt(sealed[:12], sealed[12:], run_id)
    except InvalidTag, ValueError:
        return None
    headers, _, body = message.partition(b"\r\n\r\n")
    return headers, body
