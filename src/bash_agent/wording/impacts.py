"""Rows, pushes and packages in words: for a person, for the model, and as JSON."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bash_agent.core import Caveat, Fact, Impact, Table
from bash_agent.wording.caveats import say
from bash_agent.wording.text import Row, Tone, counted, first_few, first_lines, format_size, near

# Each kind's verb now and afterwards, the rest of its sentence, and its tone. Steps store the kinds.
_FACTS: dict[str, tuple[str, str, str, Tone]] = {
    "dropped database": ("DROPS", "DROPPED", "the whole database", "loss"),
    "dropped table": ("DROPS", "DROPPED", "table {name}{rows}", "loss"),
    "dropped column": ("DROPS", "DROPPED", "column {name}", "loss"),
    "dropped": ("drops", "dropped", "{name}", "caution"),
    "altered": ("alters", "altered", "{name}", "caution"),
    "renamed": ("renames", "renamed", "{name} to {first}", "move"),
    "created table": ("creates", "created", "table {name}{rows}", "new"),
    "created": ("creates", "created", "{name}", "new"),
    "lost commits": ("LOSES", "LOST", "{count} commit{s} of {name}", "loss"),
    "lost unfetched": ("LOSES", "LOST", "what {name} had, which was never fetched here", "loss"),
    "lost unmerged": ("LOSES", "LOST", "{name}, with {count} commit{s} on no other branch", "loss"),
    "lost ref": ("LOSES", "LOST", "{name}", "loss"),
    "replaced": ("OVERWRITES", "OVERWROTE", "{name}", "loss"),
    "forced": ("OVERWRITES", "OVERWROTE", "{name}, if it has one", "loss"),
    "pushed": ("adds", "added", "{count} commit{s} to {name}", "new"),
    "new branch": ("creates", "created", "{name}, with {count} new commit{s}", "new"),
    "new ref": ("creates", "created", "{name}", "new"),
    "sent": ("sends", "sent", "{name}", "new"),
    "also removed": ("ALSO REMOVES", "ALSO REMOVED", "{count} package{s}", "loss"),
    "removed": ("REMOVES", "REMOVED", "{count} package{s}", "loss"),
    "purged": ("REMOVES", "REMOVED", "{count} package{s}, with the settings", "loss"),
    "installed": ("installs", "installed", "{count} package{s}", "new"),
    "upgraded": ("replaces", "replaced", "the version of {count} package{s}", "caution"),
}
_PLACES = {"sqlite": "database {}", "postgres": "PostgreSQL {}", "push": "git remote {}", "apt": "packages"}
_TONES: dict[str, Tone] = {
    "postgres.unseen": "loss",
    "postgres.cannot_save": "loss",
    "apt.lasting": "loss",
    "beyond.undo_off": "loss",
    "beyond.saved": "quiet",
    "beyond.reversible": "quiet",
    "push.as_fetched": "quiet",
    "push.nothing": "quiet",
    "postgres.unchanged": "quiet",
}
_MOST_ROWS, _MOST_FOR_MODEL, _MOST_LOST_ITEMS = 8, 20, 60


def say_place(impact: Impact, workspace: str = "") -> str:
    place = near(impact.place, workspace) if impact.kind == "sqlite" else impact.place
    return _PLACES.get(impact.kind, "{}").format(place)


def say_saving(impact: Impact, size: int) -> str:
    return f"Saving {say_place(impact)} ({format_size(size)}) with pg_dump."


def impact_rows(
    impacts: Iterable[Impact], workspace: str, *, past: bool = False, whole: bool = False
) -> Iterator[Row]:
    """Each under a heading, with its losses first. Unless `whole`, only so many of its other rows follow."""
    for impact in impacts:
        rows = [*_rows(impact, past=past)]
        losses, rest = ([row for row in rows if (row.tone == "loss") == is_loss] for is_loss in (True, False))
        if not whole:
            losses, rest = _first(losses), _first(rest)
        caveats = [Row(say(each, workspace), _TONES.get(each.kind, "caution")) for each in impact.caveats]
        alerts, remarks = (
            [row for row in caveats if (row.tone == "loss") == is_loss] for is_loss in (True, False)
        )
        told = [*alerts, *losses, *rest, *remarks] or [Row("no row differs, nor does the schema", "quiet")]
        yield Row(f"{say_place(impact, workspace)}:", "plain")
        yield from (_laid_out(row, whole=whole)._replace(depth=1) for row in told)


def _first(rows: list[Row]) -> list[Row]:
    if len(rows) <= _MOST_ROWS:
        return rows
    return [*rows[: _MOST_ROWS - 1], Row(f"and {len(rows) - _MOST_ROWS + 1:,} more like that", rows[-1].tone)]


def _laid_out(row: Row, *, whole: bool) -> Row:
    """What is lost is named, even if that takes several lines."""
    if not row.items:
        return row
    if whole:
        return row._replace(is_list=True)
    if row.tone == "loss":
        return Row(f"{row.text}: {first_few(row.items, _MOST_LOST_ITEMS)}", row.tone)
    return row._replace(text=f"{row.text}:")


def _rows(impact: Impact, *, past: bool) -> Iterator[Row]:
    tables = {table.name: table for table in impact.tables}
    whole = {fact.name for fact in impact.facts if fact.kind in ("dropped table", "created table")}
    for table in sorted(impact.tables, key=lambda table: -table.removed):
        yield from _table_rows(table, past=past) if table.name not in whole else ()
    for fact in impact.facts:
        if fact.kind == "ref":
            yield Row(f"{fact.name}: {' -> '.join(each[:7] or 'none' for each in fact.items)}", "quiet")
        else:
            yield _fact_row(fact, tables.get(fact.name), past=past)


def _table_rows(table: Table, *, past: bool) -> Iterator[Row]:
    def part(number: int) -> str:
        share = "all" if number == table.rows > 1 else f"{number:,} of"
        return f"{share} {counted(table.rows, 'row')} in {table.name}"

    if table.removed:
        yield Row(f"{'DELETED' if past else 'DELETES'} {part(table.removed)}", "loss")
    if table.changed == table.rows > 1:  # as by an UPDATE that lacks its WHERE
        yield Row(f"{'CHANGED' if past else 'CHANGES'} {part(table.changed)}", "loss")
    elif table.changed:
        yield Row(f"{'changed' if past else 'changes'} {part(table.changed)}", "caution")
    if table.added:
        yield Row(f"{'added' if past else 'adds'} {counted(table.added, 'row')} to {table.name}", "new")


def _fact_row(fact: Fact, table: Table | None, *, past: bool) -> Row:
    now, then, rest, tone = _FACTS.get(fact.kind, ("", "", "{name}", "plain"))
    text = rest.format(
        name=fact.name,
        count=f"{fact.number:,}",
        s="" if fact.number == 1 else "s",
        first="".join(fact.items[:1]),
        rows=f", with {counted(table.removed + table.added, 'row')}" if table else "",
    )
    items = [] if "{first}" in rest else [*fact.items]
    more = [f"and {fact.number - len(items):,} more"] if items and fact.number > len(items) else []
    return Row(f"{then if past else now} {text}".lstrip(), tone, items + more)


def sentences_about(impact: Impact, *, past: bool) -> list[str]:
    rows = sorted(_rows(impact, past=past), key=lambda row: row.tone != "loss")
    return [row.text for row in rows] + [say(each, "") for each in impact.caveats]


def impacts_for_model(impacts: Sequence[Impact], cwd: str = "") -> str:
    def told(impact: Impact) -> str:
        return ", ".join(first_lines(sentences_about(impact, past=True), _MOST_FOR_MODEL)) or "no row differs"

    return "; ".join(f"in {say_place(each, cwd)}: {told(each)}" for each in impacts)


def impact_fields(impact: Impact) -> dict[str, Any]:
    """The fields that a database's change gains, on which scripts depend."""
    names = ("name", "added", "removed", "changed")
    entry: dict[str, Any] = {
        "tables": [{name: getattr(table, name) for name in names} for table in impact.tables]
    }
    if impact.tables:
        entry["rows_before"] = {table.name: table.rows for table in impact.tables}
    if impact.facts:
        entry["facts"] = [{**vars(fact), "items": [*fact.items]} for fact in impact.facts]
    if impact.caveats:
        entry["caveats"] = [say(each, "") for each in impact.caveats]
    return entry


def impact_json(impact: Impact) -> dict[str, Any]:
    return {"kind": impact.kind, "place": impact.place, **impact_fields(impact)}


def from_json(entry: dict[str, Any], kind: str, place: str) -> Impact:
    tables = (Table(**table, rows=entry["rows_before"][table["name"]]) for table in entry["tables"])
    facts = (Fact(**fact | {"items": tuple(fact["items"])}) for fact in entry.get("facts", ()))
    caveats = (Caveat("message", (sentence,)) for sentence in entry.get("caveats", ()))
    return Impact(kind, place, tuple(tables), tuple(facts), tuple(caveats))
