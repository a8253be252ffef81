"""Keeping a store within its budgets. Nothing of the last day goes for that but what is spare."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence

from bash_agent.changes.summary import is_folded
from bash_agent.core import Caveat, Change
from bash_agent.sandbox.recording.backups import CHEAP_COPY_BYTES
from bash_agent.undo.database import Database, Entry, StepRow

DAY_SECONDS = 86_400
_LEAST_ROOM, _WORTH_DROPPING = 0.1, 0.01
"""Parts of the size budget."""


def room(database: Database, max_bytes: int) -> int:
    """How much a command may copy unasked. Small edits go on when the budget is spent."""
    pinned = database.held_bytes(time.time() - DAY_SECONDS, copies=True)
    return max(max_bytes - pinned, int(max_bytes * _LEAST_ROOM))


def spare_files(
    database: Database, step: int, entries: Mapping[str, Entry], changes: list[Change], workspace: str
) -> set[str]:
    """The held files that tools can make again, or that an earlier step of the same turn made."""
    spare, earlier = set(), database.earlier_in_turn(step)
    for change in changes:
        if not (old := entries[change.path].old) or not old.held:
            continue
        if change.role in ("cache", "ignored") and is_folded(change, workspace):
            spare.add(old.held)
        elif old.size >= CHEAP_COPY_BYTES and earlier and not change.role:
            found = (database.entries(each, [change.path]).get(change.path) for each in earlier)
            made = next(((each, entry) for each, entry in zip(earlier, found, strict=True) if entry), None)
            if made and _was_made(database, *made, old.identity):
                spare.add(old.held)
    return spare


def _was_made(database: Database, step: int, entry: Entry, identity: tuple[int, ...]) -> bool:
    """Not if the step only moved it there or added to it, and so needs it for its own undo."""
    if entry.undone or entry.doubt or not entry.new or entry.new.identity != identity:
        return False
    olds = (
        each.old for each in database.entries(step).values() if each.old and each.old.inode == identity[0]
    )
    return all((old.held or old.content) and not old.shared and old.identity != identity for old in olds)


def prune(
    database: Database, max_bytes: int, max_seconds: float, *, needs_snapshot: bool
) -> Iterator[Caveat]:
    """Yields what went for the size budget. The newest step stays whole."""
    now, contents = time.time(), database.contents
    contents.sweep()
    steps = database.steps()
    newest = max((step.position for step in steps if step.has_changes), default=0)
    if not (needs_snapshot or database.steps(running=True)) and database.size() > max_bytes:
        database.snapshot.clear()
        contents.sweep()
    dropped, thinned = [], []
    # A turn goes whole, or its undo would pass for complete.
    turns = [[*turn] for _, turn in itertools.groupby(steps, key=lambda step: step.turn or step.id)]
    for turn in turns[:-1]:
        is_expired = turn[-1].time <= now - max_seconds
        may_go = turn[-1].time <= now - DAY_SECONDS and all(step.position != newest for step in turn)
        if not (is_expired or (may_go and database.size() > max_bytes)):
            break
        for step in turn:
            database.drop_step(step.id)
        contents.sweep()
        dropped += [step for step in turn if step.number and not is_expired]
    # What was deleted today may exceed the budget by itself, and is no reason to give up anything else.
    excess = database.size() - database.held_bytes(now - DAY_SECONDS, copies=False) - max_bytes
    spare = database.spare_bytes() if excess > 0 else {}
    for step in steps:
        if excess > 0 and step.position != newest and spare.get(step.id, 0) >= max_bytes * _WORTH_DROPPING:
            database.drop_spare(step.id)
            contents.sweep()
            excess -= spare[step.id]
            thinned.append(step)
    if dropped:
        yield _about("store.dropped", dropped)
    if thinned:
        yield _about("store.thinned", thinned)


def _about(kind: str, steps: Sequence[StepRow]) -> Caveat:
    return Caveat(kind, causes=tuple(Caveat("step", (step.cmd[:200],), step.number or 0) for step in steps))
