"""How the rows and the schema of two SQLite databases differ.

Only stored values of ordinary tables are read. So no view, trigger, generated column or virtual table runs,
and the authorizer holds SQLite to that.
"""

import contextlib
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bash_agent.changes.sqlite.samples import Samples
from bash_agent.core import Caveat, Fact, Impact, Table

_COMPUTED = 2
"""In `table_xinfo`, a generated column that is not stored."""
_OWN_FUNCTIONS = ("count", "total", "sum")
_SHADOW = re.compile(
    r"(.+)_(content|rowid|data|idx|docsize|config|segments|segdir|stat|node|parent)", re.DOTALL
)
_SAMPLES, _SAMPLED_TABLES = 3, 10
_STEPS_BETWEEN_CHECKS = 1_000_000
_Pairs = list[tuple[str, str]]


class _Stored(NamedTuple):
    """An ordinary table on one side."""

    source: str
    """As a query names it."""
    columns: list[str]
    key: list[str]
    rowid: str
    """The name by which its rowid can be read, if there is one."""
    page: int
    rows: int


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _authorize(
    action: int, _first: str | None, name: str | None, _schema: str | None, inner: str | None
) -> int:
    """`inner` is the view or trigger that asks."""
    is_reading = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_PRAGMA)
    is_counting = action == sqlite3.SQLITE_FUNCTION and name in _OWN_FUNCTIONS
    return sqlite3.SQLITE_OK if (is_reading or is_counting) and not inner else sqlite3.SQLITE_DENY


def compare_rows(old: Path, new: Path, deadline: float) -> tuple[Impact, tuple[str, ...]]:
    """With a few of the rows. A file that is missing stands for an empty database."""
    with contextlib.closing(sqlite3.connect(old)) as connection:
        return _Comparison(connection, new, deadline).run()


class _Comparison:
    def __init__(self, connection: sqlite3.Connection, new: Path, deadline: float) -> None:
        self._query, self._deadline = connection.execute, deadline
        self._seconds = deadline - time.monotonic()
        connection.text_factory = lambda data: data.decode(errors="replace")
        self._query("PRAGMA trusted_schema = OFF")
        self._query("ATTACH ? AS later", (str(new),))
        self._query("PRAGMA query_only = ON")
        for side in ("main", "later"):
            self._query(f"PRAGMA {side}.mmap_size = {1 << 30}")
        connection.set_authorizer(_authorize)
        self._old, self._new = self._schema("main"), self._schema("later")
        connection.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CHECKS)
        self._tables: list[Table] = []
        self._facts: list[Fact] = []
        self._samples = Samples()
        self._renumbered: set[str] = set()

    # The schema.

    def _schema(self, side: str) -> dict[tuple[str, str], tuple[str, int, str]]:
        """By its type and name, each thing's definition, first page and table."""
        rows = self._query(f"SELECT type, name, sql, rootpage, tbl_name FROM {side}.sqlite_master")
        found = {(sort, name): (sql, page, table) for sort, name, sql, page, table in rows if sql}
        virtual = {name for (sort, name), (_, page, _) in found.items() if sort == "table" and not page}
        for sort, name in [*found]:
            shadow = _SHADOW.fullmatch(name)
            if sort == "table" and shadow and shadow[1] in virtual:
                # A search index has its rows in one table of its own, and its bookkeeping in the others.
                _, page, _ = found.pop((sort, name))
                if shadow[2] in ("content", "rowid"):
                    found[sort, shadow[1]] = found[sort, shadow[1]][0], page, name
            elif name.startswith("sqlite_"):
                del found[sort, name]
        return found

    def _stored(self, side: str, name: str) -> _Stored | None:
        _, page, table = (self._old if side == "main" else self._new)["table", name]
        if not page:
            return None
        source = f"{side}.{_quoted(table)}"
        described = self._query(f"PRAGMA {side}.table_xinfo({_quoted(table)})").fetchall()
        columns = [column for _, column, *_, hidden in described if hidden != _COMPUTED]
        key = [column for _, column, *_, place, _ in described if place]
        taken = {row[1].lower() for row in described}
        has_rowid = not self._query(f"PRAGMA {side}.index_info({_quoted(table)})").fetchone()
        rowid = next((each for each in ("rowid", "_rowid_", "oid") if has_rowid and each not in taken), "")
        (rows,) = self._query(f"SELECT count(*) FROM {source}").fetchone()
        return _Stored(source, columns, key, rowid, page, rows)

    def run(self) -> tuple[Impact, tuple[str, ...]]:
        names = [[name for sort, name in side if sort == "table"] for side in (self._old, self._new)]
        gone, come = ([name for name in one if name not in other] for one, other in (names, names[::-1]))
        late, failed = [], []
        for name in dict.fromkeys([*names[0], *names[1]]):
            try:
                if name in gone:
                    self._drop(name, come)
                elif name in come:
                    self._create(name)
                elif name in names[0]:
                    self._change(name)
            except sqlite3.Error as error:
                if time.monotonic() > self._deadline:
                    late.append(name)
                else:
                    failed.append(Caveat("rows.table_failed", (name, str(error))))
        self._facts += self._other_things()
        caveats = [*failed, Caveat("rows.slow", tuple(late), round(self._seconds))] if late else failed
        impact = Impact("sqlite", "", tuple(self._tables), tuple(self._facts), tuple(caveats))
        return impact, tuple(self._samples.lines)

    def _other_things(self) -> Iterator[Fact]:
        """Those that go with their table are not told apart."""
        for sort, name in dict.fromkeys([*self._old, *self._new]):
            old, new = self._old.get((sort, name)), self._new.get((sort, name))
            if sort == "table":
                continue
            if old and new and old[0] != new[0] and old[2] == new[2]:
                yield Fact("altered", f"{sort} {name}")
            elif old and not new and (sort == "view" or ("table", old[2]) in self._new):
                yield Fact("dropped", f"{sort} {name}")
            elif new and not old and (sort == "view" or ("table", new[2]) in self._old):
                yield Fact("created", f"{sort} {name}")

    def _create(self, name: str) -> None:
        self._facts.append(Fact("created table", name))
        if (new := self._stored("later", name)) and new.rows:
            self._tables.append(Table(name, added=new.rows))
            self._sample(name, "+", new.columns, f"SELECT {_listed('n', new.columns)} FROM {new.source} n")

    def _drop(self, name: str, come: list[str]) -> None:
        """If it was only renamed, the new name is taken out of `come`."""
        old = self._stored("main", name)
        for other in [each for each in come if old and self._new["table", each][1] == old.page]:
            new = self._stored("later", other)
            if old and new and (old.columns, old.rows) == (new.columns, new.rows):
                pairs = [*zip(old.columns, new.columns, strict=True)]
                if self._count(old, new, pairs) == (0, 0):
                    come.remove(other)
                    self._facts.append(Fact("renamed", f"table {name}", items=(other,)))
                    return
        self._facts.append(Fact("dropped table", name))
        if old and old.rows:
            self._tables.append(Table(name, old.rows, removed=old.rows))
            self._sample(name, "-", old.columns, f"SELECT {_listed('o', old.columns)} FROM {old.source} o")

    def _change(self, name: str) -> None:
        old, new, told = self._stored("main", name), self._stored("later", name), len(self._facts)
        if old and new:
            pairs = self._columns(name, old, new)
            removed, changed = self._count(old, new, pairs)
            if (added := new.rows - old.rows + removed) or removed or changed:
                self._tables.append(table := Table(name, old.rows, added, removed, changed))
                self._sample_changes(table, old, new, pairs)
        if len(self._facts) == told and self._old["table", name][0] != self._new["table", name][0]:
            self._facts.append(Fact("altered", f"table {name}"))

    def _columns(self, name: str, old: _Stored, new: _Stored) -> _Pairs:
        """Each old column that is still there, with its new name."""
        pairs = [(column, column) for column in old.columns if column in new.columns]
        come = [column for column in new.columns if column not in old.columns]
        for place, column in enumerate(old.columns):
            if column in new.columns:
                continue
            other = new.columns[place] if place < len(new.columns) else ""
            if other in come and self._count(old, new, [*pairs, (column, other)]) == self._count(
                old, new, pairs
            ):
                come.remove(other)
                pairs.append((column, other))
                self._facts.append(Fact("renamed", f"column {name}.{column}", items=(other,)))
            else:
                self._facts.append(Fact("dropped column", f"{name}.{column}"))
        self._facts += (Fact("created", f"column {name}.{column}") for column in come)
        return pairs

    # The rows.

    def _count(self, old: _Stored, new: _Stored, pairs: _Pairs) -> tuple[int, int]:
        """How many of the old rows are removed, and how many are changed."""
        key = _key(old, new, pairs)
        if not (pairs and key and old.rows and new.rows):
            return self._lacking(old, new, pairs), 0
        # With a LIMIT, SQLite works each one out only once.
        fates = f"SELECT {_fate(old, new, pairs)} AS fate FROM {_joined(old, new)} LIMIT -1"
        query = f"SELECT count(*), total(fate) FROM ({fates}) WHERE fate IS NOT 0"
        differing, changed = map(int, self._query(query).fetchone())
        by_rowid = changed and key == [(old.rowid, new.rowid)]  # which VACUUM gives anew
        if by_rowid and (lacking := self._lacking(old, new, pairs)) != differing:
            self._renumbered.add(old.source)
            differing, changed = lacking, min(changed, lacking, new.rows - old.rows + lacking)
        # A key that is NULL can match several rows.
        return max(differing - changed, old.rows - new.rows), changed

    def _lacking(self, old: _Stored, new: _Stored, pairs: _Pairs) -> int:
        """How many of the old rows have no equal of their own among the new."""
        if not (pairs and old.rows and new.rows):
            return old.rows
        (count,) = self._query(f"SELECT total(surplus) FROM ({_surplus(old, new, pairs)})").fetchone()
        return int(count)

    def _sample_changes(self, table: Table, old: _Stored, new: _Stored, pairs: _Pairs) -> None:
        if len(self._tables) > _SAMPLED_TABLES:
            return
        back = [(after, before) for before, after in pairs]
        is_keyed = _key(old, new, pairs) and old.source not in self._renumbered
        with contextlib.suppress(sqlite3.Error):  # the counts stand without them
            for sign, count, one, other, named in (
                ("-", table.removed, old, new, pairs),
                ("+", table.added, new, old, back),
            ):
                every = f"SELECT {_listed('o', one.columns)} FROM"
                if count == one.rows:
                    self._sample(table.name, sign, one.columns, f"{every} {one.source} o")
                elif count and is_keyed:
                    query = f"{every} {_joined(one, other)} WHERE {_fate(one, other, named)} IS NULL"
                    self._sample(table.name, sign, one.columns, query, count)
                elif not is_keyed and (count or table.changed):
                    self._sample(table.name, sign, [each for each, _ in named], _surplus(one, other, named))
            if table.changed and is_keyed:
                self._sample_edits(table, old, new, pairs)

    def _sample_edits(self, table: Table, old: _Stored, new: _Stored, pairs: _Pairs) -> None:
        before, after = zip(*pairs, strict=True)
        query = f"""
            SELECT {_listed("o", before)}, {_listed("n", after)} FROM {old.source} o CROSS JOIN {new.source} n
            WHERE {_same("n", _key(old, new, pairs), by_index=True)} AND NOT {_same("n", pairs)}
            LIMIT {min(table.changed, _SAMPLES)}
        """
        for row in self._query(query).fetchall():
            halves = row[: len(pairs)], row[len(pairs) :]
            shown = [
                n
                for n, each in enumerate(before)
                if each in old.key or not old.key or halves[0][n] != halves[1][n]
            ]
            for sign, columns, values in zip("-+", (before, after), halves, strict=True):
                self._samples.add(table.name, sign, columns, values, shown)

    def _sample(self, name: str, sign: str, columns: list[str], query: str, most: int = _SAMPLES) -> None:
        if len(self._tables) <= _SAMPLED_TABLES:
            for row in self._query(f"{query} LIMIT {min(most, _SAMPLES)}").fetchall():
                self._samples.add(name, sign, columns, row, range(len(columns)))


# Parts of queries. The one table is `o`, and the other `n` or `k`.


def _listed(alias: str, columns: Sequence[str], after: str = "") -> str:
    return ", ".join(f"{alias}.{_quoted(column)}{after}" for column in columns)


def _key(old: _Stored, new: _Stored, pairs: _Pairs) -> _Pairs:
    """What tells that two rows are the same one."""
    key = [(before, after) for before, after in pairs if before in old.key]
    if key and len(key) == len(old.key) and {after for _, after in key} == {*new.key}:
        return key
    return [(old.rowid, new.rowid)] if old.rowid and new.rowid else []


def _same(alias: str, pairs: _Pairs, *, by_index: bool = False) -> str:
    """Letter for letter, whatever a column's collation. But an index serves only with its own."""
    before, after = zip(*pairs, strict=True)
    return f"(({_listed(alias, after, '' if by_index else ' COLLATE BINARY')}) IS ({_listed('o', before)}))"


def _joined(old: _Stored, new: _Stored) -> str:
    both = f"{old.source} o LEFT JOIN {new.source} n ON n.{new.rowid} = o.{old.rowid}"
    return both if old.rowid and new.rowid else f"{old.source} o"


def _fate(old: _Stored, new: _Stored, pairs: _Pairs) -> str:
    """Of a row of `_joined`: 0 if it is unchanged, 1 if it is changed, and NULL if it is gone."""
    key = _key(old, new, pairs)
    by_key = f"(SELECT NOT {_same('k', pairs)} FROM {new.source} k WHERE {_same('k', key, by_index=True)})"
    if not (old.rowid and new.rowid):
        return by_key
    # Most rows keep their rowid, by which they are found much faster.
    is_in_place = f"n.{new.rowid} NOT NULL AND {_same('n', key)}"
    elsewhere = "NULL" if key == [(old.rowid, new.rowid)] else by_key
    return f"CASE WHEN {is_in_place} THEN NOT {_same('n', pairs)} ELSE {elsewhere} END"


def _surplus(old: _Stored, new: _Stored, pairs: _Pairs) -> str:
    """Each distinct row that the first table has more often than the second, with how much more."""

    def moved(one: _Stored, other: _Stored, named: _Pairs, sign: int) -> str:
        cells = ", ".join(f"+o.{_quoted(each)} COLLATE BINARY AS c{n}" for n, (each, _) in enumerate(named))
        stays = f"n.{other.rowid} NOT NULL AND {_same('n', named)}" if one.rowid and other.rowid else "0"
        return f"SELECT {cells}, {sign} AS sign FROM {_joined(one, other)} WHERE NOT ({stays})"

    back = [(after, before) for before, after in pairs]
    columns = ", ".join(f"c{n}" for n in range(len(pairs)))
    both = f"{moved(old, new, pairs, 1)} UNION ALL {moved(new, old, back, -1)}"
    return f"SELECT {columns}, sum(sign) AS surplus FROM ({both}) GROUP BY {columns} HAVING surplus > 0"
