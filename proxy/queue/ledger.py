"""Every question to the queue file and every change to it. Each runs inside the caller's transaction.

Of the waiting writes to one resource only the first has a `due` time, so the others cost a relay nothing.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Final
lazy import sqlite3

from proxy.messages import Headers, Request
from proxy.queue.writes import DEAD, SUPERSEDED, WAITING, Write

# The most rows that one call changes, so that new writes never wait long behind it.
CHUNK: Final = 500

_CLAIMED_BYTES: Final = 2 * 1024 * 1024
_COLUMNS: Final = (
    "id, route, resource, size, accepted, since, state, attempts, reason, method, target, host, headers"
)


@dataclass(frozen=True, slots=True)
class Tally:
    writes: int
    ordered: int
    size: int
    oldest: float


@dataclass(frozen=True, slots=True)
class Selection:
    """The writes that meet all the conditions given."""

    ids: tuple[int, ...] | None = None
    route: str | None = None
    state: str | None = None


class Ledger:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def last_id(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(id), 0) FROM writes").fetchone()[0])

    def tallies(self) -> dict[tuple[str, str], Tally]:
        """By route and state."""
        rows = self._db.execute(
            "SELECT route, state, writes, ordered, size,"
            " (SELECT min(since) FROM writes w WHERE w.route = t.route AND w.state = t.state)"
            " FROM tallies t WHERE writes > 0"
        )
        return {(route, state): Tally(*figures) for route, state, *figures in rows}

    def add(self, write: Write, due: float) -> None:
        request = write.request
        self._db.execute(
            f"INSERT INTO writes ({_COLUMNS}, body, due) VALUES (?{', ?' * 14})",
            (
                *(write.id, write.route, write.resource, write.size, write.accepted, write.since),
                *(write.state, write.attempts, write.reason),
                *(request.method, request.target, request.host, request.headers.raw, request.body),
                due if write.state == WAITING else None,
            ),
        )
        self._line_up(write.resource, due, write.id)

    def has_waiting(self, resource: int) -> bool:
        query = "SELECT 1 FROM writes WHERE resource = ? AND state = ? LIMIT 1"
        return bool(self._db.execute(query, (resource, WAITING)).fetchall())

    def due(
        self, route: str, now: float, limit: int, skipped_ids: list[int], skipped_resources: list[int]
    ) -> list[Write]:
        rows = self._db.execute(
            f"SELECT {_COLUMNS}, body FROM writes WHERE route = ? AND due <= ?"
            " AND id NOT IN (SELECT value FROM json_each(?))"
            " AND (resource IS NULL OR resource NOT IN (SELECT value FROM json_each(?)))"
            " ORDER BY due LIMIT ?",
            (route, now, json.dumps(skipped_ids), json.dumps(skipped_resources), limit),
        )
        writes, room = [], _CLAIMED_BYTES
        for row in rows:
            writes.append(_write(row))
            room -= writes[-1].size
            if room <= 0:
                break
        rows.close()
        return writes

    def next_due(self, route: str, now: float) -> float | None:
        query = "SELECT min(due) FROM writes WHERE route = ? AND due > ?"
        due: float | None = self._db.execute(query, (route, now)).fetchone()[0]
        return due

    def delivered(self, write: Write, now: float) -> None:
        resource = self._resource_now(write)
        self._db.execute("DELETE FROM writes WHERE id = ?", (write.id,))
        if resource is not None:
            self.overtake(resource, write.id, now)

    def failed(self, write: Write, reason: str, now: float, due: float | None) -> None:
        """With no time for another attempt, the write becomes a dead letter."""
        self._db.execute(
            "UPDATE writes SET attempts = attempts + 1, reason = ?, state = ?, due = ?"
            " WHERE id = ? AND state = ?",
            (reason, DEAD if due is None else WAITING, due, write.id, WAITING),
        )
        self._line_up(self._resource_now(write), now, write.id)

    def overtake(self, resource: int, by_id: int, now: float) -> int:
        """Dead letters are overtaken too, or retrying them would undo the later write."""
        overtaken = self._db.execute(
            "UPDATE writes SET state = ?, due = NULL WHERE resource = ? AND state IN (?, ?) AND id < ?",
            (SUPERSEDED, resource, WAITING, DEAD, by_id),
        ).rowcount
        self._line_up(resource, now)
        return overtaken

    def regroup(self, route: str, resource_at: Callable[[bytes], int], now: float) -> None:
        """Gives a route's writes the resources that their targets stand for under a new policy."""
        self._db.create_function("resource_at", 1, resource_at)
        moved = self._db.execute(
            "UPDATE writes SET resource = resource_at(target)"
            " WHERE route = ? AND resource IS NOT NULL AND resource != resource_at(target)",
            (route,),
        ).rowcount
        if moved:  # Lines may have joined or parted.
            self._db.execute(
                "UPDATE writes AS w SET due = CASE WHEN due IS NULL THEN :now END"
                " WHERE resource IS NOT NULL AND state = :waiting AND (due IS NULL) ="
                " (id = (SELECT min(id) FROM writes WHERE resource = w.resource AND state = :waiting))",
                {"waiting": WAITING, "now": now},
            )

    def bury(self, route: str, older_than: float, reason: str, now: float) -> int:
        rows = self._db.execute(
            "UPDATE writes SET state = ?, reason = ?, due = NULL WHERE id IN"
            " (SELECT id FROM writes WHERE route = ? AND state = ? AND since < ? LIMIT ?) RETURNING resource",
            (DEAD, reason, route, WAITING, older_than, CHUNK),
        ).fetchall()
        for resource in {resource for (resource,) in rows}:
            self._line_up(resource, now)
        return len(rows)

    def listed(self, selection: Selection, after: int, limit: int) -> list[Write]:
        """In order of arrival, and without their bodies."""
        conditions, values = ["id > ?"], list[object]([after])
        if selection.ids is not None:
            conditions.append("id IN (SELECT value FROM json_each(?))")
            values.append(json.dumps(selection.ids))
        for column, value in (("route", selection.route), ("state", selection.state)):
            if value is not None:
                # The plus keeps SQLite on the order of ids; by an index it would sort anew for each page.
                conditions.append(f"+{column} = ?")
                values.append(value)
        query = f"SELECT {_COLUMNS}, x'' FROM writes WHERE {' AND '.join(conditions)} ORDER BY id LIMIT ?"
        return [_write(row) for row in self._db.execute(query, (*values, limit))]

    def retry(self, writes: Iterable[Write], now: float) -> None:
        for write in writes:
            self._db.execute(
                "UPDATE writes SET state = :waiting, since = :now, due = :now WHERE id = :id",
                {"waiting": WAITING, "now": now, "id": write.id},
            )
            self._line_up(write.resource, now, write.id)

    def drop(self, writes: Iterable[Write], now: float) -> None:
        for write in writes:
            self._db.execute("DELETE FROM writes WHERE id = ?", (write.id,))
            self._line_up(write.resource, now)

    def _resource_now(self, write: Write) -> int | None:
        """A write may have been regrouped while it was being delivered."""
        if write.resource is None:
            return None
        rows = self._db.execute("SELECT resource FROM writes WHERE id = ?", (write.id,)).fetchall()
        return int(rows[0][0]) if rows else write.resource

    def _line_up(self, resource: int | None, now: float, changed: int = 0) -> None:
        """Restores the rule above. One change can have upset only that write and the first two."""
        if resource is None:
            return
        line = "SELECT id FROM writes WHERE resource = :resource AND state = :waiting ORDER BY id"
        self._db.execute(
            f"UPDATE writes SET due = CASE WHEN due IS NULL THEN :now END"
            f" WHERE id IN (SELECT id FROM ({line} LIMIT 2) UNION SELECT :changed)"
            f" AND state = :waiting AND (due IS NULL) = (id = ({line} LIMIT 1))",
            {"resource": resource, "waiting": WAITING, "now": now, "changed": changed},
        )


def _write(row: tuple[Any, ...]) -> Write:
    write_id, route, resource, *figures, method, target, host, headers, body = row
    request = Request(method, target, host, Headers(headers), body)
    request.declares_body = method != b"DELETE" or bool(body)
    return Write(write_id, route, resource, request, *figures)
