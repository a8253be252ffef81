"""The steps of an undo store. SQLite's transactions are what make a kill or a full disk harmless."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from bash_agent.changes.diffs import without_diffs
from bash_agent.changes.versions import Version, dump_version, load_version, saved_digest
from bash_agent.core import Caveat, Change, Impact
from bash_agent.undo import schema
from bash_agent.undo.contents import Contents
from bash_agent.undo.errors import UndoError
from bash_agent.undo.snapshot_table import SnapshotTable
from bash_agent.undo.survey import ScanArea

StepState = Literal["running", "done", "undone", "skipped"]
"""A step is skipped when even `force` could not take all of it back. A plain undo then goes past it."""
Maker = Literal["command", "unknown", "other"]
"""Only steps of store format 2 hold changes that were taken for another program's."""


class Entry(NamedTuple):
    """One path of a step, with None where nothing was there.

    If both versions are equal the command did not change the path, but undo needs to know how it was.
    """

    old: Version | None
    new: Version | None
    doubt: Caveat | None = None
    """Why the new version must not be removed unasked."""
    maker: Maker = "command"
    undone: int = 0
    """The store's clock when the change was taken back. 0 while it is in effect."""

    @property
    def is_change(self) -> bool:
        """A new inode, link count or change time is none, and nor is a folder's date."""
        old, new = self.old, self.new
        if old is None or new is None:
            return old is not new
        return not (
            old.same_content(new) and old.same_rights(new) and (old.is_folder or old.mtime == new.mtime)
        )


@dataclass(frozen=True)
class Scan:
    """Where the changes of a command that is not recorded are looked for, and which are expected."""

    scope: ScanArea | None
    mounts: list[str]
    """Those in the scope when the command began."""
    paths: list[str]
    """Single paths outside the scope."""
    expected: list[str] | None
    """What a complete preview named, with the folders above."""
    named: list[str] = field(default_factory=list)
    """What the preview named, even if it was incomplete."""
    removed_folders: list[str] = field(default_factory=list)
    names_in: dict[str, list[str]] = field(default_factory=dict)
    """The entries of each folder outside the scope in which the preview made something."""
    had_heartbeat: bool = False
    """Its agent, of a release before format 3, kept the date of its `running` file moving."""

    @property
    def is_open_ended(self) -> bool:
        """No preview bounds what the command changes."""
        return self.expected is None


class StepRow(NamedTuple):
    id: int
    number: int | None
    """None for a command that may have changed files, but none that were watched."""
    position: int
    """The store's clock when the command ended."""
    state: StepState
    attempt: int
    """The store's clock when an undo or redo of it began that has not ended. Otherwise 0."""
    time: float
    conversation: str
    turn: str
    has_changes: bool
    is_open_ended: bool
    """The command may have changed files that undo did not watch."""
    by_user: bool
    """It is the user's own, of which nothing is saved."""
    cmd: str
    missed: tuple[Caveat, ...]
    """Why a part of its work is known not to be in the step."""


class Database:
    def __init__(self, folder: Path, workspace: str | None) -> None:
        """Without a `workspace` it is opened only to be read, which needs no lock."""
        path = folder / "store.db"
        if not path.exists():
            path.touch(mode=0o600)
        (folder / "contents").mkdir(mode=0o700, exist_ok=True)
        # Callers hold the store's lock, so threads take turns.
        self.connection = sqlite3.connect(path, check_same_thread=False)
        self._run = self.connection.execute
        try:
            found = self._run("PRAGMA user_version").fetchone()[0]
            if not (0 if workspace else schema.FORMAT_VERSION) <= found <= schema.FORMAT_VERSION:
                raise UndoError(
                    f"The undo data in {folder} has format {found}, not {schema.FORMAT_VERSION}. "
                    "Upgrade bash-agent, or delete that folder."
                )
            self._run("PRAGMA synchronous = NORMAL")
            if found < schema.FORMAT_VERSION:
                schema.upgrade(self.connection, found)
            self._run("PRAGMA journal_size_limit = 0")
            self._run("PRAGMA cache_size = -65536")
            self._run("PRAGMA temp_store = MEMORY")
            if workspace:
                schema.follow_workspace(self.connection, workspace)
        except BaseException:
            self.connection.close()
            raise
        self.contents = Contents(self.connection, folder)
        self.snapshot = SnapshotTable(self.connection, self.contents)

    def size(self) -> int:
        pages, page_size = (self._run(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "page_size"))
        return int(pages * page_size) + self.contents.file_bytes()

    def held_bytes(self, since: float, *, copies: bool) -> int:
        """Of the copies, or else of the links, that later steps hold and that are not spare."""
        query = """
            SELECT total(size) FROM held JOIN steps ON step = id
            WHERE time > ? AND is_copy = ? AND NOT is_spare
        """
        return int(self._run(query, (since, copies)).fetchone()[0])

    def spare_bytes(self) -> dict[int, int]:
        return dict(self._run("SELECT step, sum(size) FROM held WHERE is_spare GROUP BY step"))

    def drop_spare(self, step: int) -> None:
        self._run("UPDATE held SET step = NULL WHERE step = ? AND is_spare", (step,))

    def earlier_in_turn(self, step: int) -> list[int]:
        """Latest first."""
        query = """
            SELECT id FROM steps WHERE number AND turn != '' AND turn = (SELECT turn FROM steps WHERE id = ?)
            ORDER BY position DESC
        """
        return [each for (each,) in self._run(query, (step,))]

    def tick(self, counter: Literal["clock", "last_number"] = "clock") -> int:
        """The clock orders the ends of commands, undos and redos."""
        self._run(f"UPDATE facts SET {counter} = {counter} + 1")
        return int(self._run(f"SELECT {counter} FROM facts").fetchone()[0])

    def steps(self, *, running: bool = False) -> list[StepRow]:
        """Oldest first."""
        rows = self._run(
            "SELECT id, number, position, state, attempt, time, conversation, turn, "
            "changes != '[]' OR id IN (SELECT step FROM remotes), "
            "is_open_ended, by_user, cmd, missed "
            "FROM steps WHERE (state = 'running') = ? ORDER BY position, id",
            (running,),
        )
        return [
            StepRow._make((*row, json.loads(cmd), schema.load_caveats(missed))) for *row, cmd, missed in rows
        ]

    def begin_step(
        self,
        cmd: str,
        scan: Scan | None,
        conversation: str,
        turn: str,
        *,
        since: float = 0,
        by_user: bool = False,
    ) -> int:
        step = self._run(
            "INSERT INTO steps (position, state, changes, time, cmd, scan, conversation, turn, by_user) "
            "VALUES (0, 'running', '[]', ?, ?, ?, ?, ?, ?)",
            (
                since or time.time(),
                json.dumps(cmd),
                json.dumps(scan and vars(scan)),
                conversation,
                turn,
                by_user,
            ),
        ).lastrowid
        assert step is not None
        return step

    def _column(self, step: int, name: str) -> str:
        return str(self._run(f"SELECT {name} FROM steps WHERE id = ?", (step,)).fetchone()[0])

    def scan(self, step: int) -> Scan | None:
        fields = json.loads(self._column(step, "scan"))
        return Scan(**fields | {"scope": fields["scope"] and ScanArea(*fields["scope"])}) if fields else None

    def step_of(self, token: str) -> int | None:
        """The one that was made of a journal, or of a draft."""
        row = self._run("SELECT id FROM steps WHERE journal = ?", (token,)).fetchone()
        return row[0] if row else None

    def finish_step(
        self,
        step: int,
        changes: list[Change],
        git_objects: dict[str, list[str]],
        is_open_ended: bool,
        journal: str = "",
        missed: Sequence[Caveat] = (),
    ) -> int | None:
        """Returns its number, if it has changes."""
        number = self.tick("last_number") if changes or self.impacts(step) else None
        self._run(
            "UPDATE steps SET state = 'done', scan = NULL, is_open_ended = ?, changes = ?, git_objects = ?, "
            "position = ?, number = ?, journal = ?, missed = ? WHERE id = ?",
            (
                is_open_ended,
                schema.dump(without_diffs(changes)),
                json.dumps(git_objects),
                self.tick(),
                number,
                journal,
                schema.dump(missed),
                step,
            ),
        )
        return number

    def mark_unasked(self, step: int) -> None:
        self._run("UPDATE steps SET is_unasked = 1 WHERE id = ?", (step,))

    def last_unasked_change(self, cmd: str) -> int:
        """The number of the last step that is so marked and in effect, other than one of `cmd` itself."""
        query = "SELECT max(number) FROM steps WHERE is_unasked AND state != 'undone' AND cmd != ?"
        return int(self._run(query, (json.dumps(cmd),)).fetchone()[0] or 0)

    def rewriting(self) -> list[int]:
        """The inodes that an undo was changing in place when it last ran."""
        return list(json.loads(self._run("SELECT rewriting FROM facts").fetchone()[0]))

    def set_rewriting(self, inodes: list[int]) -> None:
        self._run("UPDATE facts SET rewriting = ?", (json.dumps(inodes),))
        self.connection.commit()

    def changes(self, step: int) -> list[Change]:
        return schema.load_changes(self._column(step, "changes"))

    def impacts(self, step: int) -> list[Impact]:
        """What it has done beyond files."""
        rows = self._run("SELECT impact FROM remotes WHERE step = ? ORDER BY id", (step,))
        return [schema.load_impact(text) for (text,) in rows]

    def git_objects(self, step: int) -> list[str]:
        """The object files that the repositories which the step changed had when it ended."""
        folders = json.loads(self._column(step, "git_objects"))
        return [f"{folder}/{name}" for folder, names in folders.items() for name in names]

    def set_state(self, step: int, state: StepState, *, attempt: int = 0) -> None:
        self._run("UPDATE steps SET state = ?, attempt = ? WHERE id = ?", (state, attempt, step))

    def drop_step(self, step: int) -> None:
        self.drop_entries(step)
        self._run("UPDATE held SET step = NULL WHERE step = ?", (step,))
        self._run("DELETE FROM remotes WHERE step = ?", (step,))
        self._run("DELETE FROM steps WHERE id = ?", (step,))

    def entries(self, step: int, paths: Iterable[str] | None = None) -> dict[str, Entry]:
        query = "SELECT path, old, new, doubt, maker, undone FROM entries WHERE step = ?"
        rows: Iterable[tuple[bytes, str, str, str, Maker, int]] = (
            self._run(query, (step,))
            if paths is None
            else (
                row for path in paths for row in self._run(f"{query} AND path = ?", (step, os.fsencode(path)))
            )
        )
        return {
            os.fsdecode(path): Entry(
                load_version(old), load_version(new), schema.load_doubt(doubt), maker, undone
            )
            for path, old, new, doubt, maker, undone in rows
        }

    def last_undone(self) -> dict[int, int]:
        """For each step of which something is undone, the clock when that last happened."""
        parts = "SELECT step, undone FROM entries UNION ALL SELECT step, undone FROM remotes"
        return dict(self._run(f"SELECT step, max(undone) FROM ({parts}) WHERE undone GROUP BY step"))

    def set_undone(self, step: int, paths: Iterable[str], clock: int) -> None:
        rows = ((clock, step, os.fsencode(path)) for path in paths)
        self.connection.executemany("UPDATE entries SET undone = ? WHERE step = ? AND path = ?", rows)

    def put_entries(self, step: int, entries: Iterable[tuple[str, Entry]], *, keep_old: bool) -> None:
        """With `keep_old`, a path that the step already has keeps its old version."""

        def rows() -> Iterator[tuple[object, ...]]:
            for path, entry in entries:
                sides = entry.old, entry.new
                yield (
                    step,
                    os.fsencode(path),
                    *map(dump_version, sides),
                    *map(saved_digest, sides),
                    schema.dump(entry.doubt) if entry.doubt else "",
                    entry.maker,
                    entry.undone,
                )

        columns = ["new", "new_digest", "doubt", "maker", *(() if keep_old else ("old", "old_digest"))]
        updates = ", ".join(f"{column} = excluded.{column}" for column in columns)
        insert = "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        self.connection.executemany(f"{insert} ON CONFLICT (step, path) DO UPDATE SET {updates}", rows())

    def drop_entries(self, step: int) -> None:
        self._run("DELETE FROM entries WHERE step = ?", (step,))
