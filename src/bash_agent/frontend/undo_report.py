"""Undoing, redoing and listing changes, with what the user and the model are told of it."""

import contextlib
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from bash_agent.changes.change import Change, format_size
from bash_agent.errors import UsageError
from bash_agent.gate.account import as_recorded
from bash_agent.ui.diffs import coloured_diff
from bash_agent.ui.screen import Screen
from bash_agent.ui.text import clipped, counted, flags_to_reach, one_line, short_path
from bash_agent.undo.kept import short_id
from bash_agent.undo.reversal import Outcome, StepName
from bash_agent.undo.selection import Selection
from bash_agent.undo.store import UndoStore
from bash_agent.undo.terms import UndoError

if TYPE_CHECKING:
    from bash_agent.remote.stand_ins import FarStore

Direction = Literal["undo", "redo"]
_PAST = {"undo": "Undid", "redo": "Redid"}
_NAMED = 20
_WORTH_FREEING_BYTES = 10_000_000


def selection_of(
    step: str | None,
    *,
    turn: bool = False,
    path: str | None = None,
    conversations: Sequence[str] | None = None,
) -> Selection:
    """`step` is as typed: a number, or the word turn."""
    if step not in (None, "turn") and not (step and step.isdecimal() and len(step) < 19):
        raise UsageError(f"{str(step)[:40]} is not a step's number. For one file or folder, use --path.")
    number = None if step is None or step == "turn" else int(step)
    if turn and number is not None:
        raise UsageError("Give a step or --turn, not both.")
    return Selection(number, turn or step == "turn", path=path, conversations=conversations)


def note_for_model(outcome: Outcome, direction: Direction, selection: Selection) -> str | None:
    """Its paths are absolute, since the shell may be anywhere when the model reads it."""
    if not outcome.changes:
        return None
    paths = (path for change in outcome.changes for path in change.paths)
    names = [*dict.fromkeys(re.sub(r"(?s)(?<=/\.git/).*", "", path) for path in paths)]
    listed = ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
    extent = f" for {selection.path} alone" if selection.path else "" if outcome.complete else " in part"
    commands = "\n".join(step.cmd[:500] for step in outcome.steps[:_NAMED])
    subject = "this command" if len(outcome.steps) == 1 else f"these {len(outcome.steps)} commands"
    changed = f"That changed {counted(len(names), 'file')}: {listed}"
    return f"I used {direction}{extent} on {subject}: {commands}\n{changed}"


@dataclass
class UndoReport:
    store: "UndoStore | FarStore"
    screen: Screen
    prefix: str
    """What the user types before `undo`: a slash, or the program's name."""
    target: str
    here: str | None = None
    """The folder of the user's shell, if it is known."""
    confirm: Callable[[str], bool] | None = None
    """Asks the user, where one can be asked."""

    def restore(self, direction: Direction, selection: Selection, *, force: bool, dry_run: bool) -> Outcome:
        act = self.store.undo if direction == "undo" else self.store.redo
        if direction == "undo" and not (force or dry_run):
            selection = self.with_answer(selection)
        outcome = act(selection, force=force, dry_run=dry_run)
        if outcome.steps:
            self.show(outcome, direction, dry_run=dry_run)
            self._advise(outcome, direction, selection)
        else:
            self._show_nothing(outcome, direction, selection)
        return outcome

    def with_answer(self, selection: Selection) -> Selection:
        """List the changes in doubt, if there are any, and ask whether they are to go too."""
        if not (self.confirm and (doubts := self.store.undo(selection, dry_run=True).doubts)):
            return selection
        self.screen.print("Undo cannot tell that the command alone made these changes:")
        self._some(doubts, "yellow")
        return replace(selection, with_doubts=self.confirm("Take them back too? What that replaces is kept."))

    def command(self, words: str) -> str:
        flags = "" if self.prefix == "/" else flags_to_reach(self.store.workspace, self.target, self.here)
        return f"{self.prefix}{words}{flags}"

    def kept_command(self, words: str) -> str:
        """It has no slash command, and all of a machine's workspaces share what is kept."""
        workspace = self.store.workspace
        return f"bash-agent kept {words}{flags_to_reach(workspace, self.target, here=workspace)}"

    def _line(self, text: str, style: str = "") -> None:
        self.screen.print(clipped(text, self.screen.console.width), style)

    def _step(self, label: str, step: StepName, style: str = "") -> None:
        number = f"  (step {step.number})" if step.number else ""
        # The label may be a command to type, which must stay whole.
        width = max(self.screen.console.width - len(number), len(label) + 20)
        line = clipped(f"{label}: {one_line(step.cmd[:300])}", width)
        self.screen.print(line + number, style)

    def _some(self, lines: Sequence[str], style: str) -> None:
        for line in [*lines[:_NAMED], *[f"and {len(lines) - _NAMED} more"] * (len(lines) > _NAMED)]:
            self.screen.say(one_line(line), style, indent=2)

    def _short(self, path: str) -> str:
        return short_path(path, self.store.workspace)

    def _show_nothing(self, outcome: Outcome, direction: Direction, selection: Selection) -> None:
        if outcome.unrecorded and outcome.is_users_own:
            self._step("The last command was yours, and undo saved nothing of it", outcome.unrecorded)
        elif outcome.unrecorded:
            self._step("The last command cannot be undone", outcome.unrecorded)
            self.screen.say("undo saved nothing that it is known to have changed", indent=2)
            self._show_left_alone(outcome, outcome.unrecorded)
        elif selection.path:
            self.screen.print(f"There is nothing to {direction} in {self._short(selection.path)}.")
        elif selection.step is not None:
            self.screen.print(f"There is nothing to {direction} in step {selection.step}.")
        else:
            here = " in this conversation" if selection.conversations is not None and outcome.next else ""
            self.screen.print(f"There is nothing to {direction}{here}.")
        if outcome.next:
            self._step(
                f"{self.command(f'{direction} {outcome.next.number}')} would {direction}", outcome.next
            )

    def show(self, outcome: Outcome, direction: Direction, *, dry_run: bool) -> None:
        label = f"Would {direction}" if dry_run else _PAST[direction]
        if not outcome.complete:
            partly = f"Would partly {direction}" if dry_run else f"Partly {_PAST[direction].lower()}"
            label = partly if outcome.changes else f"Could not {direction}"
        for step in outcome.steps:
            self._step(label, step)
        if outcome.blockers:
            for step in outcome.blockers[:_NAMED]:
                is_later = (step.number or 0) > (outcome.steps[-1].number or 0)
                self._step(
                    "  a later step depends on it" if is_later else "  it needs an undone step", step, "red"
                )
            return
        changes = self._explained(outcome.changes, outcome.steps)
        self.screen.restored(changes, past=not dry_run, back=direction == "undo")
        self._some([f"{self._short(path)} is merged: later edits stay" for path in outcome.merged], "")
        self._some([*(f"conflict: {conflict}" for conflict in outcome.conflicts), *outcome.problems], "red")
        self._show_left_alone(outcome, outcome.steps[0])
        if outcome.limit:
            self.screen.say(outcome.limit, "yellow", indent=2)
        folded = {change.path for change in changes if change.is_folded(self.store.workspace)}
        if unsure := [path for path in outcome.unsure if path not in folded]:
            names = ", ".join(map(self._short, unsure[:_NAMED]))
            more = f" and {len(unsure) - _NAMED} more" * (len(unsure) > _NAMED)
            self.screen.say(f"taken for the command's, as no preview said otherwise: {names}{more}", indent=2)
        for path in outcome.kept:
            self.screen.print(f"  your version is kept as {self._short(path)}", "yellow")
        if outcome.kept_id and self.store.is_temporary:
            folder = self.store.kept.recent / outcome.kept_id
            self.screen.say(f"what this replaced is kept until bash-agent exits, in {folder}", indent=2)
        elif outcome.kept_id:
            days, size = counted(self.store.max_days, "day"), outcome.kept_bytes
            how = self.kept_command(f"--restore {short_id(outcome.kept_id)}")
            self.screen.say(f"what this replaced is kept for {days}:\n{how}", indent=2)
            if size >= _WORTH_FREEING_BYTES:
                freeing = self.kept_command("--clear PATH")
                self.screen.say(f"to free its {format_size(size)}:\n{freeing}", indent=2)

    def _explained(self, changes: list[Change], steps: list[StepName]) -> list[Change]:
        numbers = {step.number for step in steps}
        with contextlib.suppress(UndoError):  # what was restored must be told all the same
            recorded = (step.changes for step in self.store.steps() if step.number in numbers)
            return as_recorded(changes, [*recorded])
        return changes

    def _show_left_alone(self, outcome: Outcome, step: StepName) -> None:
        self._some([f"left alone: {sentence}" for sentence in outcome.left_alone], "yellow")
        if outcome.left_alone:
            number = step.number if len(outcome.steps) < 2 else "STEP"
            how = self.command(f"undo {number} --path PATH --force")
            self.screen.say(f"if the command did change one:\n{how}", indent=2)

    def _advise(self, outcome: Outcome, direction: Direction, selection: Selection) -> None:
        which = f" {selection.step}" * (selection.step is not None) + " --turn" * selection.last_turn
        again = self.command(f"{direction}{which}{' --path PATH' * bool(selection.path)} --force")
        if outcome.blockers:
            self.screen.say(f"Nothing was changed. Deal with those steps first, or go ahead:\n{again}")
        elif outcome.conflicts:
            self.screen.say(f"To go ahead, and keep your versions too:\n{again}")
        elif outcome.problems:
            self.screen.say(f"To list the other steps:\n{self.command('changes')}")
            self.screen.say(f"To take one:\n{self.command(f'{direction} STEP')}")

    def list_changes(self, *, clear: bool) -> None:
        if clear:
            self.screen.print(f"Freed {format_size(self.store.clear())}. Nothing can be undone now.")
            return
        for step in (steps := self.store.steps()):
            when = time.strftime("%b %d %H:%M", time.localtime(step.time))
            state = "(undone) " * step.undone + "(not all undone) " * step.partly_undone
            self._line(f"{step.number}  {when}  {state}{one_line(step.cmd[:300])}", "bold")
            self.screen.changes(step.changes, past=True)
            if not step.changes:
                self.screen.say("only other programs changed files meanwhile", indent=2)
        size = format_size(self.store.size())
        self.screen.say(f"The undo store holds {size}; --clear frees it." if steps else "No changes to undo.")

    def diff(self, step: str | None, conversations: Sequence[str] | None = None) -> None:
        net = self.store.diff(selection_of(step or "turn", conversations=conversations))
        if not net.steps:
            self.screen.print("There are no changes to show.")
        for each in net.steps:
            self._line(f"{each.number}  {one_line(each.cmd[:300])}", "bold")
        self.screen.changes(self._explained(net.changes, net.steps), past=True)
        if net.steps and not net.changes:
            self.screen.say("no changes remain", indent=2)
        if self.screen.console.is_terminal:
            for line in coloured_diff(net.text):
                self.screen.print(line)
        else:  # as it is, so that `patch` can apply it
            self.screen.console.file.write(net.text)
