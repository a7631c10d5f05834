"""The HTTP methods that settings may name."""

import re
from typing import Annotated

from proxy.config.base import Written
from proxy.config.errors import Mistake, did_you_mean
from proxy.config.units import listed, one_or_more

# Any token is a method, but one that is not here is more likely a slip than Vault's or Varnish's own.
KNOWN_METHODS = re.findall(
    r"\S+",
    """GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY PURGE LINK UNLINK SOURCE
    ACL BIND COPY LOCK MKCALENDAR MKCOL MOVE PROPFIND PROPPATCH REBIND SEARCH UNBIND UNLOCK
    CHECKOUT MERGE MKACTIVITY REPORT M-SEARCH NOTIFY SUBSCRIBE UNSUBSCRIBE
    LIST SCAN BAN REFRESH BASELINE-CONTROL CHECKIN LABEL MKREDIRECTREF MKWORKSPACE ORDERPATCH
    UNCHECKOUT UPDATE UPDATEREDIRECTREF VERSION-CONTROL""",
)


def parse_method(value: object, *at: int) -> bytes:
    method = (value.decode() if isinstance(value, bytes) else str(value)).upper()
    if method not in KNOWN_METHODS:
        hint = did_you_mean(method, KNOWN_METHODS, "use one such as GET or POST")
        raise Mistake("unknown method" + hint, *at)
    return method.encode()


def _parse_methods(value: object) -> frozenset[bytes]:
    if not listed(value):
        raise ValueError("names no method; add one, or leave the key out")
    return frozenset(parse_method(item, at) for at, item in enumerate(listed(value)))


_METHOD_SCHEMA = {"type": "string", "examples": KNOWN_METHODS[:7]}
Method = Annotated[bytes, Written(parse_method, _METHOD_SCHEMA)]
Methods = Annotated[frozenset[bytes], Written(_parse_methods, one_or_more(_METHOD_SCHEMA))]
