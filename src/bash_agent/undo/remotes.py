"""The parts of steps that lie beyond files: storing them, and taking them back."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bash_agent.cancel import Cancel
from bash_agent.core import Caveat, Impact
from bash_agent.undo import schema
from bash_agent.undo.database import Database, StepRow
from bash_agent.undo.kept import KeptWriter

if TYPE_CHECKING:
    from bash_agent.beyond.interface import RemoteChange
    from bash_agent.beyond.kinds import Kinds

_REHEARSAL_SECONDS = 20


@dataclass(frozen=True)
class RemoteOutcome:
    """Of one change beyond files, in an undo or a redo."""

    id: int
    step: int | None
    impact: Impact
    """What the command had done."""
    is_done: bool = False
    """Or would be, in a dry run."""
    problem: Caveat | None = None
    """Why it is not. None if it only lacks its own yes."""
    remarks: tuple[Caveat, ...] = ()


class _Row(NamedTuple):
    id: int
    step: StepRow
    impact: Impact
    cwd: str


class Remotes:
    """Does its work while the store is locked."""

    def __init__(self, database: Database, store: Path) -> None:
        self._database, self._run, self._store = database, database.connection.execute, store

    def new_file(self, step: int) -> Path:
        """For a copy, which goes when the step does."""
        (folder := self._store / "held").mkdir(mode=0o700, exist_ok=True)
        (folder := folder / f"remote-{os.urandom(8).hex()}").mkdir(mode=0o700)
        (file := folder / "copy").touch(mode=0o600)
        self._hold(step, file)
        return file

    def _hold(self, step: int, file: Path) -> None:
        self._database.contents.hold(step, [(str(file.relative_to(self._store)), True, False)])

    def put(self, step: int, changes: Iterable["RemoteChange"], cwd: str) -> None:
        """In place of those that the step has, and of their copies."""
        self._run("DELETE FROM remotes WHERE step = ?", (step,))
        for each in changes:
            copy = each.copy and os.path.relpath(each.copy, self._store)
            impact, address = schema.dump(each.impact), json.dumps(each.address)
            self._run(
                "INSERT INTO remotes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, 0)",
                (step, impact, address, each.old, each.new, copy, json.dumps(cwd)),
            )
            if copy:
                self._hold(step, self._store / copy)

    def _rows(self, steps: Sequence[StepRow], *, back: bool) -> list[_Row]:
        query = "SELECT id, impact, cwd FROM remotes WHERE step = ? AND (undone > 0) != ? ORDER BY id"
        rows = [
            _Row(number, step, schema.load_impact(impact), json.loads(cwd))
            for step in steps
            for number, impact, cwd in self._run(query, (step.id, back)).fetchall()
        ]
        return rows[::-1] if back else rows

    def waiting(self, steps: Sequence[StepRow], *, back: bool) -> list[RemoteOutcome]:
        """In the order in which they would be taken."""
        return [RemoteOutcome(row.id, row.step.number, row.impact) for row in self._rows(steps, back=back)]

    def reverse(
        self,
        steps: Sequence[StepRow],
        agreed: Sequence[int],
        kinds: "Kinds",
        kept: KeptWriter,
        *,
        back: bool,
        force: bool,
    ) -> Iterator[RemoteOutcome]:
        """Those that have had their own yes. The others are only listed."""
        from bash_agent.beyond.interface import Unable  # noqa: PLC0415 - the sandbox, which few undos need

        for row in self._rows(steps, back=back):
            told = dict(kept.sizes)
            try:
                remarks = (
                    self._reverse(row, kinds, kept, back=back, force=force) if row.id in agreed else None
                )
            except Unable as error:
                kept.sizes = told  # nothing was replaced, although a copy may be kept
                yield RemoteOutcome(row.id, row.step.number, row.impact, problem=error.why)
            else:
                yield RemoteOutcome(
                    row.id, row.step.number, row.impact, remarks is not None, remarks=tuple(remarks or ())
                )

    def _reverse(
        self, row: _Row, kinds: "Kinds", kept: KeptWriter, *, back: bool, force: bool
    ) -> Sequence[Caveat]:
        from bash_agent.beyond.interface import RemoteChange, Reversing  # noqa: PLC0415 - as above

        query = "SELECT address, old, new, copy FROM remotes WHERE id = ?"
        address, old, new, copy = self._run(query, (row.id,)).fetchone()
        wanted, present = (old, new) if back else (new, old)
        change = RemoteChange(
            row.impact, json.loads(address), wanted, present, copy and str(self._store / copy)
        )
        with contextlib.ExitStack() as stack:
            spare = Path(f"{change.copy}.replaced" if copy else self._store / "replaced")
            stack.callback(spare.unlink, missing_ok=True)
            lent = Reversing(
                force,
                spare,
                lambda name: kept.adopt(spare, _free_name(f"{row.cwd}/{name}", kept)),
                lambda: kinds.rehearse_anew(row.step.cmd, row.cwd, _REHEARSAL_SECONDS, Cancel()),
            )
            made, remarks = kinds.by_name[row.impact.kind].reverse(change, lent)
            if spare.exists():
                spare.replace(change.copy)
                self._hold(row.step.id, Path(change.copy))
        self._run(
            "UPDATE remotes SET undone = ? WHERE id = ?", (self._database.tick() if back else 0, row.id)
        )
        # The neighbouring steps expect the place as it was, and must now know it as it was made again.
        for column in ("old", "new"):
            self._run(
                f"UPDATE remotes SET {column} = ? WHERE {column} = ? AND address = ?", (made, wanted, address)
            )
        self._database.connection.commit()
        return remarks

    def conclude(
        self, steps: Sequence[StepRow], outcomes: Sequence[RemoteOutcome], *, back: bool, force: bool
    ) -> None:
        """Once the files have been taken too. A step stays the next to undo while a part of it can be."""
        clock = max(self._database.last_undone().values(), default=0)
        for each in outcomes if back else ():
            if each.is_done:  # so that one redo follows
                self._run("UPDATE remotes SET undone = ? WHERE id = ?", (clock, each.id))
        hopeless = {each.id for each in outcomes if each.problem and force}
        for step in [each for each in self._database.steps() if each.id in {step.id for step in steps}]:
            if (left := {row.id for row in self._rows([step], back=True)}) and step.state == "undone":
                self._database.set_state(step.id, "skipped" if left <= hopeless else "done")


def as_if_done(outcomes: Iterable[RemoteOutcome], agreed: Sequence[int]) -> list[RemoteOutcome]:
    return [replace(each, is_done=each.id in agreed) for each in outcomes]


def _free_name(path: str, kept: KeptWriter) -> str:
    """Undoing several steps keeps the versions between them."""
    return f"{path}.{len(kept.sizes)}" if path in kept.sizes else path
