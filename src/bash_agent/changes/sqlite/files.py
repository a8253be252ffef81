"""Finding the databases among some changes, and comparing copies of them."""

import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bash_agent.changes.delta import Tree
from bash_agent.changes.versions import read_version
from bash_agent.core import Caveat, Change, Diff, Impact

DATABASE_START = b"SQLite format 3\0"
JOURNAL_ENDINGS = ("-wal", "-journal", "-shm")
SMALLEST_PAGE = 512
MOST_BYTES, MOST_SECONDS, MOST_DATABASES = 300_000_000, 10, 50
"""For one side of a database with its log; and for all of a command's databases together."""
_HOT_JOURNAL = bytes.fromhex("d9d505f920a163d7")


class Uncompared(Exception):
    def __init__(self, why: Caveat) -> None:
        self.why = why


def database_files(path: str) -> list[str]:
    """The database that `path` would be or belong to, and then its journals."""
    base = next((path.removesuffix(suffix) for suffix in JOURNAL_ENDINGS if path.endswith(suffix)), path)
    return [base, *(base + suffix for suffix in JOURNAL_ENDINGS)]


def is_database(path: str, tree: Tree) -> bool:
    version = tree.touched.get(path)
    could_be = not version or (version.size > 0 and version.size % SMALLEST_PAGE == 0)
    return could_be and tree.start(path, len(DATABASE_START)) == DATABASE_START


def databases(changes: list[Change], old: Tree, new: Tree) -> Iterator[Change]:
    """Their changes, with an impact on each one's own, or on its log's if only that has changed."""
    found: dict[str, list[Change]] = {}
    for change in changes:
        if not change.is_folder and (
            change.kind in ("created", "deleted") or change.is_rewritten or change.overwrites
        ):
            found.setdefault(database_files(change.path)[0], []).append(change)
    deadline, count = time.monotonic() + MOST_SECONDS, 0
    # Edits first, since only their rows tell what is lost.
    for path, files in sorted(found.items(), key=lambda each: each[1][0].kind != "modified"):
        if not any(sides := [is_database(path, tree) for tree in (old, new)]):
            continue
        first, *journals = sorted(files, key=lambda each: database_files(path).index(each.path))
        if first.path not in (path, f"{path}-wal"):
            continue
        try:
            if (count := count + 1) > MOST_DATABASES:
                raise Uncompared(Caveat("rows.many", number=MOST_DATABASES))
            if any(tree.has(path) and tree.start(path, 1) is None for tree in (old, new)):
                raise Uncompared(Caveat("rows.unread"))
            impact, samples = _compare(path, old if sides[0] else None, new if sides[1] else None, deadline)
        except Uncompared as limit:
            yield replace(first, impact=Impact("sqlite", path, caveats=(limit.why,)))
            continue
        first = replace(first, impact=impact, diff=Diff(rows=samples) if samples else None)
        if all(sides) and not impact.caveats:
            yield from (_without_loss(each, new) for each in (first, *journals))
        else:
            yield first


def _without_loss(change: Change, new: Tree) -> Change:
    """Its rows tell what is lost, however SQLite has moved them among its files."""
    if change.kind == "deleted":
        return replace(change, role="recoverable")
    return replace(change, replaced=False, size=new.touched[change.path].size) if change.replaced else change


def _compare(
    path: str, old: Tree | None, new: Tree | None, deadline: float
) -> tuple[Impact, tuple[str, ...]]:
    from bash_agent.changes.sqlite.rows import compare_rows  # noqa: PLC0415 - masking takes 13 ms

    try:
        with tempfile.TemporaryDirectory(prefix="bash-agent-rows-") as folder:
            copies = Path(folder, "old"), Path(folder, "new")
            for tree, copy in zip((old, new), copies, strict=True):
                if tree:
                    _copy(path, tree, copy)
            impact, samples = compare_rows(*copies, deadline)
    except (OSError, sqlite3.Error) as error:
        raise Uncompared(Caveat("rows.failed", (getattr(error, "strerror", None) or str(error),))) from None
    return replace(impact, place=path), samples


def _copy(path: str, tree: Tree, copy: Path) -> None:
    # SQLite is not given a rollback journal, as one can name a file for it to delete.
    if tree.start(f"{path}-journal", len(_HOT_JOURNAL)) == _HOT_JOURNAL:
        raise Uncompared(Caveat("rows.unfinished"))
    names = [name for name in (path, f"{path}-wal") if tree.has(name)]
    versions = (tree.touched.get(name) or read_version(os.path.realpath(name)) for name in names)
    if sum(version.size for version in versions if version) > MOST_BYTES:
        raise Uncompared(Caveat("rows.large", number=MOST_BYTES))
    for name in names:
        if (content := tree.read(name, MOST_BYTES)) is None:
            raise Uncompared(Caveat("rows.unread"))
        Path(f"{copy}{name.removeprefix(path)}").write_bytes(content)
