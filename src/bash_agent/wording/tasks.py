"""Rows for the task service's JSON, which its page and `bash-agent tasks` only style."""

import os
from collections.abc import Collection, Iterable
from typing import Any

from bash_agent.changes.sqlite.files import database_files
from bash_agent.core import Caveat, Change, Effect, Fact, Verdict
from bash_agent.wording.changes import change_rows, restored_rows
from bash_agent.wording.effects import limit_rows, remark_rows, say_hosts
from bash_agent.wording.impacts import from_json, impact_rows
from bash_agent.wording.text import Row, counted, first_lines

Json = dict[str, Any]
_MOST_ITEMS = 1000
_UNDONE: dict[str, Row] = {
    "queued": Row("The undo is queued, and will be done when the worker can.", "caution"),
    "done": Row("Undone.", "new"),
    "partial": Row("Only partly undone.", "danger"),
    "failed": Row("Could not undo.", "danger"),
    "nothing": Row("There is nothing to undo.", "quiet"),
}
_RELATIVE = "/\0"
"""Paths in JSON are relative to a workspace whose name is not known here. No real path starts so."""


def question_rows(effect: Effect, verdict: str, reason: str, *, is_held: bool = False) -> Json:
    """The fields of a question that hold rows: those above its diff, and those below."""
    why = Row(reason, "caution" if is_held or verdict == Verdict.UNLISTED else "quiet")
    above = [*limit_rows(effect, whole=True), why, *change_rows(effect.changes, effect.workspace, whole=True)]
    return {"rows": rows_json(above), "last_rows": rows_json(remark_rows(effect))}


def with_question_rows(question: Json) -> Json:
    """A question that an older worker stored has only sentences."""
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


def account_rows(end: Json) -> Json:
    """The fields with rows that an `end` event gains: its changes, and what follows them."""
    hosts = [Row(say_hosts(end["hosts"]), "quiet")] if end.get("hosts") else []
    changes = change_rows(_changes(end.get("changes") or ()), _RELATIVE, past=True, whole=True)
    beyond = (from_json(each, each["kind"], each["place"]) for each in end.get("beyond", ()))
    return {
        "rows": rows_json([*impact_rows(beyond, _RELATIVE, past=True, whole=True), *changes]),
        "last_rows": rows_json(hosts),
    }


def undo_rows(undo: Json) -> list[Json]:
    restored = restored_rows(_changes(undo.get("changes", ())), _RELATIVE, past=True, back=True)
    problems = (Row(problem, "caution") for problem in undo.get("problems", ()))
    return rows_json([_UNDONE[undo["status"]], *restored, *problems])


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


def rows_json(rows: Iterable[Row]) -> list[Json]:
    return [
        {"text": "  " * row.depth + row.text, "tone": row.tone, "items": first_lines(row.items, _MOST_ITEMS)}
        for row in rows
    ]
