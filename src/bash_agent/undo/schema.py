"""The format of an undo store. An upgrade is one transaction, so a kill leaves a whole format."""

import itertools
import json
import os
import sqlite3
from typing import Any

from bash_agent.changes.upgrade import upgraded_change
from bash_agent.core import Caveat, Change, Detail, Fact, Impact, Table

FORMAT_VERSION = 5

_VERSION_1 = """
CREATE TABLE listings (folder BLOB PRIMARY KEY, names BLOB, stamps BLOB);
CREATE TABLE files (path BLOB PRIMARY KEY, version TEXT, digest TEXT, unsettled INTEGER) WITHOUT ROWID;
CREATE INDEX files_by_digest ON files (digest);
CREATE INDEX unsettled_files ON files (unsettled) WHERE unsettled = 1;
CREATE TABLE steps (
    id INTEGER PRIMARY KEY AUTOINCREMENT, position INTEGER, state TEXT, time REAL, cmd TEXT, watch TEXT,
    changes TEXT
);
CREATE TABLE entries (
    step INTEGER, path BLOB, old TEXT, new TEXT, old_digest TEXT, new_digest TEXT, doubt TEXT,
    PRIMARY KEY (step, path)
) WITHOUT ROWID;
CREATE INDEX entries_by_old ON entries (old_digest);
CREATE INDEX entries_by_new ON entries (new_digest);
CREATE TABLE contents (digest TEXT PRIMARY KEY, size INTEGER, data BLOB);
CREATE INDEX content_files ON contents (digest, size, data) WHERE data IS NULL;
CREATE TABLE released (digest TEXT);
CREATE TRIGGER file_changed AFTER UPDATE ON files BEGIN INSERT INTO released VALUES (OLD.digest); END;
CREATE TRIGGER file_dropped AFTER DELETE ON files BEGIN INSERT INTO released VALUES (OLD.digest); END;
CREATE TRIGGER entry_changed AFTER UPDATE ON entries
    BEGIN INSERT INTO released VALUES (OLD.old_digest), (OLD.new_digest); END;
CREATE TRIGGER entry_dropped AFTER DELETE ON entries
    BEGIN INSERT INTO released VALUES (OLD.old_digest), (OLD.new_digest); END;
"""

# Version 1 was a stack, on which later steps were undone first. `undone` keeps that order for redo.
_VERSION_2 = """
CREATE TABLE bundles (folder BLOB, first BLOB, last BLOB, names BLOB, stamps BLOB, data BLOB);
CREATE UNIQUE INDEX bundles_by_name ON bundles (folder, first, last);
CREATE TABLE facts (clock INTEGER, last_number INTEGER, workspace BLOB);
ALTER TABLE steps ADD number INTEGER;
ALTER TABLE steps ADD conversation TEXT DEFAULT '';
ALTER TABLE steps ADD turn TEXT DEFAULT '';
ALTER TABLE steps ADD attempt INTEGER DEFAULT 0;
ALTER TABLE steps ADD git_objects TEXT DEFAULT '{}';
ALTER TABLE entries ADD maker TEXT DEFAULT 'unknown';
ALTER TABLE entries ADD undone INTEGER DEFAULT 0;
DROP TRIGGER entry_changed;
CREATE TRIGGER entry_changed AFTER UPDATE OF old_digest, new_digest ON entries
    BEGIN INSERT INTO released VALUES (OLD.old_digest), (OLD.new_digest); END;

INSERT INTO facts SELECT 2 * coalesce(max(position), 0) + 1, count(*), NULL FROM steps WHERE position > 0;
UPDATE steps SET number = (SELECT count(*) FROM steps AS s WHERE s.position BETWEEN 1 AND steps.position)
    WHERE position > 0;
UPDATE steps SET attempt = CASE
    WHEN EXISTS (SELECT 1 FROM steps AS s WHERE s.state = 'done' AND s.position > steps.position)
    THEN position ELSE (SELECT clock FROM facts) - position END
    WHERE state IN ('partial', 'undone');
UPDATE entries SET undone = (SELECT attempt FROM steps WHERE id = step)
    WHERE step IN (SELECT id FROM steps WHERE state = 'undone');
UPDATE steps SET attempt = 0 WHERE state = 'undone';
UPDATE steps SET state = 'done' WHERE state = 'partial';
"""

_VERSION_3 = """
CREATE TABLE held (
    name TEXT PRIMARY KEY, step INTEGER, size INTEGER, mtime INTEGER, is_copy INTEGER, is_spare INTEGER
) WITHOUT ROWID;
CREATE INDEX held_by_step ON held (step, is_spare, is_copy, size);
ALTER TABLE steps ADD journal TEXT DEFAULT '';
ALTER TABLE steps ADD missed TEXT DEFAULT '""';
ALTER TABLE steps ADD by_user INTEGER DEFAULT 0;
ALTER TABLE steps ADD is_unasked INTEGER DEFAULT 0;
ALTER TABLE facts ADD rewriting TEXT DEFAULT '[]';
UPDATE steps SET watch = '{"had_heartbeat": true, ' || substr(
    replace(replace(watch, ', "confined": true}', '}'), ', "confined": false}', '}'), 2
) WHERE state = 'running';
"""

# Changes were rows of positional fields, and details and reasons were sentences.
_VERSION_4 = """
ALTER TABLE steps RENAME watch TO scan;
ALTER TABLE steps ADD is_open_ended INTEGER DEFAULT 0;
UPDATE steps SET is_open_ended = 1, scan = NULL WHERE state != 'running' AND scan IS NOT NULL;
UPDATE steps SET changes = named_changes(changes), missed = missed_caveats(missed);
UPDATE entries SET doubt = doubt_caveat(doubt) WHERE doubt != '';
"""

_VERSION_5 = """
CREATE TABLE remotes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, step INTEGER, impact TEXT, address TEXT, old TEXT, new TEXT,
    copy TEXT, cwd TEXT, undone INTEGER DEFAULT 0
);
CREATE INDEX remotes_by_step ON remotes (step);
"""
_CHANGE_FIELDS = (
    "kind",
    "path",
    "source",
    "overwrites",
    "size",
    "is_folder",
    "detail",
    "replaced",
    "role",
    "root",
    "facts",
)


def dump(value: object) -> str:
    """Dataclasses as objects, without the fields that are empty."""
    return json.dumps(
        value, default=lambda each: {name: field for name, field in vars(each).items() if field}
    )


def load_changes(text: str) -> list[Change]:
    return [*map(_change, json.loads(text))]


def load_impact(text: str) -> Impact:
    return _impact(json.loads(text))


def load_caveats(text: str) -> tuple[Caveat, ...]:
    return tuple(map(_caveat, json.loads(text)))


def load_doubt(text: str) -> Caveat | None:
    return _caveat(json.loads(text)) if text else None


def _change(fields: dict[str, Any]) -> Change:
    details = tuple(Detail(**each) for each in fields.pop("details", ()))
    facts, impact = tuple(map(_fact, fields.pop("facts", ()))), fields.pop("impact", None)
    return Change(**{"size": 0, **fields}, details=details, facts=facts, impact=impact and _impact(impact))


def _fact(fields: dict[str, Any]) -> Fact:
    return Fact(
        fields["kind"], fields.get("name", ""), fields.get("number", 0), tuple(fields.get("items", ()))
    )


def _impact(fields: dict[str, Any]) -> Impact:
    tables = tuple(Table(**{"name": "", **each}) for each in fields.get("tables", ()))
    facts, caveats = map(_fact, fields.get("facts", ())), map(_caveat, fields.get("caveats", ()))
    return Impact(fields["kind"], fields.get("place", ""), tables, tuple(facts), tuple(caveats))


def _caveat(fields: dict[str, Any]) -> Caveat:
    causes = tuple(map(_caveat, fields.get("causes", ())))
    return Caveat(fields["kind"], tuple(fields.get("subjects", ())), fields.get("number", 0), causes)


def _named_changes(text: str) -> str:
    return dump(
        [upgraded_change(dict(zip(_CHANGE_FIELDS, row, strict=False))) for row in json.loads(text or "[]")]
    )


def _missed_caveats(text: str) -> str:
    return dump([Caveat("message", (sentence,))] if (sentence := json.loads(text)) else [])


def upgrade(connection: sqlite3.Connection, found: int) -> None:
    """From format `found`, which is 0 for an empty file."""
    if not found:
        connection.executescript("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")
    connection.create_function("named_changes", 1, _named_changes)
    connection.create_function("missed_caveats", 1, _missed_caveats)
    connection.create_function("doubt_caveat", 1, lambda sentence: dump(Caveat("message", (sentence,))))
    changes = "".join((_VERSION_1, _VERSION_2, _VERSION_3, _VERSION_4, _VERSION_5)[found:])
    connection.executescript(f"BEGIN; {changes} PRAGMA user_version = {FORMAT_VERSION}; COMMIT")


def follow_workspace(connection: sqlite3.Connection, workspace: str) -> None:
    """Rewrite the stored paths if the workspace has been renamed."""
    (old,), new = connection.execute("SELECT workspace FROM facts").fetchone(), os.fsencode(workspace)
    if old == new:
        return
    with connection:
        connection.execute("UPDATE facts SET workspace = ?", (new,))
        if old is None:
            return
        connection.create_function(
            "moved", 1, lambda path: new + path[len(old) :] if (path + b"/").startswith(old + b"/") else path
        )
        for table, column in (
            ("listings", "folder"),
            ("bundles", "folder"),
            ("files", "path"),
            ("entries", "path"),
        ):
            connection.execute(f"UPDATE OR REPLACE {table} SET {column} = moved({column})")
        old_text, new_text = (json.dumps(os.fsdecode(path)).removesuffix('"') for path in (old, new))
        for table, columns in (
            ("steps", ("scan", "changes", "git_objects", "missed")),
            ("remotes", ("address", "cwd")),
        ):
            for column, end in itertools.product(columns, '/"'):
                query = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                connection.execute(query, (old_text + end, new_text + end))
