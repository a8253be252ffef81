"""What comparing a SQLite database of 100 MB adds to a preview: python -m benchmarks.rows

It exits 1 if a figure misses its target.
"""

import contextlib
import shutil
import sqlite3
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bash_agent.changes.delta import Tree, Unchanged
from bash_agent.changes.sqlite.files import databases
from bash_agent.changes.versions import read_start, read_version
from bash_agent.core import Change, Detail
from benchmarks.harness import row

BYTES, ROUNDS, TARGET_SECONDS = 100_000_000, 3, 3
SHAPES = {
    "wide rows": ("id INTEGER PRIMARY KEY, n, note", "NULL, i, hex(randomblob(250))"),
    "narrow rows": ("id INTEGER PRIMARY KEY, n, note", "NULL, i, hex(randomblob(16))"),
    "random text keys": ("id TEXT PRIMARY KEY, n, note", "hex(randomblob(16)), i, hex(randomblob(40))"),
    "no key": ("id, n, note", "i, i, hex(randomblob(40))"),
}
CHANGES = {
    "one row": "UPDATE t SET note = '' WHERE n = 77",
    "70% deleted": "DELETE FROM t WHERE n % 10 < 7",
    "all changed": "UPDATE t SET note = lower(note) || '.'",
}


class Edited(Unchanged):
    """The file `new` is what has become of `old`."""

    def __init__(self, old: str, new: str) -> None:
        self.before, self.after, self._new = {old: read_version(old)}, {old: read_version(new)}, new

    def read(self, path: str, limit: int, *, new: bool) -> bytes | None:
        return read_start(self._new if new else path, limit)


def execute(path: Path, script: str) -> None:
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA synchronous = OFF; {script}")


def fill(path: Path, columns: str, values: str) -> int:
    execute(path, f"CREATE TABLE t ({columns})")
    rows = 0
    while path.stat().st_size < BYTES:
        numbers = f"SELECT {rows} UNION ALL SELECT i + 1 FROM s LIMIT 20000"
        execute(path, f"WITH RECURSIVE s(i) AS ({numbers}) INSERT INTO t SELECT {values} FROM s")
        rows += 20_000
    return rows


def seconds(old: Path, new: Path) -> float:
    delta, change = Edited(str(old), str(new)), Change("modified", str(old), details=(Detail("content"),))
    start = time.perf_counter()
    (found,) = databases([change], Tree(delta, new=False), Tree(delta, new=True))
    assert found.impact and found.impact.tables and not found.impact.caveats, found.impact
    return time.perf_counter() - start


def main() -> int:
    worst = 0.0
    for shape, (columns, values) in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            rows = fill(old := Path(folder, "old.db"), columns, values)
            for name, script in CHANGES.items():
                execute(new := shutil.copy(old, Path(folder, "new.db")), script)
                worst = max(worst, taken := statistics.median(seconds(old, new) for _ in range(ROUNDS)))
                row(f"{shape} ({rows:,}), {name}", f"{taken:.2f} s", taken / TARGET_SECONDS, 1)
    return int(worst > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
