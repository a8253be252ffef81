"""What a command would do and how much of that can be taken back, said truthfully."""

import os
from dataclasses import field, replace
from pathlib import Path

from bash_agent.cancel import Cancel
from bash_agent.config.values import Config
from bash_agent.effects import places
from bash_agent.effects.diffs import whole_texts
from bash_agent.effects.preview import Preview, Previewer
from bash_agent.effects.sandbox.reach import Reach
from bash_agent.effects.sandbox.tool_settings import NO_RETRIES, NO_UPDATE_CHECKS
from bash_agent.effects.undo import OUTSIDE, Plan
from bash_agent.events import Emit, Notice, Waiting
from bash_agent.gate.confinement import Confinement
from bash_agent.gate.proposal import DISK_FULL, Effect
from bash_agent.gate.runner import with_earlier_jobs
from bash_agent.gate.sandbox_news import reach_in_words
from bash_agent.gate.saving import Saving
from bash_agent.policy.verdict import Judgement, Verdict
from bash_agent.quick import dataclass
from bash_agent.shell.bash import Bash

_MOST_UNSAVED = 500
"""Each file that cannot be saved costs the sandbox a mount."""


@dataclass
class Forecast:
    """An `Effect` in the making, with the plan for saving what it would destroy."""

    preview: Preview | None = None
    plan: Plan | None = None
    undoable: bool = False
    caveats: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    reach: Reach | None = None
    confined: bool = False
    """The sandbox and undo together make it safe to run unasked."""

    @property
    def cut_short(self) -> bool:
        return bool(self.preview and self.preview.out_of_time)

    def as_effect(self, warnings: list[str], *, with_diff: bool) -> Effect:
        seen = self.preview or Preview(True)
        return Effect(
            previewed=bool(self.preview),
            incomplete=seen.reason,
            changes=seen.changes,
            diff=seen.diff() if with_diff else "",
            texts=whole_texts(seen.edits) if with_diff else [],
            undoable=self.undoable,
            caveats=self.caveats,
            warnings=warnings,
            confined=self.confined,
            exit_code=seen.exit_code,
        )


class Protection:
    def __init__(
        self,
        bash: Bash,
        settings: Config,
        workspace: Path,
        confinement: Confinement,
        saving: Saving,
        emit: Emit,
        cancel: Cancel,
    ) -> None:
        self.workspace = workspace
        self._bash, self._settings, self._emit, self._cancel = bash, settings, emit, cancel
        self._confinement, self._saving, self._remote = confinement, saving, bash.target.remote
        self._previewer = Previewer(workspace, seconds=settings.preview_seconds)
        self._told: set[str] = set()

    def why_no_preview(self) -> str | None:
        if self._remote:
            return f"Commands cannot be rehearsed or undone on {self._where}."
        return self._previewer.unavailable() if self._settings.preview else "Previews are turned off."

    def forecast(self, cmd: str, judgement: Judgement, reach: Reach | None, patience: int) -> Forecast:
        """With no `patience` it is not rehearsed."""
        if judgement.verdict is not Verdict.READ_ONLY:
            return self._full_forecast(cmd, judgement, reach, patience)
        is_walled = self._confinement.read_only or reach
        caveats = [] if is_walled else [f"no kernel wall holds it to that on {self._where}"]
        return Forecast(caveats=caveats, reach=reach)

    def preview(self, cmd: str, judgement: Judgement) -> Effect:
        """Rehearses also what only reads, and says why if nothing can be."""
        if judgement.verdict is Verdict.DENIED:
            return Effect(True, f"the command is denied: {judgement.reason}")
        reach = self._confinement.once_approved(cmd, judgement, by_rule=True, tries=0)
        effect = self._full_forecast(cmd, judgement, reach, 1).as_effect([], with_diff=True)
        return effect if effect.previewed else replace(effect, incomplete=self.why_no_preview() or "")

    def unasked(self, cmd: str, judgement: Judgement) -> Forecast | None:
        """For running it in the sandbox with no question, if all it could change there can be undone."""
        if not self._settings.undo or cmd == self._saving.no_room_for:
            return None
        if problem := self._confinement.problem:
            self._tell_once(
                f"--approve {self._settings.approve} cannot confine commands, so it asks. {problem}"
            )
            return None
        plan = self._saving.store.plan(self._bash.cwd, None, self._cancel)
        reach = Reach(paths=self._confinement.linked_repository() if "git" in judgement.programs else ())
        is_covered = plan.scope == (str(self.workspace), True) and len(plan.unsaved) <= _MOST_UNSAVED
        if is_covered and plan.has_room and not reach.paths:
            return Forecast(plan=plan, undoable=True, caveats=_drops(plan), reach=reach, confined=True)
        # Where not all can be saved, only a rehearsal tells what must be.
        forecast = self._full_forecast(cmd, judgement, reach, 1)
        if (
            forecast.reach
            and forecast.undoable
            and forecast.preview
            and not self._leaves(forecast.preview, reach)
        ):
            return forecast
        return None

    def _full_forecast(self, cmd: str, judgement: Judgement, reach: Reach | None, patience: int) -> Forecast:
        if self._remote:
            return Forecast(caveats=[f"no preview, and cannot be undone on {self._where}"])
        preview = self._rehearse(cmd, patience) if patience and self._settings.preview else None
        if preview and not judgement.parses:
            preview = replace(preview, complete=False, reason="it is not valid bash")
        # The sandbox would make a copy of such a move, which undo has not planned for.
        if reach and reach.guarded and reach.paths and preview and self._moves_across(preview):
            reach = None
        forecast = Forecast(preview, reach=reach)
        if patience and preview is None:
            forecast.caveats.append("no preview")
        if self._settings.undo:
            forecast.plan = plan = self._saving.store.plan(self._bash.cwd, preview, self._cancel)
            beyond = ["network"] * reach.network if reach else [*judgement.beyond_files]
            if plan.has_room and cmd != self._saving.no_room_for:
                forecast.undoable = plan.undoable and not beyond and bool(preview and preview.complete)
                forecast.caveats += self._undo_caveats(forecast, plan, beyond)
            else:
                forecast.warnings.append(DISK_FULL)
            forecast.caveats += _drops(plan)
        else:
            forecast.caveats.append("cannot be undone: undo is off")
        if reach and preview and self._leaves(preview, reach):
            forecast.caveats.append("sandboxed: the changes outside the workspace will be refused")
        elif reach:
            forecast.caveats.append(reach_in_words(reach, str(self.workspace)))
        return forecast

    def _undo_caveats(self, forecast: Forecast, plan: Plan, beyond: list[str]) -> list[str]:
        preview, reach = forecast.preview, forecast.reach
        until = " until bash-agent exits" if self._settings.no_save else ""
        if forecast.undoable and preview:
            return [f"can be undone{until}"] if preview.changes else []
        if not ((preview and preview.complete) or reach):
            beyond = [*beyond, "network", "processes"]
        gaps = [gap for gap in plan.gaps if not (gap == OUTSIDE and reach and not reach.paths)]
        out_of_reach = ", ".join(dict.fromkeys([*gaps, *beyond]))
        claim = (
            f"changes in the workspace can be undone{until}" if plan.undoable else "cannot be fully undone"
        )
        return [f"{claim}; out of reach: {out_of_reach}" if out_of_reach else claim]

    @property
    def _where(self) -> str:
        return self._bash.target.name if self._remote else "this system"

    def _rehearse(self, cmd: str, patience: int) -> Preview | None:
        self._emit(Waiting("Previewing"))
        state = self._bash.state_for_commands().exporting(NO_UPDATE_CHECKS | NO_RETRIES)
        with self._confinement.outside(cmd):
            preview = self._previewer.rehearse(
                with_earlier_jobs(cmd, self._bash), state, self._cancel, patience, _load_what_follows
            )
        if not preview.complete and (failure := self._previewer.unavailable()):
            self._tell_once(f"Previews are off. {failure}")
            return None
        return preview

    def _leaves(self, preview: Preview, reach: Reach) -> bool:
        """What is new in a temporary folder lands in the sandbox's own."""
        allowed = [str(self.workspace), *reach.folders()]
        temporary = ["/tmp", self._bash.state.value("TMPDIR") or "/tmp"]
        return not all(
            places.within_any(path, allowed)
            or (not os.path.lexists(path) and os.path.dirname(path) in temporary)
            for change in preview.changes
            for path in change.paths
        )

    def _moves_across(self, preview: Preview) -> bool:
        inside = (
            {places.within(path, str(self.workspace)) for path in each.paths} for each in preview.changes
        )
        return any(len(sides) > 1 for sides in inside)

    def _tell_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._emit(Notice(text, warning=True))


def _load_what_follows() -> None:
    """These imports take as long as a short rehearsal."""
    import bash_agent.effects.generated
    import bash_agent.effects.undo.opening  # noqa: F401


def _drops(plan: Plan) -> list[str]:
    from bash_agent.effects.undo.budget import named

    return [f"to make room, undo will drop {named(plan.drops)}"] if plan.drops else []
