"""What the scribe has met so far. It is a temporary database, so that its memory stays flat."""

import os
import sqlite3
from typing import Literal, NamedTuple

State = Literal["unsaved", "appended", "linked", "copied"]
CHANGING = ""


class Original(NamedTuple):
    """A file that existed before the command."""

    number: int
    size: int
    state: State


class Index:
    def __init__(self) -> None:
        self._connection = sqlite3.connect("", isolation_level=None)
        self._connection.executescript("""
            PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000; BEGIN;
            CREATE TABLE paths (path BLOB PRIMARY KEY, stamp TEXT, had_file) WITHOUT ROWID;
            CREATE TABLE files (inode TEXT PRIMARY KEY, number, size, state) WITHOUT ROWID;
        """)
        self._run = self._connection.execute

    def close(self) -> None:
        self._connection.close()

    def path(self, path: str) -> tuple[str, bool] | None:
        """The stamp of what the command left there, or `CHANGING`; and whether a file was there at first."""
        row = self._run("SELECT stamp, had_file FROM paths WHERE path = ?", (os.fsencode(path),)).fetchone()
        return (row[0], row[1]) if row else None

    def put_path(self, path: str, stamp: str, had_file: bool) -> None:
        self._run("REPLACE INTO paths VALUES (?, ?, ?)", (os.fsencode(path), stamp, had_file))

    def original(self, status: os.stat_result) -> Original | None:
        row = self._run("SELECT number, size, state FROM files WHERE inode = ?", (_key(status),)).fetchone()
        return Original(*row) if row else None

    def put_original(self, status: os.stat_result, original: Original) -> None:
        self._run("REPLACE INTO files VALUES (?, ?, ?, ?)", (_key(status), *original))


def _key(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_dev}"
