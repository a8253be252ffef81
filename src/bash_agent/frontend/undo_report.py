"""Undoing, redoing and listing changes, with what the user and the model are told of it."""

import time
from typing import Literal

from bash_agent.effects.changes import format_size
from bash_agent.effects.undo import Outcome, UndoStore
from bash_agent.ui.screen import Screen
from bash_agent.ui.text import clipped, one_line, short_path

Direction = Literal["undo", "redo"]
_PAST = {"undo": "Undid", "redo": "Redid"}
_NAMED = 20


def restore(store: UndoStore, direction: Direction, screen: Screen, *, force: bool, how: str) -> Outcome:
    outcome = (store.undo if direction == "undo" else store.redo)(force=force)
    if outcome.cmd is None:
        screen.print(f"There is nothing to {direction}.")
    else:
        done = _PAST[direction] if outcome.complete else f"Partly {_PAST[direction].lower()}"
        label = done if outcome.complete or outcome.changes else f"Could not {direction}"
        screen.print(clipped(f"{label}: {one_line(outcome.cmd[:300])}", screen.console.width))
        screen.restored(outcome.changes)
    lines = [f"conflict: {one_line(conflict)}" for conflict in outcome.conflicts]
    lines += map(one_line, outcome.problems)
    for line in lines[:_NAMED] + [f"and {len(lines) - _NAMED} more"] * (len(lines) > _NAMED):
        screen.print(f"  {line}", "red")
    for path in outcome.kept:
        screen.print(f"  your version is kept as {short_path(path, screen.workspace)}", "yellow")
    if outcome.conflicts:
        screen.say(f"{how} --force goes ahead, and keeps your versions too.")
    return outcome


def note_for_model(outcome: Outcome, direction: Direction, workspace: str) -> str | None:
    if not outcome.cmd or not outcome.changes:
        return None
    paths = ", ".join(short_path(change.path, workspace) for change in outcome.changes[:_NAMED])
    extent = "" if outcome.complete else " in part"
    return f"I used {direction}{extent} on this command: {outcome.cmd[:500]}\nThese files changed: {paths}"


def list_changes(store: UndoStore, screen: Screen, *, clear: bool) -> None:
    if clear:
        screen.print(f"Freed {format_size(store.clear())}. Nothing can be undone now.")
        return
    for number, step in enumerate(steps := store.steps(), 1):
        when = time.strftime("%b %d %H:%M", time.localtime(step.time))
        line = f"{number}  {when}  {'(undone) ' * step.undone}{one_line(step.cmd[:300])}"
        screen.print(clipped(line, screen.console.width), "bold")
        screen.changes(step.changes, past=True)
    screen.say(
        f"The undo store holds {format_size(store.size())}; --clear frees it."
        if steps
        else "No changes to undo."
    )
