"""The tables of an undo store. SQLite's transactions are what make a kill or a full disk harmless."""

import dataclasses
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from bash_agent.effects.changes import Change
from bash_agent.effects.undo.contents import Contents
from bash_agent.effects.undo.survey import FolderStamps, ScanArea
from bash_agent.effects.versions import Version
from bash_agent.errors import AgentError

FORMAT_VERSION = 1
_SCHEMA = f"""
BEGIN;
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
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

StepState = Literal["running", "done", "partial", "undone"]


class UndoError(AgentError):
    """The store cannot be read or written."""


class Entry(NamedTuple):
    """One path of a step. None where nothing was there."""

    old: Version | None
    new: Version | None
    doubt: str = ""
    """Why the new version must not be removed unasked."""


@dataclass(frozen=True)
class Watch:
    """Where the changes of a running command are looked for."""

    scope: ScanArea | None
    mounts: list[str]
    """Those in the scope when the command began."""
    paths: list[str]
    """Single paths outside the scope."""
    expected: list[str] | None
    """What a complete preview named."""


class StepRow(NamedTuple):
    id: int
    state: StepState
    time: float
    cmd: str


def _dump(version: Version | None) -> str:
    return json.dumps(version)


def _load(text: str) -> Version | None:
    return Version(*fields) if (fields := json.loads(text)) else None


def _digest(version: Version | None) -> str | None:
    return version.content if version and version.is_file else None


class Database:
    def __init__(self, folder: Path) -> None:
        path = folder / "store.db"
        if not path.exists():
            path.touch(mode=0o600)
        (folder / "contents").mkdir(mode=0o700, exist_ok=True)
        # Callers hold the store's lock, so threads take turns.
        self.connection = sqlite3.connect(path, check_same_thread=False)
        self._run = self.connection.execute
        try:
            found = self._run("PRAGMA user_version").fetchone()[0]
            if found not in (0, FORMAT_VERSION):
                raise UndoError(
                    f"The undo data in {folder} has format {found}, not {FORMAT_VERSION}.  "
                    "Upgrade bash-agent, or delete that folder."
                )
            self._run("PRAGMA synchronous = NORMAL")
            if not found:
                self.connection.executescript(
                    f"PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; {_SCHEMA}"
                )
            self._run("PRAGMA journal_size_limit = 0")
            self._run("PRAGMA cache_size = -65536")
            self._run("PRAGMA temp_store = MEMORY")
        except BaseException:
            self.connection.close()
            raise
        self.contents = Contents(self.connection, folder / "contents")

    def size(self) -> int:
        pages, page_size = (self._run(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "page_size"))
        return int(pages * page_size) + self.contents.file_bytes()

    # The snapshot: the tree as it was last seen.

    def listings(self) -> dict[str, FolderStamps]:
        rows = self._run("SELECT folder, names, stamps FROM listings")
        return {os.fsdecode(folder): FolderStamps(names, stamps) for folder, names, stamps in rows}

    def put_listing(self, folder: str, listing: FolderStamps) -> None:
        self._run("REPLACE INTO listings VALUES (?, ?, ?)", (os.fsencode(folder), *listing))

    def drop_listing(self, folder: str, listing: FolderStamps) -> None:
        paths = [(os.fsencode(os.path.join(folder, name)),) for name in listing.name_list()]
        self.connection.executemany("DELETE FROM files WHERE path = ?", paths)
        self._run("DELETE FROM listings WHERE folder = ?", (os.fsencode(folder),))

    def file(self, path: str) -> Version | None:
        row = self._run("SELECT version FROM files WHERE path = ?", (os.fsencode(path),)).fetchone()
        return _load(row[0]) if row else None

    def put_file(self, path: str, version: Version | None, *, unsettled: bool = False) -> None:
        """An unsettled file is read again next time, even if its metadata is the same."""
        if version is None:
            self._run("DELETE FROM files WHERE path = ?", (os.fsencode(path),))
            return
        self._run(
            "INSERT INTO files VALUES (?, ?, ?, ?) ON CONFLICT (path) DO UPDATE "
            "SET version = excluded.version, digest = excluded.digest, unsettled = excluded.unsettled",
            (os.fsencode(path), _dump(version), _digest(version), unsettled),
        )

    def unsettled(self) -> list[str]:
        return [os.fsdecode(path) for (path,) in self._run("SELECT path FROM files WHERE unsettled = 1")]

    def take_below(self, folder: str) -> list[tuple[str, Version | None]]:
        """Forget all that was inside `folder`, and return it."""
        top = os.fsencode(folder)
        span = top + b"/", top + b"0"  # "0" follows "/"
        rows = self._run("SELECT path, version FROM files WHERE path > ? AND path < ?", span).fetchall()
        self._run("DELETE FROM files WHERE path > ? AND path < ?", span)
        self._run("DELETE FROM listings WHERE folder > ? AND folder < ? OR folder = ?", (*span, top))
        return [(os.fsdecode(path), _load(version)) for path, version in rows]

    # The steps.

    def steps(self, *states: StepState) -> list[StepRow]:
        """Oldest first."""
        marks = ", ".join("?" * len(states))
        query = f"SELECT id, state, time, cmd FROM steps WHERE state IN ({marks}) ORDER BY position, id"
        return [
            StepRow(step, state, time, json.loads(cmd)) for step, state, time, cmd in self._run(query, states)
        ]

    def begin_step(self, cmd: str, time: float, watch: Watch) -> int:
        query = "INSERT INTO steps VALUES (NULL, 0, 'running', ?, ?, ?, '[]')"
        step = self._run(query, (time, json.dumps(cmd), json.dumps(vars(watch)))).lastrowid
        assert step is not None
        return step

    def watch(self, step: int) -> Watch:
        fields = json.loads(self._run("SELECT watch FROM steps WHERE id = ?", (step,)).fetchone()[0])
        return Watch(**fields | {"scope": fields["scope"] and ScanArea(*fields["scope"])})

    def finish_step(self, step: int, changes: list[Change]) -> None:
        names = [field.name for field in dataclasses.fields(Change)]
        self._run(
            "UPDATE steps SET state = 'done', watch = NULL, changes = ?, "
            "position = (SELECT max(position) + 1 FROM steps) WHERE id = ?",
            (json.dumps([[getattr(change, name) for name in names] for change in changes]), step),
        )

    def changes(self, step: int) -> list[Change]:
        (text,) = self._run("SELECT changes FROM steps WHERE id = ?", (step,)).fetchone()
        return [Change(*fields) for fields in json.loads(text)]

    def set_state(self, step: int, state: StepState) -> None:
        self._run("UPDATE steps SET state = ? WHERE id = ?", (state, step))
        self.connection.commit()

    def drop_step(self, step: int) -> None:
        self._run("DELETE FROM entries WHERE step = ?", (step,))
        self._run("DELETE FROM steps WHERE id = ?", (step,))

    def entries(self, step: int) -> dict[str, Entry]:
        rows = self._run("SELECT path, old, new, doubt FROM entries WHERE step = ?", (step,))
        return {os.fsdecode(path): Entry(_load(old), _load(new), doubt) for path, old, new, doubt in rows}

    def put_entries(self, step: int, entries: Iterable[tuple[str, Entry]], *, keep_old: bool) -> None:
        """With `keep_old`, a path that the step already has keeps its old version."""

        def rows() -> Iterator[tuple[object, ...]]:
            for path, (old, new, doubt) in entries:
                yield step, os.fsencode(path), _dump(old), _dump(new), _digest(old), _digest(new), doubt

        columns = ["new", "new_digest", "doubt", *(() if keep_old else ("old", "old_digest"))]
        updates = ", ".join(f"{column} = excluded.{column}" for column in columns)
        insert = "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)"
        self.connection.executemany(f"{insert} ON CONFLICT (step, path) DO UPDATE SET {updates}", rows())

    def drop_entries(self, step: int, paths: Iterable[str]) -> None:
        rows = ((step, os.fsencode(path)) for path in paths)
        self.connection.executemany("DELETE FROM entries WHERE step = ? AND path = ?", rows)
