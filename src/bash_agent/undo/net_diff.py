"""What some steps changed, taken together, as a diff."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from bash_agent.changes import places
from bash_agent.changes.change import Change
from bash_agent.changes.diffs import MAX_FILE_BYTES, Edit
from bash_agent.changes.meaning import explain
from bash_agent.undo.database import Database, Entry, StepRow
from bash_agent.undo.goals import Goal, Hop
from bash_agent.undo.stored_sides import StoredSides


def net_effect(
    database: Database, steps: list[StepRow], workspace: str, *, with_undone: bool
) -> tuple[list[Change], list[Edit]]:
    hops = defaultdict(list)
    for step in steps:
        for path, entry in database.entries(step.id).items():
            if entry.maker != "other" and (with_undone or not entry.undone):
                hops[path].append(Hop(entry.old, entry.new))
    entries = {}
    for path, chain in hops.items():
        goal = Goal.across(chain)
        goal.found = goal.expected
        # Merging leaves out what the user did to the file between two of the steps.
        entries[path] = Entry(goal.expected, (goal.merged(database.contents) or goal).wanted)
    sides = StoredSides(entries, database.contents)
    changes = explain(sides.changes(), sides)
    return changes, list(_edits(changes, entries, sides, workspace))


def _edits(
    changes: list[Change], entries: Mapping[str, Entry], sides: StoredSides, workspace: str
) -> Iterator[Edit]:
    def read(path: str, *, new: bool) -> bytes | None:
        is_small = (sides.after if new else sides.before)[path].size <= MAX_FILE_BYTES
        return sides.read(path, MAX_FILE_BYTES, new=new) if is_small else None

    for change in changes:
        old, new = entries[change.path][:2]
        if change.is_folder or change.is_folded(workspace) or (change.source and not change.overwrites):
            continue
        old = None if change.kind == "created" else old
        new = None if change.kind == "deleted" else new
        if all(side.is_file for side in (old, new) if side) and not (old and new and old.same_content(new)):
            name = places.shown(change.path, workspace).lstrip("/")
            yield Edit(
                f"a/{name}" if old else "/dev/null",
                f"b/{name}" if new else "/dev/null",
                read(change.path, new=False) if old else b"",
                read(change.path, new=True) if new else b"",
            )
