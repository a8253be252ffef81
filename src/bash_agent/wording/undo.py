"""What came of an undo or a redo, in words."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from bash_agent.changes import places
from bash_agent.changes.summary import is_folded
from bash_agent.core import Caveat, Change, Impact
from bash_agent.undo.reversal import Outcome, StepName
from bash_agent.undo.selection import Selection
from bash_agent.wording.caveats import say
from bash_agent.wording.changes import restored_rows
from bash_agent.wording.impacts import say_place
from bash_agent.wording.text import Row, Tone, counted, first_few, first_lines, near

Direction = Literal["undo", "redo"]
MAY_REMAIN = "other folders were not watched, so any changes there remain"
_PAST = {"undo": "Undid", "redo": "Redid"}
_NAMED = 20
_QUESTIONS = {
    "push": {
        "undo": "Others may have fetched that meanwhile. Push the old refs back to {}?",
        "redo": "Push that to {} again?",
    },
    "postgres": dict.fromkeys(_PAST, "Restore {} from its dump? What that replaces is kept."),
}


def say_outcome(outcome: Outcome, direction: Direction, *, dry_run: bool) -> str:
    """The words before each of its commands."""
    if outcome.complete:
        return f"Would {direction}" if dry_run else _PAST[direction]
    if not outcome.has_changed:
        return f"Could not {direction}"
    return f"Would partly {direction}" if dry_run else f"Partly {_PAST[direction].lower()}"


def say_blocker(step: StepName, outcome: Outcome) -> str:
    is_later = (step.number or 0) > (outcome.steps[-1].number or 0)
    return "a later step depends on it" if is_later else "it needs an undone step"


def say_kept(days: int) -> str:
    return f"what this replaced is kept for {counted(days, 'day')}"


def about_paths(reasons: Mapping[str, Caveat], workspace: str) -> list[str]:
    """Such as "a.txt has changed since"."""
    return [f"{places.shown(path, workspace)} {say(reasons[path], workspace)}" for path in sorted(reasons)]


def say_problems(outcome: Outcome, workspace: str) -> list[str]:
    missed = (say(each, workspace) for each in outcome.missed)
    left = (
        f"{say_place(each.impact)} is left as it is"
        + (f": {say(each.problem, workspace)}" if each.problem else "")
        for each in outcome.remotes
        if not each.is_done
    )
    return [*about_paths(outcome.problems, workspace), *missed, *dict.fromkeys(left)]


def ask_about(impact: Impact, direction: Direction) -> str:
    """The question that is a change's own yes."""
    return _QUESTIONS[impact.kind][direction].format(impact.place)


def remote_rows(outcome: Outcome, direction: Direction, *, past: bool) -> Iterator[Row]:
    """What has been taken back beyond files."""
    state = "as it was before" if direction == "undo" else "as the command left it"
    done = [each for each in outcome.remotes if each.is_done]
    for place in dict.fromkeys(say_place(each.impact) for each in done):
        yield Row(f"{'put' if past else 'puts'} {place} back {state}")
        remarks = {remark for each in done if say_place(each.impact) == place for remark in each.remarks}
        yield from (Row(say(each, ""), "caution", depth=1) for each in remarks)


def path_rows(reasons: Mapping[str, Caveat], workspace: str, tone: Tone, lead: str = "") -> list[Row]:
    return _rows([lead + each for each in about_paths(reasons, workspace)], tone)


def outcome_rows(
    outcome: Outcome, changes: Sequence[Change], workspace: str, direction: Direction, *, past: bool
) -> Iterator[Row]:
    """What went back, and what did not simply do so. `changes` are the outcome's, with their roles."""
    yield from remote_rows(outcome, direction, past=past)
    yield from restored_rows(changes, workspace, past=past, back=direction == "undo")
    merged = [f"{near(path, workspace)} is merged: later edits stay" for path in outcome.merged]
    conflicts = [f"conflict: {each}" for each in about_paths(outcome.conflicts, workspace)]
    yield from _rows(merged, "plain")
    yield from _rows([*conflicts, *say_problems(outcome, workspace)], "danger")


def left_alone_rows(outcome: Outcome, workspace: str) -> list[Row]:
    return path_rows(outcome.left_alone, workspace, "caution", "left alone: ")


def afterword_rows(outcome: Outcome, changes: Sequence[Change], workspace: str) -> Iterator[Row]:
    """What undo cannot be sure of."""
    if outcome.may_remain:
        yield Row(MAY_REMAIN, "caution")
    folded = {change.path for change in changes if is_folded(change, workspace)}
    if unsure := [near(path, workspace) for path in outcome.unsure if path not in folded]:
        yield Row(
            f"taken for the command's, as no preview said otherwise: {first_few(unsure, _NAMED)}", "quiet"
        )


def _rows(lines: Sequence[str], tone: Tone) -> list[Row]:
    return [Row(line, tone) for line in first_lines(lines, _NAMED)]


def note_for_model(outcome: Outcome, direction: Direction, selection: Selection) -> str | None:
    """Its paths are absolute, since the shell may be anywhere when the model reads it."""
    if not outcome.has_changed:
        return None
    paths = (path for change in outcome.changes for path in change.paths)
    names = [*dict.fromkeys(re.sub(r"(?s)(?<=/\.git/).*", "", path) for path in paths)]
    listed = first_few(names, _NAMED)
    extent = f" for {selection.path} alone" if selection.path else "" if outcome.complete else " in part"
    commands = "\n".join(step.cmd[:500] for step in outcome.steps[:_NAMED])
    subject = "this command" if len(outcome.steps) == 1 else f"these {len(outcome.steps)} commands"
    told = [f"That changed {counted(len(names), 'file')}: {listed}"] if names else []
    told += (f"That {row.text}." for row in remote_rows(outcome, direction, past=True) if not row.depth)
    told += dict.fromkeys(
        f"{say_place(each.impact)} is left as it is." for each in outcome.remotes if not each.is_done
    )
    changed = "\n".join(told)
    return f"I used {direction}{extent} on {subject}: {commands}\n{changed}"
