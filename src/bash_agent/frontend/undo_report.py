"""Undoing, redoing and listing changes on a screen, with the commands that lead on."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from bash_agent.core import Impact
from bash_agent.errors import UsageError
from bash_agent.ui.diffs import show_diff, show_stat
from bash_agent.ui.screen import Screen
from bash_agent.ui.text import clipped, flags_to_reach, one_line, short_path
from bash_agent.undo.kept import short_id
from bash_agent.undo.remotes import RemoteOutcome
from bash_agent.undo.reversal import Outcome, StepName
from bash_agent.undo.selection import Selection
from bash_agent.undo.store import Undo, explained
from bash_agent.wording.changes import change_rows
from bash_agent.wording.impacts import impact_rows
from bash_agent.wording.text import format_size
from bash_agent.wording.undo import (
    Direction,
    afterword_rows,
    ask_about,
    left_alone_rows,
    outcome_rows,
    path_rows,
    say_blocker,
    say_kept,
    say_outcome,
)

_NAMED = 20
_FORCEABLE = ("remote.changed", "remote.unknown")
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


@dataclass
class UndoReport:
    store: Undo
    screen: Screen
    prefix: str
    """What the user types before `undo`: a slash, or the program's name."""
    target: str
    here: str | None = None
    """The folder of the user's shell, if it is known."""
    confirm: Callable[[str], bool] | None = None
    """Asks the user, where one can be asked."""

    def restore(
        self, direction: Direction, selection: Selection, *, force: bool, dry_run: bool, remote: bool = False
    ) -> Outcome:
        """`remote` is the yes for what lies beyond files."""
        act = self.store.undo if direction == "undo" else self.store.redo
        if remote or (self.confirm and not dry_run):
            foreseen = act(selection, force=force, dry_run=True)
            if direction == "undo" and not (force or dry_run):
                selection = self.with_answer(selection, foreseen)
            selection = self.with_remotes(direction, selection, foreseen, is_agreed=remote)
        outcome = act(selection, force=force, dry_run=dry_run)
        if outcome.steps:
            self.show(outcome, direction, dry_run=dry_run)
            self._advise(outcome, direction, selection)
        else:
            self._show_nothing(outcome, direction, selection)
        return outcome

    def with_answer(self, selection: Selection, foreseen: Outcome) -> Selection:
        """List the dry run's changes in doubt, if there are any, and ask whether they are to go too."""
        if not (self.confirm and (doubts := foreseen.doubts)):
            return selection
        self.screen.print("Undo cannot tell that the command alone made these changes:")
        self.screen.rows(path_rows(doubts, self.store.workspace, "caution"))
        return replace(selection, with_doubts=self.confirm("Take them back too? What that replaces is kept."))

    def with_remotes(
        self, direction: Direction, selection: Selection, foreseen: Outcome, *, is_agreed: bool = False
    ) -> Selection:
        """With the changes beyond files that the user wants taken too. Each place has its own question."""
        if not (is_agreed or self.confirm):
            return selection
        places: dict[tuple[str, str], list[RemoteOutcome]] = {}
        for each in foreseen.remotes:
            places.setdefault((each.impact.kind, each.impact.place), []).append(each)
        agreed: list[int] = []
        for changes in places.values():
            if is_agreed or self._ask_about([each.impact for each in changes], direction):
                agreed += (each.id for each in changes)
        return replace(selection, remotes=agreed)

    def _ask_about(self, impacts: list[Impact], direction: Direction) -> bool:
        self.screen.print("This goes beyond files:")
        self.screen.rows(impact_rows(impacts, self.store.workspace, past=True))
        return bool(self.confirm and self.confirm(one_line(ask_about(impacts[0], direction))))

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
        label = say_outcome(outcome, direction, dry_run=dry_run)
        for step in outcome.steps:
            self._step(label, step)
        if outcome.blockers:
            for step in outcome.blockers[:_NAMED]:
                self._step(f"  {say_blocker(step, outcome)}", step, "red")
            return
        changes, workspace = explained(self.store, outcome), self.store.workspace
        self.screen.rows(outcome_rows(outcome, changes, workspace, direction, past=not dry_run))
        self._show_left_alone(outcome, outcome.steps[0])
        self.screen.rows(afterword_rows(outcome, changes, workspace))
        for path in outcome.kept:
            self.screen.print(f"  your version is kept as {self._short(path)}", "yellow")
        if outcome.kept_id and self.store.is_temporary:
            folder = self.store.kept.recent / outcome.kept_id
            self.screen.say(f"what this replaced is kept until bash-agent exits, in {folder}", indent=2)
        elif outcome.kept_id:
            how = self.kept_command(f"--restore {short_id(outcome.kept_id)}")
            self.screen.say(f"{say_kept(self.store.max_days)}:\n{how}", indent=2)
            if (size := outcome.kept_bytes) >= _WORTH_FREEING_BYTES:
                freeing = self.kept_command("--clear PATH")
                self.screen.say(f"to free its {format_size(size)}:\n{freeing}", indent=2)

    def _show_left_alone(self, outcome: Outcome, step: StepName) -> None:
        self.screen.rows(left_alone_rows(outcome, self.store.workspace))
        if outcome.left_alone:
            number = step.number if len(outcome.steps) < 2 else "STEP"
            how = self.command(f"undo {number} --path PATH --force")
            self.screen.say(f"if the command did change one:\n{how}", indent=2)

    def _advise(self, outcome: Outcome, direction: Direction, selection: Selection) -> None:
        which = " --turn" if selection.last_turn else "" if selection.step is None else f" {selection.step}"
        again = self.command(f"{direction}{which}{' --path PATH' if selection.path else ''} --force")
        if outcome.blockers:
            self.screen.say(f"Nothing was changed. Deal with those steps first, or go ahead:\n{again}")
        elif outcome.conflicts:
            self.screen.say(f"To go ahead, and keep your versions too:\n{again}")
        if not outcome.blockers and (left := [each for each in outcome.remotes if not each.is_done]):
            both = self.command(f"{direction}{which} --remote")
            if not all(each.problem for each in left):
                self.screen.say(f"To {direction} that too:\n{both}")
            if any(each.problem and each.problem.kind in _FORCEABLE for each in left):
                self.screen.say(
                    f"To restore it all the same, and keep a dump of how it is now:\n{both} --force"
                )
        if not (outcome.complete or outcome.blockers or outcome.conflicts):
            self.screen.say(f"To list the other steps:\n{self.command('changes')}")
            self.screen.say(f"To take one:\n{self.command(f'{direction} STEP')}")

    def list_changes(self, *, clear: bool) -> None:
        if clear:
            self.screen.print(f"Freed {format_size(self.store.clear())}. Nothing can be undone now.")
            return
        for step in (steps := self.store.steps()):
            when = time.strftime("%b %d %H:%M", time.localtime(step.time))
            state = "(undone) " if step.undone else "(not all undone) " if step.partly_undone else ""
            self._line(f"{step.number}  {when}  {state}{one_line(step.cmd[:300])}", "bold")
            self.screen.rows(impact_rows(step.impacts, self.store.workspace, past=True))
            self.screen.rows(change_rows(step.changes, self.store.workspace, past=True))
            if not (step.changes or step.impacts):
                self.screen.say("only other programs changed files meanwhile", indent=2)
        size = format_size(self.store.size())
        self.screen.say(f"The undo store holds {size}; --clear frees it." if steps else "No changes to undo.")

    def diff(
        self, step: str | None, conversations: Sequence[str] | None = None, *, is_stat: bool = False
    ) -> None:
        if step not in (None, "turn") and not (step and step.isdecimal()):
            raise UsageError(
                f"{one_line(str(step)[:40])} is neither a step's number nor a waiting draft's id."
            )
        net = self.store.diff(selection_of(step or "turn", conversations=conversations))
        if not net.steps:
            self.screen.print("There are no changes to show.")
        for each in net.steps:
            self._line(f"{each.number}  {one_line(each.cmd[:300])}", "bold")
        workspace = self.store.workspace
        self.screen.rows(impact_rows(net.impacts, workspace, past=True, whole=True))
        if net.steps and not (net.changes or net.impacts):
            self.screen.say("no changes remain", indent=2)
        if is_stat:
            show_stat(self.screen, net.changes, net.patches, workspace, past=True)
            return
        self.screen.rows(change_rows(net.changes, workspace, past=True))
        show_diff(self.screen, net.patches, workspace)
