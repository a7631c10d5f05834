"""Which protocols a connection may switch to (RFC 9110, section 7.8)."""

import re
from typing import Final

from proxy.messages.headers import TOKEN, tokens

# A tunnel of h2c would carry calls that no route had seen.
_PROTOCOL: Final = re.compile(rb"(?!h2c)%b(?:/%b)?" % (TOKEN, TOKEN), re.IGNORECASE)


def protocols(field: bytes) -> bytes:
    """Those in an Upgrade header that the proxy can tunnel, as they were spelled."""
    members = [member.strip() for member in field.split(b",")]
    return b", ".join([member for member in members if _PROTOCOL.fullmatch(member)])


def agreed(offered: bytes, field: bytes | None) -> bytes:
    """What a 101 with that Upgrade header switches to; empty if that was not offered."""
    if field is None:
        return b"" if 0x2C in offered else offered
    # After a switch to TLS, the protocol within it is named too (RFC 2817, section 3.3).
    return protocols(field) if field and tokens(field)[0] in tokens(offered) else b""


def has_half_close(protocol: bytes) -> bool:
    """Whether one end may stop sending and still listen, as `docker run -i` does when its input ends."""
    return protocol.lower() != b"websocket"
