"""A task's undo and redo on its worker, and the record that each leaves."""

import contextlib
from collections.abc import Iterator
from typing import Any

from bash_agent.errors import UsageError
from bash_agent.service.database import Task
from bash_agent.service.outcomes import has_taken_effect
from bash_agent.transcript import archive
from bash_agent.transcript.record_file import RecordFile, read_records
from bash_agent.ui.text import flags_to_reach
from bash_agent.undo.kept import short_id
from bash_agent.undo.reversal import Outcome
from bash_agent.undo.selection import Selection
from bash_agent.undo.store import UndoStore, explained
from bash_agent.wording import undo as words
from bash_agent.wording.changes import change_json
from bash_agent.wording.tasks import rows_json
from bash_agent.wording.text import Row
from bash_agent.wording.undo import Direction

Json = dict[str, Any]
_MOST_LISTED, _COMMAND_CHARS = 1000, 300
_BLIND = "Undo did not watch every command to its end, so changes may remain."


def reverse(store: UndoStore, task: Task, direction: Direction, *, dry_run: bool) -> Json:
    transcript, selection = archive.path_of(task.conversation), Selection(turns=[task.trace_id])
    ends = (each for each in read_records(transcript) if each["type"] == "end")
    is_blind = direction == "undo" and any(
        each["trace_id"] == task.trace_id and each.get("changes") is None for each in ends
    )
    outcome = (store.undo if direction == "undo" else store.redo)(selection, dry_run=dry_run)
    if not dry_run and (note := words.note_for_model(outcome, direction, selection)):
        # For a reply. It is not worth failing for, if someone has the conversation open at a terminal.
        with contextlib.suppress(UsageError), contextlib.closing(RecordFile(transcript, {})) as file:
            file.append({"trace_id": task.trace_id, "type": "note", "text": note})
    workspace = store.workspace
    changes = [] if outcome.blockers else [change_json(each, workspace) for each in outcome.changes]
    problems = [
        *(f"{words.say_blocker(each, outcome)}: {each.cmd[:_COMMAND_CHARS]}" for each in outcome.blockers),
        *words.about_paths(outcome.conflicts, workspace),
        *words.say_problems(outcome, workspace),
    ]
    if changes:
        status = "partial" if problems or is_blind else "done"
    else:
        status = "failed" if problems else "nothing"
    rows = [*_rows(store, outcome, direction, task.worker, dry_run=dry_run)]
    if is_blind:
        problems.append(_BLIND)
        rows.append(Row(_BLIND, "caution"))
    elif outcome.may_remain and changes:
        problems.append(f"{words.MAY_REMAIN.capitalize()}.")
    problems += [f"Left alone: {each}" for each in words.about_paths(outcome.left_alone, workspace)]
    return {
        "status": status,
        "changes": changes[:_MOST_LISTED],
        "problems": problems[:_MOST_LISTED],
        "rows": rows_json(rows),
    }


def failure(direction: Direction, why: str) -> Json:
    rows = [Row(f"Could not {direction}: {why}", "danger")]
    return {"status": "failed", "changes": [], "problems": [why], "rows": rows_json(rows)}


def _rows(
    store: UndoStore, outcome: Outcome, direction: Direction, worker: str, *, dry_run: bool
) -> Iterator[Row]:
    if not outcome.steps:
        yield Row(f"There is nothing to {direction}.", "quiet")
        return
    label = words.say_outcome(outcome, direction, dry_run=dry_run)
    commands = [f"{each.cmd[:_COMMAND_CHARS]} (step {each.number})" for each in outcome.steps]
    yield Row(f"{label}:", "plain" if outcome.complete else "danger", commands)
    for each in outcome.blockers:
        yield Row(f"{words.say_blocker(each, outcome)}:", "danger", [each.cmd[:_COMMAND_CHARS]])
    if outcome.blockers:
        return
    workspace, changes = store.workspace, explained(store, outcome)
    yield from words.outcome_rows(outcome, changes, workspace, direction, past=not dry_run)
    yield from words.left_alone_rows(outcome, workspace)
    yield from words.afterword_rows(outcome, changes, workspace)
    if outcome.kept_id:
        how = f"bash-agent kept --restore {short_id(outcome.kept_id)}"
        yield Row(f"{words.say_kept(store.max_days)}, on {worker}:", "quiet", [how])
    step = outcome.steps[0].number if len(outcome.steps) == 1 else "STEP"
    again = f"bash-agent {direction} {step}{flags_to_reach(workspace, 'local', None)}"
    if outcome.conflicts:
        yield Row(f"to go ahead, and keep your versions too, on {worker}:", "quiet", [f"{again} --force"])
    if any(not each.is_done and not each.problem for each in outcome.remotes):
        yield Row(f"to {direction} what lies beyond files, on {worker}:", "quiet", [f"{again} --remote"])


def recorded(task: Task, direction: Direction, new: Json) -> Json:
    """The task's new `undo` and `redo`. A later try never hides what an earlier one did, or kept."""
    earlier = getattr(task, direction)
    if not has_taken_effect(new):
        return {} if has_taken_effect(earlier) else {direction: new}
    is_next_part = earlier and earlier["status"] == "partial"
    if is_next_part and (direction == "redo" or not has_taken_effect(task.redo)):
        new = new | {name: earlier[name] + new[name] for name in ("changes", "rows")}
    if direction == "undo":
        return {"undo": new, "redo": None}
    return {"redo": new, "undo": None if new["status"] == "done" else task.undo}
