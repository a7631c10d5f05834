"""The admin API's view of queued writes. It shows no body and no credential."""

import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Final

from aiohttp import web

from proxy.admin.access import problem
from proxy.queue.ledger import Selection
from proxy.queue.outbox import Outbox
from proxy.queue.writes import BY_ANOTHER_CALLER, BY_ITS_CALLER, STATES, Write
from proxy.routing.fallbacks import Fallbacks
from proxy.store_errors import StoreError

log = logging.getLogger(__name__)

_PAGE: Final = 100
_LARGEST_PAGE: Final = 1000
_FILTERS: Final = ("id", "route", "state")
_OVERTAKERS: Final = {BY_ITS_CALLER: "same_caller", BY_ANOTHER_CALLER: "another_caller"}

Action = Callable[[web.Request, Outbox], Awaitable[object]]


class _Refused(Exception):
    def __init__(self, detail: str, status: int = 400) -> None:
        super().__init__(detail)
        self.status = status


def routes(fallbacks: Fallbacks) -> list[web.RouteDef]:
    def serving(action: Action) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            try:
                if fallbacks.stores.outbox is None:
                    raise _Refused("this sidecar has no queue: its policy sets no stores.queue.path", 404)
                return web.json_response(await action(request, fallbacks.stores.outbox))
            except (_Refused, StoreError) as error:
                return problem(error.status if isinstance(error, _Refused) else 503, str(error))

        return handle

    return [
        web.get("/api/queue", serving(_list)),
        web.post("/api/queue/retry", serving(_retry)),
        web.post("/api/queue/drop", serving(_drop)),
    ]


async def _list(request: web.Request, outbox: Outbox) -> object:
    selection = _selection(request, "after", "limit")
    limit = min(max(_number(request.query.get("limit", str(_PAGE)), "limit"), 1), _LARGEST_PAGE)
    writes = await outbox.listed(selection, _number(request.query.get("after", "0"), "after"), limit + 1)
    counts: dict[str, dict[str, int]] = {}
    for (route, state), tally in outbox.queue.tallies.items():
        counts.setdefault(route, dict.fromkeys(STATES, 0))[state] = tally.writes
    return {
        "counts": counts,
        "writes": [_described(write) for write in writes[:limit]],
        "next": str(writes[limit - 1].id) if len(writes) > limit else None,
    }


async def _retry(request: web.Request, outbox: Outbox) -> object:
    selection = await _chosen(request, outbox, "overtaken")
    if (overtaken := request.query.get("overtaken", "false")) not in ("true", "false"):
        raise _Refused("overtaken must be true or false")
    count, skipped = await outbox.retry(selection, overtaken=overtaken == "true")
    log.info("queued writes are retried on request", extra={"writes": count, "query": request.query_string})
    return {"retried": count, "skipped": skipped}


async def _drop(request: web.Request, outbox: Outbox) -> object:
    count = await outbox.drop(await _chosen(request, outbox))
    log.warning(
        "queued writes were dropped on request", extra={"writes": count, "query": request.query_string}
    )
    return {"dropped": count}


async def _chosen(request: web.Request, outbox: Outbox, *also_known: str) -> Selection:
    """A change must say which writes it means, and does nothing if one that it names is not there."""
    selection = _selection(request, "all", *also_known)
    if request.body_exists:
        raise _Refused("choose the writes in the query, not in a body")
    if (selection.ids is not None) == (request.query.get("all") == "true"):
        raise _Refused("choose the writes with either id=ID or all=true")
    if selection.ids is not None:
        found = {write.id for write in await outbox.listed(selection, 0, len(selection.ids))}
        if missing := [str(each) for each in selection.ids if each not in found]:
            raise _Refused(f"no such write: {', '.join(missing)}; it may have been delivered", 404)
    return selection


def _selection(request: web.Request, *also_known: str) -> Selection:
    query, known = request.query, (*_FILTERS, *also_known)
    for name in query:
        if name not in known:
            raise _Refused(f"unknown parameter {name!r}; use {', '.join(known)}")
        if name != "id" and len(query.getall(name)) > 1:
            raise _Refused(f"{name} is given twice")
    state = query.get("state")
    if state is not None and state not in STATES:
        raise _Refused(f"state must be one of {', '.join(STATES)}")
    ids = tuple(_number(text, "an id") for text in query.getall("id", []))
    return Selection(ids or None, query.get("route"), state)


def _number(text: str, name: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise _Refused(f"{name} must be a whole number")
    return int(text)


def _described(write: Write) -> dict[str, object]:
    return {
        "id": str(write.id),
        "route": write.route,
        "state": write.state,
        "reason": write.reason,
        "attempts": write.attempts,
        "overtaken_by": _OVERTAKERS.get(write.overtaken),
        "accepted": datetime.fromtimestamp(write.accepted, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "method": write.request.method.decode(),
        "target": write.shown_target(),
        "idempotency_key": write.key,
        "headers": write.shown_headers(),
        "size": write.size,
    }
