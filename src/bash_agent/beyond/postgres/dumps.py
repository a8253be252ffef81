"""What a dump holds, read from the script that pg_restore makes of it, and how two dumps differ."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from bash_agent.core import Caveat, Fact, Table

Script = Callable[[], Iterable[bytes]]
"""Gives its lines, as often as it is called."""
Differences = tuple[tuple[Table, ...], tuple[Fact, ...], tuple[Caveat, ...]]
MOST_ROWS = 3_000_000
"""Of the tables that differ, on both sides together. Each row takes memory while they are compared."""
_HEADER = re.compile(rb"-- (Data for )?Name: (.*); Type: (.*); Schema: (.*); Owner: (.*)")
_NAME = r'"(?:[^"]|"")*"|[^\s",().]+'
_OF_A_WHOLE = ("VIEW", "MATERIALIZED VIEW", "FUNCTION", "PROCEDURE")
"""These outlive a table that they name."""


@dataclass
class _Rows:
    columns: list[str]
    count: int = 0
    digest: int = 0
    """Whatever their order."""


@dataclass
class Dump:
    script: Script
    things: dict[tuple[str, str], str] = field(default_factory=dict)
    """By its type and name, each thing's definition."""
    tables: dict[str, _Rows] = field(default_factory=dict)
    keys: dict[str, list[str]] = field(default_factory=dict)

    @property
    def state(self) -> str:
        return hashlib.sha256(
            ascii([sorted(self.things.items()), sorted(self.tables.items())]).encode()
        ).hexdigest()


def _decoded(data: bytes) -> str:
    return data.decode(errors="replace")


def _parts(script: Script) -> Iterator[tuple[tuple[str, str], bytes, Iterator[bytes] | None]]:
    """Each line with the thing that it defines. A COPY comes with its rows, which must be read first."""
    lines, thing, is_data = iter(script()), ("", ""), False
    for line in lines:
        if header := _HEADER.match(line):
            name, sort, schema, owner = map(_decoded, header.groups()[1:])
            thing = (sort, name if schema in ("public", "-") else f"{schema}.{name}")
            is_data = bool(header[1])
            yield thing, b"" if is_data else f"{owner}\n".encode(), None
        elif is_data and line.startswith(b"COPY "):
            yield thing, line, iter(lines.__next__, b"\\.\n")
        elif thing[0] and line.strip() and not line.startswith((b"--", b"\\unrestrict", b"SET default_")):
            yield thing, line, None


def read(script: Script) -> Dump:
    dump, texts = Dump(script), dict[tuple[str, str], list[bytes]]()
    blobs = hashlib.sha256()
    for thing, line, rows in _parts(script):
        if rows is not None:
            # COPY, the schema, the table, its columns, FROM and stdin.
            named = re.findall(_NAME, _decoded(line))
            table = dump.tables[thing[1]] = _Rows(named[3:-2])
            for row in rows:
                table.count += 1
                table.digest += int.from_bytes(hashlib.blake2b(row, digest_size=16).digest())
        elif thing[0] == "BLOBS":
            blobs.update(line)
            texts[thing] = [blobs.hexdigest().encode()]
        elif thing[0] != "TABLE DATA":
            texts.setdefault(thing, []).append(line)
    dump.things = {thing: _decoded(b"".join(lines)) for thing, lines in texts.items()}
    for (sort, name), text in dump.things.items():
        if sort == "CONSTRAINT" and (
            key := re.search(r"ADD CONSTRAINT .* PRIMARY KEY \(((?:\"[^\"]*\"|[^)])*)\)", text)
        ):
            table_name = max(
                (each for each in dump.tables if name.startswith(f"{each} ")), key=len, default=""
            )
            dump.keys[table_name] = re.findall(_NAME, key[1])
    return dump


def compare(old: Dump, new: Dump) -> Differences:
    gone = [name for name in old.tables if name not in new.tables]
    come = [name for name in new.tables if name not in old.tables]
    facts, tables, differing = [], [], {}
    for name in gone:
        rows = old.tables[name]
        if twin := next((each for each in come if rows.count and new.tables[each] == rows), None):
            facts.append(Fact("renamed", f"table {name}", items=(twin,)))
        else:
            facts.append(Fact("dropped table", name))
            tables += [Table(name, rows.count, removed=rows.count)] if rows.count else []
    for name in [each for each in come if not any((each,) == fact.items for fact in facts)]:
        facts.append(Fact("created table", name))
        tables += [Table(name, added=count)] if (count := new.tables[name].count) else []
    for name in [each for each in old.tables if each in new.tables]:
        before, after = old.tables[name], new.tables[name]
        is_same = (before.count, before.digest) == (after.count, after.digest)
        told = [*_column_facts(name, before.columns, after.columns, is_same=is_same and before.count > 0)]
        if not told and old.things.get(("TABLE", name)) != new.things.get(("TABLE", name)):
            told = [Fact("altered", f"table {name}")]
        facts += told
        if not is_same:
            differing[name] = before.count + after.count
    compared, room = [], MOST_ROWS
    for name in sorted(differing, key=differing.__getitem__):
        if (room := room - differing[name]) >= 0:
            compared.append(name)
    tables += _compare_rows(old, new, compared)
    left_out = [name for name in differing if name not in compared]
    caveats = [
        Caveat("rows.counted", (name, f"{old.tables[name].count:,}"), new.tables[name].count)
        for name in left_out
    ]
    facts += _other_things(old, new, [*gone, *come], with_sequences=not (facts or differing))
    return tuple(tables), tuple(facts), tuple(caveats)


def _column_facts(table: str, old: list[str], new: list[str], *, is_same: bool) -> Iterator[Fact]:
    """`is_same` says that the rows are, cell by cell."""
    if is_same and len(old) == len(new):
        pairs = (pair for pair in zip(old, new, strict=True) if pair[0] != pair[1])
        yield from (Fact("renamed", f"column {table}.{before}", items=(after,)) for before, after in pairs)
        return
    yield from (Fact("dropped column", f"{table}.{each}") for each in old if each not in new)
    yield from (Fact("created", f"column {table}.{each}") for each in new if each not in old)


def _other_things(old: Dump, new: Dump, tables: list[str], *, with_sequences: bool) -> Iterator[Fact]:
    """What has come or gone with one of the `tables` is not told apart."""
    named = [name if "." in name else f"public.{name}" for name in tables]
    for sort, name in dict.fromkeys([*old.things, *new.things]):
        before, after = old.things.get((sort, name)), new.things.get((sort, name))
        if before == after or (sort == "TABLE" and name in old.tables | new.tables):
            continue
        text = (before or after or "").replace('"', "")
        if sort == "SEQUENCE SET":
            yield from [Fact("altered", f"sequence {name}")] if with_sequences else []
        elif sort in _OF_A_WHOLE or (before and after) or not any(each in text for each in named):
            yield Fact(
                "altered" if before and after else "dropped" if before else "created",
                f"{sort.lower()} {name}",
            )


def _compare_rows(old: Dump, new: Dump, names: list[str]) -> Iterator[Table]:
    """By the columns that both sides have. Two rows are the same one if their primary keys are equal."""
    shared = {
        name: [each for each in old.tables[name].columns if each in new.tables[name].columns]
        for name in names
    }
    keys = {name: key if {*(key := old.keys.get(name, []))} <= {*shared[name]} else [] for name in names}
    surplus: dict[str, Counter[tuple[int, int]]] = {name: Counter() for name in names}
    for dump, sign in ((old, 1), (new, -1)) if names else ():
        for (_, name), _, rows in _parts(dump.script):
            if rows is None:
                continue
            in_key, kept = (
                [*map(dump.tables[name].columns.index, each.get(name, ()))] for each in (keys, shared)
            )
            for row in rows:
                if name in surplus:
                    cells = row[:-1].split(b"\t")
                    surplus[name][
                        hash(tuple([cells[n] for n in in_key])), hash(tuple([cells[n] for n in kept]))
                    ] += sign
    for name in names:
        left, came = Counter[int](), Counter[int]()
        for (identity, _), count in surplus[name].items():
            if count:
                (left if count > 0 else came)[identity] += abs(count)
        changed = (left & came).total()
        if left or came:
            yield Table(name, old.tables[name].count, came.total() - changed, left.total() - changed, changed)
