"""Every question to the queue file and every change to it. Each runs inside the caller's transaction.

One caller's waiting writes to one resource are a line, of which only the first may go. Of those firsts the
oldest goes, and the others are held. Each row records its place, so that the rest cost a relay nothing.
"""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import batched
from typing import Any, Final
lazy import sqlite3

from proxy.messages import Headers, Request
from proxy.queue.writes import (
    BY_ANOTHER_CALLER,
    BY_ITS_CALLER,
    BY_NOBODY,
    DEAD,
    OVERTAKEN,
    SUPERSEDED,
    WAITING,
    Landing,
    Write,
)

# The most rows that one call changes, so that new writes never wait long behind it.
CHUNK: Final = 500

# A row's place. The file's indexes know these numbers.
_FREE: Final = 0
_ASIDE: Final = 1  # Free, but at fault, so it holds no other caller.
_HELD: Final = 2  # Behind another caller.
_BEHIND: Final = 3  # Behind its own caller.
_OUT: Final = 4  # Not waiting.

_CLAIMED_BYTES: Final = 2 * 1024 * 1024
_COLUMNS: Final = (
    "id, route, resource, caller, size, accepted, since, state, attempts, reason, failed_at, faults,"
    " overtaken, method, target, host, headers"
)
_INSERT: Final = f"INSERT INTO writes ({_COLUMNS}, body, due, place) VALUES "
_ROW: Final = f"(?{', ?' * 19})"
_ROWS_PER_INSERT: Final = 32
# Naming every value of `overtaken` lets one index serve both for it and for places.
_AT_RESOURCE: Final = (
    f"resource = :resource AND overtaken IN ({BY_NOBODY}, {BY_ANOTHER_CALLER}, {BY_ITS_CALLER})"
)
_FIRSTS: Final = f"{_AT_RESOURCE} AND place IN ({_FREE}, {_HELD})"
_LINE: Final = f"resource = :resource AND caller = :caller AND state = '{WAITING}'"
_LEAVE: Final = f"due = NULL, place = {_OUT}"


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

    def add(self, *writes: Write) -> None:
        """Those that are alone at their resource share a statement, since each one waits for the GIL."""
        for some in batched(writes, _ROWS_PER_INSERT, strict=False):
            resources = [write.resource for write in some if write.resource is not None]
            shared = self._held_of(resources) | {each for each in resources if resources.count(each) > 1}
            self._insert([write for write in some if write.resource not in shared], _FREE)
            for write in some:
                if write.resource is not None and write.resource in shared:
                    has_company = write.state == WAITING and self._holds(write.resource)
                    self._insert([write], _HELD if has_company else _FREE)
                    if has_company:
                        self._line_up(write.resource, write.caller, write.id)

    def ahead(
        self, resource: int, caller: int, write_id: int, of_others: bool
    ) -> tuple[int, str, bool] | None:
        """The next to go of the writes that a new one must follow: id, route, and whether it is untried."""
        if not self._holds(resource):
            return None
        others = f"UNION ALL SELECT min(id) FROM writes WHERE {_FIRSTS}" if of_others else ""
        rows = self._db.execute(
            "SELECT id, route, failed_at IS NULL AND due IS NOT NULL FROM writes"
            f" WHERE id IN (SELECT min(id) FROM writes WHERE {_LINE} {others}) AND id < :id ORDER BY id",
            {"resource": resource, "caller": caller, "id": write_id},
        ).fetchall()
        return (rows[0][0], rows[0][1], bool(rows[0][2])) if rows else None

    def first_of_line(self, write_id: int) -> Write | None:
        query = f"SELECT {_COLUMNS}, body FROM writes WHERE id = ? AND place <= {_HELD} AND due IS NOT NULL"
        rows = self._db.execute(query, (write_id,)).fetchall()
        return _write(rows[0]) if rows else None

    def held_behind(self, write: Write, now: float) -> Write | None:
        """Another caller's write to the same resource: of the next few, the one that has been tried least."""
        rows = self._db.execute(
            f"SELECT id FROM (SELECT id, attempts FROM writes WHERE {_AT_RESOURCE} AND place = {_HELD}"
            " AND route = :route AND due <= :now LIMIT :most) ORDER BY attempts, id LIMIT 1",
            {"resource": write.resource, "route": write.route, "now": now, "most": CHUNK},
        ).fetchall()
        return self.first_of_line(rows[0][0]) if rows else None

    def due(
        self, route: str, now: float, limit: int, skipped_ids: list[int], skipped_lines: list[tuple[int, int]]
    ) -> list[Write]:
        rows = self._db.execute(
            f"SELECT {_COLUMNS}, body FROM writes WHERE route = ? AND due <= ? AND place <= {_ASIDE}"
            " AND id NOT IN (SELECT value FROM json_each(?))"
            " AND (resource IS NULL OR resource || ' ' || caller NOT IN (SELECT value FROM json_each(?)))"
            " ORDER BY due LIMIT ?",
            (route, now, json.dumps(skipped_ids), json.dumps([f"{a} {b}" for a, b in skipped_lines]), limit),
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
        query = f"SELECT min(due) FROM writes WHERE route = ? AND due > ? AND place <= {_ASIDE}"
        due: float | None = self._db.execute(query, (route, now)).fetchone()[0]
        return due

    def remove(self, write: Write) -> bool:
        """Whether a later write had overtaken it."""
        query = "DELETE FROM writes WHERE id = ? RETURNING resource, caller, overtaken"
        for resource, caller, overtaken in self._db.execute(query, (write.id,)).fetchall():
            self._line_up(resource, caller)
            return bool(overtaken != BY_NOBODY)
        return False

    def failed(self, write: Write, reason: str, faults: int, now: float, due: float | None) -> None:
        """With no time for another attempt, the write becomes a dead letter."""
        rows = self._db.execute(
            "UPDATE writes SET attempts = attempts + 1, reason = :reason, faults = :faults, failed_at = :now,"
            f" state = :state, due = :due, place = CASE WHEN :due IS NULL THEN {_OUT}"
            f" WHEN resource IS NULL THEN {_FREE} ELSE {_BEHIND} END"
            f" WHERE id = :id AND state = '{WAITING}' RETURNING resource, caller",
            {"reason": reason, "faults": faults, "now": now, "due": due, "id": write.id}
            | {"state": DEAD if due is None else WAITING},
        ).fetchall()
        for resource, caller in rows:
            self._line_up(resource, caller, write.id)

    def overtake(self, landing: Landing) -> Counter[tuple[str, str]]:
        """Settles the earlier writes to a resource. Counts those that stop waiting, by route and new state.

        Dead letters are overtaken too, since to retry one would undo the later write.
        """
        settled: Counter[tuple[str, str]] = Counter()
        if not self._holds(landing.resource):
            return settled
        values = {"resource": landing.resource, "caller": landing.caller, "id": landing.id}
        rows = self._db.execute(
            "SELECT id, route, method, state, reason, overtaken FROM writes INDEXED BY writes_by_line"
            " WHERE resource = :resource AND caller = :caller AND id < :id"
            f" AND state IN ('{WAITING}', '{DEAD}')",
            values,
        ).fetchall()
        for write_id, route, method, state, reason, overtaken in rows:
            new_state = SUPERSEDED if landing.replaces(route, method) else DEAD
            if (new_state, BY_ITS_CALLER) == (state, overtaken):
                continue
            if state == WAITING:
                reason = OVERTAKEN if new_state == DEAD else reason
                settled[route, new_state] += 1
            self._db.execute(
                f"UPDATE writes SET state = ?, reason = ?, overtaken = ?, {_LEAVE} WHERE id = ?",
                (new_state, reason, BY_ITS_CALLER, write_id),
            )
        self._db.execute(
            f"UPDATE writes SET overtaken = {BY_ANOTHER_CALLER} WHERE resource = :resource AND id < :id"
            f" AND overtaken = {BY_NOBODY} AND place IN ({_FREE}, {_ASIDE}, {_HELD}, {_BEHIND}, {_OUT})",
            values,
        )
        if rows and landing.caller is not None:
            self._line_up(landing.resource, landing.caller)
        return settled

    def has_backlog(self, resource: int) -> bool:
        query = f"SELECT 1 FROM writes WHERE {_FIRSTS} LIMIT 1"
        return bool(self._db.execute(query, {"resource": resource}).fetchall())

    def release(self, resource: int, count: int) -> None:
        """Lets some held writes go beside those of other callers. One that then fails is held again."""
        self._db.execute(
            f"UPDATE writes SET place = {_FREE} WHERE id IN"
            f" (SELECT id FROM writes WHERE {_AT_RESOURCE} AND place = {_HELD} ORDER BY id LIMIT :count)",
            {"resource": resource, "count": count},
        )

    def regroup(self, route: str, rule: int, resource_at: Callable[[bytes, bytes], int]) -> None:
        """Gives a route's writes the resources that their targets stand for, if its rule has changed."""
        if self._db.execute("SELECT 1 FROM rules WHERE route = ? AND rule = ?", (route, rule)).fetchall():
            return
        self._db.execute("REPLACE INTO rules VALUES (?, ?)", (route, rule))
        if not self._db.execute("SELECT 1 FROM tallies WHERE route = ? AND ordered", (route,)).fetchall():
            return
        self._db.create_function("resource_at", 2, resource_at)
        self._db.execute(
            "UPDATE writes SET resource = resource_at(host, target) WHERE route = ? AND resource IS NOT NULL",
            (route,),
        )
        # Lines may have joined or parted, so every place is worked out anew.
        line = f"resource = w.resource AND caller = w.caller AND state = '{WAITING}'"
        place = (
            f"CASE WHEN state != '{WAITING}' THEN {_OUT}"
            f" WHEN id > (SELECT min(id) FROM writes WHERE {line}) THEN {_BEHIND}"
            f" WHEN faults THEN {_ASIDE} WHEN place = {_FREE} THEN {_FREE} ELSE {_HELD} END"
        )
        self._db.execute(
            f"UPDATE writes AS w SET place = {place} WHERE resource IS NOT NULL AND place != {place}"
        )
        oldest = f"(SELECT min(id) FROM writes WHERE {_FIRSTS.replace(':resource', 'w.resource')})"
        self._db.execute(
            f"UPDATE writes AS w SET place = {_FREE + _HELD} - place WHERE resource IS NOT NULL"
            f" AND place IN ({_FREE}, {_HELD}) AND (place = {_FREE}) != (id = {oldest})"
        )

    def bury(self, route: str, older_than: float, reason: str) -> int:
        rows = self._db.execute(
            f"UPDATE writes SET state = ?, reason = ?, {_LEAVE} WHERE id IN (SELECT id FROM writes"
            " WHERE route = ? AND state = ? AND since < ? LIMIT ?) RETURNING resource, caller",
            (DEAD, reason, route, WAITING, older_than, CHUNK),
        ).fetchall()
        for resource, caller in set(rows):
            self._line_up(resource, caller)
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

    def retry(self, write: Write, now: float) -> None:
        self._db.execute(
            f"UPDATE writes SET state = '{WAITING}', since = :now, faults = 0, failed_at = NULL,"
            f" place = :place, due = CASE WHEN state != '{WAITING}' OR due IS NOT NULL THEN :now END"
            " WHERE id = :id",
            {"now": now, "place": _FREE if write.resource is None else _BEHIND, "id": write.id},
        )
        self._line_up(write.resource, write.caller, write.id)

    def _insert(self, writes: list[Write], place: int) -> None:
        values: list[object] = []
        for write in writes:
            request = write.request
            values += (write.id, write.route, write.resource, write.caller, write.size, write.accepted)
            values += (write.since, write.state, write.attempts, write.reason, None, 0, write.overtaken)
            values += (request.method, request.target, request.host, request.headers.raw, request.body)
            values += (write.since, place) if write.state == WAITING else (None, _OUT)
        if writes:
            self._db.execute(_INSERT + ", ".join([_ROW] * len(writes)), values)

    def _holds(self, resource: int) -> bool:
        return bool(self._held_of([resource]))

    def _held_of(self, resources: list[int]) -> set[int]:
        if not resources:
            return set()
        query = (
            f"SELECT column1 FROM (VALUES {', '.join(['(?)'] * len(resources))})"
            " WHERE EXISTS (SELECT 1 FROM writes WHERE resource = column1)"
        )
        return {resource for (resource,) in self._db.execute(query, resources)}

    def _line_up(self, resource: int | None, caller: int, changed: int = 0) -> None:
        """Restores the rule above. One change can have upset only that write and its line's first two."""
        if resource is None:
            return
        values = {"resource": resource, "caller": caller, "changed": changed}
        line = f"SELECT id FROM writes WHERE {_LINE} ORDER BY id"
        self._db.execute(
            f"UPDATE writes SET place = CASE WHEN place != {_BEHIND} THEN {_BEHIND}"
            f" WHEN faults THEN {_ASIDE} ELSE {_HELD} END"
            f" WHERE id IN (SELECT id FROM ({line} LIMIT 2) UNION SELECT :changed)"
            f" AND +state = '{WAITING}' AND (place = {_BEHIND}) = (id = ({line} LIMIT 1))",
            values,
        )
        self._db.execute(
            f"UPDATE writes SET place = {_FREE} WHERE place = {_HELD}"
            f" AND id = (SELECT min(id) FROM writes WHERE {_FIRSTS})",
            values,
        )


def _write(row: tuple[Any, ...]) -> Write:
    write_id, route, resource, caller, *figures, method, target, host, headers, body = row
    request = Request(method, target, host, Headers(headers), body)
    request.declares_body = method != b"DELETE" or bool(body)
    return Write(write_id, route, resource, caller, request, *figures)
