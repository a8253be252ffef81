"""Making the tables, or bringing those of an earlier version up to date."""

import os
import time
from collections.abc import Collection, Iterable
from typing import Any

import sqlalchemy as sa

from bash_agent.changes.sqlite.files import database_files
from bash_agent.core import Caveat, Change, Effect, Fact
from bash_agent.errors import AgentError, UsageError
from bash_agent.events import Account
from bash_agent.service.database import (
    OPEN,
    Database,
    events,
    format_table,
    searchable,
    tables,
    tasks,
    workers,
)
from bash_agent.service.outcomes import ending_of, outcome_of
from bash_agent.wording.changes import restored_rows
from bash_agent.wording.impacts import from_json
from bash_agent.wording.tasks import account_json, question_rows, rows_json
from bash_agent.wording.text import Row, counted, first_few

VERSION = 3
"""2 added a task's draft, and 3 replies, groups, outcomes, search and redo."""
Json = dict[str, Any]
_SCHEMA_LOCK = 0x6261_7368
_HEARTBEAT_WAIT_SECONDS, _NAMED = 4, 5
_RELATIVE = "/\0"
"""Paths in JSON are relative to a workspace whose name is not known here. No real path starts so."""
_UNDONE = {
    "done": Row("Undone."),
    "partial": Row("Only partly undone.", "danger"),
    "failed": Row("Could not undo.", "danger"),
    "nothing": Row("There is nothing to undo.", "quiet"),
}


def prepare(database: Database) -> None:
    try:
        older = _older_workers(database)
        with database.engine.begin() as connection:
            if database.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
            format_table.create(connection, checkfirst=True)
            if (version := connection.scalar(sa.select(format_table.c.version))) is None:
                tables.create_all(connection)
                connection.execute(format_table.insert().values(version=VERSION))
            elif version > VERSION:
                raise UsageError("The database was written by a newer bash-agent. Upgrade to use it.")
            elif version < VERSION and older:
                names = first_few(older, _NAMED)
                raise UsageError(f"An older bash-agent still uses the database, as {names}. Stop that first.")
            elif version < VERSION:
                _upgrade(connection)
    except sa.exc.DBAPIError as error:
        raise unusable(error) from None


def _older_workers(database: Database) -> list[str]:
    """They would go on writing rows of the old form. One that was just killed only seems to be present."""
    if not sa.inspect(database.engine).has_table(format_table.name):
        return []
    present = sa.select(workers.c.name, workers.c.seen).where(database.is_present)
    is_old = sa.exists().where(format_table.c.version < VERSION)
    if not (before := {each.name: each.seen for each in database.rows(present.where(is_old))}):
        return []
    time.sleep(_HEARTBEAT_WAIT_SECONDS)
    return [each.name for each in database.rows(present) if each.seen != before.get(each.name)]


def unusable(error: sa.exc.DBAPIError) -> AgentError:
    cause = str(error.orig).strip().partition("\n")[0]
    return AgentError(f"The database cannot be used: {cause}")


def _upgrade(connection: sa.Connection) -> None:
    present = {column["name"] for column in sa.inspect(connection).get_columns(tasks.name)}
    for column in (each for each in tasks.c if each.name not in present):
        definition = sa.schema.CreateColumn(column).compile(connection)
        connection.exec_driver_sql(f"ALTER TABLE {tasks.name} ADD COLUMN {definition}")
    for name in connection.scalars(sa.select(tasks.c.id)).all():
        task = connection.execute(tasks.select().where(tasks.c.id == name)).one()._asdict()
        own = connection.execute(events.select().where(events.c.task == name).order_by(events.c.number)).all()
        values = _upgraded(task, [each.body for each in own])
        connection.execute(tasks.update().where(tasks.c.id == name).values(values))
        for event in (each for each in own if each.body["type"] == "result"):
            is_it = events.c.task == name, events.c.number == event.number
            connection.execute(events.update().where(*is_it).values(body=_result(event.body)))
    for index in tasks.indexes:
        index.create(connection, checkfirst=True)
    connection.execute(format_table.update().values(version=VERSION))


def _upgraded(task: Json, told: Collection[Json]) -> Json:
    undo, has_ended = task["undo"], task["status"] not in OPEN
    values = {
        "thread": task["id"],
        "group": task["id"],
        "words": searchable(task["request"], task["answer"]),
        "question": task["question"] and _question(task["question"]),
        "undo": _undo(undo) if undo and undo["status"] != "queued" else None,
        "account": next((account_of(each) for each in told if each["type"] == "end"), None),
        "ending": ending_of(task["status"], task["exit_code"], told) if has_ended else None,
    }
    return values | {"outcome": outcome_of(task | values)}


def _question(question: Json) -> Json:
    """Version 1 had only sentences."""
    question = {"held": False, "applies_draft": False, "offers": "", "words": "", **question}
    if "rows" in question:
        return question

    def messages(*sentences: str) -> tuple[Caveat, ...]:
        return tuple(Caveat("message", (sentence,)) for sentence in sentences if sentence)

    unlisted = (
        f"{counted(question['more_changes'], 'more change')}, not listed" if question["more_changes"] else ""
    )
    effect = Effect(
        _RELATIVE,
        question["previewed"],
        _changes(question["changes"], question["overwritten"]),
        exit_code=question["exit_code"],
        incomplete=messages(question["incomplete"]),
        alerts=messages(*question.get("alerts", ())),
        warnings=messages(*question["warnings"]),
        remarks=messages(unlisted, *question["caveats"]),
        undoable=question["undoable"],
    )
    return question | question_rows(effect, question["verdict"], question["reason"])


def account_of(end: Json) -> Json:
    """An `end` event does not say what went unwatched, so no changes are not told as none."""
    account = Account(
        _RELATIVE,
        _changes(end["changes"] or ()),
        unwatched=(),
        is_blind=end["changes"] is None,
        jobs=(),
        held=0,
        hosts=end.get("hosts", ()),
        impacts=[from_json(each, each["kind"], each["place"]) for each in end.get("beyond", ())],
    )
    shown = account_json(account)
    return shown if shown["may_have_changed"] or account.hosts else shown | {"rows": []}


def _result(event: Json) -> Json:
    ending = f"exit code {event['exit_code']}" if event["exit_code"] else event["status"]
    rows = [] if ending == "ran" else [Row(ending, "danger")]
    remarks = (Row(event[name], "quiet") for name in ("changes", "note") if name in event)
    return event | {"rows": rows_json([*rows, *remarks])}


def _undo(undo: Json) -> Json:
    restored = restored_rows(_changes(undo["changes"]), _RELATIVE, past=True, back=True)
    problems = (Row(problem, "caution") for problem in undo["problems"])
    return undo | {"rows": rows_json([_UNDONE[undo["status"]], *restored, *problems])}


def _changes(entries: Iterable[Json], overwritten: Collection[str] = ()) -> tuple[Change, ...]:
    """As far as `change_json` has kept them."""
    return tuple(
        Change(
            entry["kind"],
            os.path.join(_RELATIVE, entry["path"]),
            os.path.join(_RELATIVE, entry["from"]) if "from" in entry else None,
            entry.get("overwrites", False),
            replaced=entry["path"] in overwritten,
            role=entry.get("role", ""),
            facts=(Fact("message", entry["git"]),) if "git" in entry else (),
            impact=from_json(entry, "sqlite", database_files(entry["path"])[0])
            if "tables" in entry
            else None,
        )
        for entry in entries
    )
