"""The queue's SQLite file: its format, its lock and its permissions."""

import contextlib
import sqlite3
from pathlib import Path
from typing import Final

from proxy.messages import Headers
from proxy.queue.resources import caller_of
from proxy.store_errors import StoreError

# Raise this with any change to the schema or its meaning, and convert each older format in `_adopt`.
FORMAT: Final = 2
_APPLICATION_ID: Final = int.from_bytes(b"sfuq")

# `place` is explained in the ledger.
_ORDER: Final = f"""
CREATE INDEX writes_by_due ON writes (route, due) WHERE due IS NOT NULL AND place <= 1;
CREATE INDEX writes_by_line ON writes (resource, caller, state) WHERE resource IS NOT NULL;
CREATE INDEX writes_by_place ON writes (resource, overtaken, place) WHERE resource IS NOT NULL;
CREATE TABLE rules (route TEXT PRIMARY KEY, rule INTEGER NOT NULL) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
"""

_SCHEMA: Final = f"""
BEGIN;
CREATE TABLE writes (
    id INTEGER PRIMARY KEY,
    route TEXT NOT NULL,
    resource INTEGER,
    caller INTEGER NOT NULL,
    place INTEGER NOT NULL,
    overtaken INTEGER NOT NULL,
    state TEXT NOT NULL,
    accepted REAL NOT NULL,
    since REAL NOT NULL,
    due REAL, -- Set only on a waiting write, and on one of format 1 only once it is first on its path.
    attempts INTEGER NOT NULL,
    failed_at REAL,
    faults INTEGER NOT NULL,
    reason TEXT NOT NULL,
    size INTEGER NOT NULL,
    method BLOB NOT NULL,
    target BLOB NOT NULL,
    host BLOB NOT NULL,
    headers BLOB NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX writes_by_age ON writes (route, state, since);
{_ORDER}
CREATE TABLE tallies (
    route TEXT, state TEXT, writes INTEGER, ordered INTEGER, size INTEGER, PRIMARY KEY (route, state)
) WITHOUT ROWID;
CREATE TRIGGER tally_insert AFTER INSERT ON writes BEGIN
    INSERT INTO tallies VALUES (new.route, new.state, 1, new.resource IS NOT NULL, new.size)
    ON CONFLICT (route, state) DO UPDATE
    SET writes = writes + 1, ordered = ordered + excluded.ordered, size = size + excluded.size;
END;
CREATE TRIGGER tally_delete AFTER DELETE ON writes BEGIN
    UPDATE tallies
    SET writes = writes - 1, ordered = ordered - (old.resource IS NOT NULL), size = size - old.size
    WHERE route = old.route AND state = old.state;
END;
CREATE TRIGGER tally_update AFTER UPDATE OF state ON writes BEGIN
    UPDATE tallies
    SET writes = writes - 1, ordered = ordered - (old.resource IS NOT NULL), size = size - old.size
    WHERE route = old.route AND state = old.state;
    INSERT INTO tallies VALUES (new.route, new.state, 1, new.resource IS NOT NULL, new.size)
    ON CONFLICT (route, state) DO UPDATE
    SET writes = writes + 1, ordered = ordered + excluded.ordered, size = size + excluded.size;
END;
PRAGMA application_id = {_APPLICATION_ID};
COMMIT;
"""

_NEXT_ON_PATH: Final = """
    UPDATE writes SET due = since WHERE due IS NULL
    AND id = (SELECT min(id) FROM writes WHERE path = old.path AND state = 'waiting');
"""

# Format 1 kept order by path, whatever the query, host or caller, and only the first on a path had a `due`.
# Its writes keep that order too, through the triggers. As no rule is recorded, each route is then regrouped.
_FROM_FORMAT_1: Final = f"""
BEGIN;
DROP INDEX writes_by_due;
DROP INDEX writes_by_resource;
ALTER TABLE writes ADD caller INTEGER NOT NULL DEFAULT 0;
ALTER TABLE writes ADD place INTEGER NOT NULL DEFAULT 0;
ALTER TABLE writes ADD overtaken INTEGER NOT NULL DEFAULT 0;
ALTER TABLE writes ADD failed_at REAL;
ALTER TABLE writes ADD faults INTEGER NOT NULL DEFAULT 0;
ALTER TABLE writes ADD path INTEGER;
UPDATE writes SET path = resource, caller = caller_of(headers), overtaken = (state = 'superseded'),
    place = CASE WHEN state != 'waiting' THEN 4 WHEN due IS NULL THEN 3 ELSE 0 END
WHERE resource IS NOT NULL;
CREATE INDEX writes_by_path ON writes (path, state) WHERE path IS NOT NULL;
CREATE TRIGGER path_delete AFTER DELETE ON writes WHEN old.path IS NOT NULL BEGIN {_NEXT_ON_PATH} END;
CREATE TRIGGER path_update AFTER UPDATE OF state ON writes WHEN old.path IS NOT NULL
BEGIN {_NEXT_ON_PATH} END;
{_ORDER}
COMMIT;
"""


def open_file(path: Path | None) -> sqlite3.Connection:
    """Locks the file until the connection is closed or the process dies. No path: a queue in memory."""
    try:
        with contextlib.ExitStack() as on_failure:
            if path is not None and not path.exists():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.touch(mode=0o600)
            db = sqlite3.connect(path or ":memory:", timeout=0, isolation_level=None)
            on_failure.callback(db.close)
            _adopt(db, path)
            on_failure.pop_all()
            return db
    except OSError as error:
        raise StoreError(f"cannot open the queue file {path}: {error.strerror}") from None
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise StoreError(
                f"the queue file {path} is locked by another process: give each sidecar a file of its own"
            ) from None
        raise StoreError(f"cannot open the queue file {path}: {error}") from None


def _adopt(db: sqlite3.Connection, path: Path | None) -> None:
    db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
    (application,) = db.execute("PRAGMA application_id").fetchone()
    (version,) = db.execute("PRAGMA user_version").fetchone()
    is_new = db.execute("SELECT 1 FROM sqlite_master").fetchone() is None
    if not is_new and application != _APPLICATION_ID:
        raise StoreError(f"{path} is another program's database, not a queue file: choose another path")
    if version > FORMAT:
        raise StoreError(
            f"the queue file {path} has format {version}, and this release reads up to {FORMAT}: "
            "run the newer sidefuse that wrote it"
        )
    if path is not None:
        # Kubernetes gives a volume's files to the pod's group at each mount.
        for file in (path, path.with_name(path.name + "-wal")):
            if file.exists() and file.stat().st_mode & 0o077:
                file.chmod(0o600)
    db.executescript("""
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = FULL;
        PRAGMA fullfsync = ON;
        PRAGMA secure_delete = ON;
        PRAGMA temp_store = MEMORY;
        PRAGMA journal_size_limit = 8388608;
    """)
    if is_new:
        db.executescript(_SCHEMA)
    elif version == 1:
        db.create_function("caller_of", 1, lambda headers: caller_of(Headers(headers)))
        db.executescript(_FROM_FORMAT_1)
