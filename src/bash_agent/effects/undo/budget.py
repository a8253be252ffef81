"""Keeping a store within its budgets, and telling beforehand which steps that will cost."""

import textwrap
import time
from collections.abc import Iterator, Sequence

from bash_agent.effects.undo.database import Database, StepRow

_NAMED = 4


def steps_to_drop(database: Database, max_bytes: int, more_bytes: int) -> Iterator[StepRow]:
    """Those that must go, oldest first, if a new step adds `more_bytes`."""
    excess = database.size() + more_bytes - max_bytes
    held = database.bytes_held() if excess > 0 else {}
    for step in database.steps():
        if excess > 0 and step.number:
            yield step
            excess -= held.get(step.id, 0)


def prune(database: Database, max_bytes: int, max_seconds: float) -> list[StepRow]:
    """Drop the oldest steps until the budgets hold, but never the newest. Returns those dropped for size."""
    database.contents.sweep()
    steps, dropped = database.steps(), []
    newest = max((step.position for step in steps if step.has_changes), default=0)
    for step in steps[:-1]:
        is_recent = step.time > time.time() - max_seconds
        if is_recent and (step.position == newest or database.size() <= max_bytes):
            break
        database.drop_step(step.id)
        database.contents.sweep()
        if is_recent and step.number:
            dropped.append(step)
    return dropped


def named(steps: Sequence[tuple[int, str]]) -> str:
    """Steps, given by number and command, as part of a sentence."""
    names = [f"{number} ({textwrap.shorten(cmd[:200], 40, placeholder='...')})" for number, cmd in steps]
    if len(names) > _NAMED:
        return f"the {len(names)} oldest steps, from {names[0]} to {names[-1]}"
    return f"step{'s' * (len(names) > 1)} {', '.join(names)}"
