"""NTLM and Negotiate log in a connection, not a request (RFC 4559): what follows on it is that user's."""

import re
from collections.abc import Callable
from typing import Final

from proxy.messages.headers import Headers

_SCHEME: Final = re.compile(rb"(?:^|,)[ \t]*(?:ntlm|nego|kerberos)", re.IGNORECASE)


def logs_in(headers: Headers) -> bool:
    credentials = headers.get(b"authorization")
    if not credentials or (credentials[0] not in b"NnKk" and 0x2C not in credentials):
        return False
    return _SCHEME.search(credentials) is not None


class Login:
    """Lasts from the first such request on a caller's connection to the end of that connection."""

    def __init__(self) -> None:
        self.endpoints: dict[str, str] = {}  # Where it is known, by the name of the upstream.
        self._on_end: list[Callable[[], None]] | None = []

    def on_end(self, listener: Callable[[], None]) -> None:
        if self._on_end is None:
            listener()
        else:
            self._on_end.append(listener)

    def end(self) -> None:
        listeners, self._on_end = self._on_end, None
        for listener in listeners or ():
            listener()
