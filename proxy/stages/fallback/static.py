"""The `static` step: a fixed answer."""

from proxy.config.fallback import StaticSettings
from proxy.messages import Call, Outcome, Request, Response
from proxy.messages.dates import dated


class Static:
    def __init__(self, settings: StaticSettings) -> None:
        self._status = settings.status
        self._headers, self._body = settings.answer
        self._has_date = self._headers.get(b"date") is not None

    async def answer(self, request: Request, call: Call, reason: str) -> Outcome | None:
        if request.wants_tunnel and self._status < 300:
            return None  # No fixed success can stand in for a tunnel.
        return Response(self._status, self._headers if self._has_date else dated(self._headers), self._body)
