"""Which steps, and which of their paths, an undo, a redo or a diff is about."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bash_agent.changes import places
from bash_agent.core import Change
from bash_agent.errors import UsageError
from bash_agent.undo.contents import Contents
from bash_agent.undo.database import Database, Entry, StepRow
from bash_agent.undo.groups import Groups


@dataclass(frozen=True)
class Selection:
    """With nothing set: the last step for undo, and what was last undone for redo."""

    step: int | None = None
    last_turn: bool = False
    turns: Sequence[str] | None = None
    path: str | None = None
    """Absolute. Only this file or folder of the chosen steps; by itself, of the last step that changed it."""
    conversations: Sequence[str] | None = None
    """Unless a step or a path is given, only these conversations' steps are considered."""
    with_doubts: bool = False
    """The user has said that the changes in doubt are to go too."""
    remotes: Sequence[int] = ()
    """The changes beyond files that have had their own yes, by their ids."""


@dataclass
class Chosen:
    steps: list[StepRow] = field(default_factory=list)
    """Oldest first."""
    undone_at: int | None = None
    """Only the changes that one undo took back."""
    unrecorded: StepRow | None = None
    """A later command, of which nothing can be undone. The user may have meant that one."""
    next: StepRow | None = None
    """The step that the user may want instead, when none is chosen."""
    unsaved: list[StepRow] = field(default_factory=list)
    """Commands of the chosen turn that are known to have left no step."""


def choose(database: Database, selection: Selection, *, back: bool) -> Chosen:
    every = database.steps()
    own = [
        step
        for step in every
        if selection.conversations is None or step.conversation in selection.conversations
    ]
    if selection.step is not None:
        if not (steps := [step for step in every if step.number == selection.step]):
            raise UsageError(f"There is no step {selection.step}. bash-agent changes lists the steps.")
        return Chosen(steps)
    if selection.turns is not None:
        return Chosen([step for step in every if step.turn in selection.turns and step.number])
    if selection.path and not selection.last_turn:
        having = (step for step in reversed(every) if _has_changed(database, step, selection.path, back=back))
        return Chosen([step] if (step := next(having, None)) else [])
    if not back and not selection.last_turn:
        return _last_undone(database, own)
    last = _last(own, back=back)
    if last is None:
        return Chosen(
            unrecorded=None if selection.last_turn else _unrecorded(database, own, None),
            next=_last(every, back=back),
        )
    if selection.last_turn:
        turn = [step for step in own if step == last or (last.turn and step.turn == last.turn)]
        unsaved = [step for step in turn if back and step.missed and not step.number and not selection.path]
        return Chosen([step for step in turn if step.number], unsaved=unsaved)
    if unrecorded := _unrecorded(database, own, last):
        return Chosen(unrecorded=unrecorded, next=last)
    return Chosen([step for step in every if step == last or (last.attempt and step.attempt == last.attempt)])


def _last(steps: list[StepRow], *, back: bool) -> StepRow | None:
    state = "done" if back else "undone"
    return next(
        (step for step in reversed(steps) if step.has_changes and (step.attempt or step.state == state)), None
    )


def _unrecorded(database: Database, steps: list[StepRow], last: StepRow | None) -> StepRow | None:
    """A command after `last` that left nothing to undo, and that the user may mean instead of `last`."""
    later = steps[steps.index(last) + 1 :] if last else steps
    if (
        later
        and not later[-1].has_changes
        and later[-1].position > max(database.last_undone().values(), default=0)
    ):
        return later[-1]
    # On the way back through the steps, only a command of another request than `last` is a reason to stop.
    between = itertools.takewhile(lambda step: not step.has_changes, later)
    others = [step for step in between if last and not (step.turn and step.turn == last.turn)]
    return others[-1] if others else None


def _last_undone(database: Database, steps: list[StepRow]) -> Chosen:
    """A new step ends the chain of redos. An undone step can still be redone by its number."""
    undone = database.last_undone()
    clocks = {step: step.attempt or undone.get(step.id, 0) for step in steps}
    latest = max(clocks.values(), default=0)
    if latest < max((step.position for step in steps if step.has_changes), default=1):
        return Chosen(next=_last(steps, back=False))
    return Chosen([step for step in steps if clocks[step] == latest], latest)


def _has_changed(database: Database, step: StepRow, path: str, *, back: bool) -> bool:
    named = [
        each for change in database.changes(step.id) for each in change.paths if places.within(each, path)
    ]
    return any(
        step.attempt or bool(entry.undone) != back for entry in database.entries(step.id, named).values()
    )


def narrowed(
    entries: Mapping[str, Entry], changes: Sequence[Change], paths: Sequence[str], contents: Contents
) -> set[str]:
    """A step's paths within `paths`, with the other ends of their moves and the rest of their groups."""
    groups = Groups(entries, contents)
    moves = [set(change.paths) for change in changes if change.source]
    chosen = {each for each in entries if places.within_any(each, paths)}
    size = 0
    while size < (size := len(chosen)):
        touched = {groups.of(each) for each in chosen} - {None}
        if touched:
            chosen |= {each for each in entries if groups.of(each) in touched}
        chosen.update(*(ends for ends in moves if not chosen.isdisjoint(ends)))
    return chosen & entries.keys()
