"""What a command would do and how much of that can be taken back, said truthfully."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from bash_agent.cancel import Cancel
from bash_agent.changes import places
from bash_agent.changes.diffs import whole_texts
from bash_agent.config.values import Config
from bash_agent.core import Judgement, Verdict
from bash_agent.events import Emit, Notice, Waiting
from bash_agent.gate import limits
from bash_agent.gate.confinement import Confinement
from bash_agent.gate.proposal import Effect, Tried
from bash_agent.gate.runner import with_earlier_jobs
from bash_agent.gate.sandbox_news import reach_in_words
from bash_agent.gate.saving import Saving
from bash_agent.sandbox.preview import Preview, Previewer
from bash_agent.sandbox.recording.support import why_no_recording
from bash_agent.sandbox.spec import SandboxSpec
from bash_agent.sandbox.tool_settings import NO_RETRIES, NO_UPDATE_CHECKS
from bash_agent.shell.bash import Bash
from bash_agent.undo.terms import Plan

WOULD_REPEAT = "what its first run did besides changing files was not rolled back, and a yes repeats it"


@dataclass
class Forecast:
    """An `Effect` in the making, with the plan for saving what it would destroy."""

    preview: Preview | None = None
    plan: Plan | None = None
    undoable: bool = False
    caveats: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)
    reach: SandboxSpec | None = None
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
            exit_code=None if seen.reason else seen.exit_code,
            alerts=self.alerts,
            needs_own_yes=bool(self.plan and self.plan.gives_up) or WOULD_REPEAT in warnings,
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

    def forecast(
        self, cmd: str, judgement: Judgement, reach: SandboxSpec | None, patience: int, tried: Tried
    ) -> Forecast:
        """With no `patience` it is not rehearsed."""
        if judgement.verdict is not Verdict.READ_ONLY:
            return self._full_forecast(cmd, judgement, reach, patience, tried)
        is_walled = self._confinement.read_only or reach
        caveats = [] if is_walled else [f"no kernel wall holds it to that on {self._where}"]
        return Forecast(caveats=caveats, reach=reach)

    def preview(self, cmd: str, judgement: Judgement, *, unasked: bool = False) -> Effect:
        """Rehearses also what only reads, and says why if nothing can be."""
        if judgement.verdict is Verdict.DENIED:
            return Effect(True, f"the command is denied: {judgement.reason}")
        reach = self._confinement.once_approved(cmd, judgement, by_rule=True, tries=0)
        forecast = self._full_forecast(cmd, judgement, reach, 1, Tried(), unasked=unasked)
        effect = forecast.as_effect(forecast.warnings, with_diff=True)
        return effect if effect.previewed else replace(effect, incomplete=self.why_no_preview() or "")

    def unasked(self, cmd: str, judgement: Judgement) -> Forecast | None:
        """For running it in the sandbox with no question, if all it could change there can be undone."""
        if not self._settings.undo:
            return None
        if problem := self._confinement.problem:
            self._tell_once(
                f"--approve {self._settings.approve} cannot confine commands, so it asks. {problem}"
            )
            return None
        plan = self._saving.store.plan(self._bash.cwd, None, self._cancel)
        reach = SandboxSpec(
            paths=self._confinement.linked_repository() if "git" in judgement.programs else ()
        )
        return Forecast(plan=plan, undoable=True, reach=reach, confined=True) if plan.undoable else None

    def _full_forecast(
        self,
        cmd: str,
        judgement: Judgement,
        reach: SandboxSpec | None,
        patience: int,
        tried: Tried,
        *,
        unasked: bool = False,
    ) -> Forecast:
        workspace = str(self.workspace)
        if self._remote:
            alerts = limits.alerts(cmd, judgement, None, [*judgement.beyond_files], workspace)
            return Forecast(caveats=[f"no preview, and cannot be undone on {self._where}"], alerts=alerts)
        preview = self._rehearse(cmd, patience, unasked) if patience and self._settings.preview else None
        if preview and not judgement.parses:
            preview = replace(preview, complete=False, reason="it is not valid bash")
        # Between two of the sandbox's mounts, a move is a copy.
        if reach and reach.guarded and reach.paths and preview and self._moves_across(preview):
            reach = None
        beyond = limits.beyond_files(judgement, preview, reach)
        forecast = Forecast(
            preview, reach=reach, alerts=limits.alerts(cmd, judgement, preview, beyond, workspace)
        )
        forecast.warnings += [WOULD_REPEAT] * tried.would_repeat
        if patience and preview is None:
            forecast.caveats.append("no preview")
        if self._settings.undo:
            self._plan_undo(forecast, cmd, judgement, tried)
        else:
            forecast.caveats.append("cannot be undone: undo is off")
        if reach and preview and self._leaves(preview, reach):
            forecast.caveats.append("sandboxed: the changes outside the workspace will be refused")
        elif reach:
            forecast.caveats.append(reach_in_words(reach, workspace))
        return forecast

    def _plan_undo(self, forecast: Forecast, cmd: str, judgement: Judgement, tried: Tried) -> None:
        preview, met = forecast.preview, [*tried.obstacles, *self._saving.unrecordable.get(cmd, ())]
        may_record = forecast.reach and not any(obstacle.bars_recording for obstacle in tried.obstacles)
        unrecorded = "" if may_record else limits.why_unrecorded(judgement, preview, met, self._bash.state)
        how = Plan(
            is_recorded=not unrecorded,
            is_scanned=bool(unrecorded) or (not forecast.reach and limits.uses_an_engine(judgement, preview)),
            obstacles=[obstacle for obstacle in tried.obstacles if not obstacle.bars_recording],
            elsewhere=[need.subject for need in judgement.needs if need.kind == "files"],
        )
        forecast.plan = plan = self._saving.store.plan(self._bash.cwd, preview, self._cancel, how)
        forecast.warnings += limits.warnings(plan, workspace := str(self.workspace))
        forecast.undoable = plan.undoable and not forecast.alerts and bool(preview and preview.complete)
        until = " until bash-agent exits" if self._settings.no_save else ""
        if plan.unseen:
            forecast.alerts.append(
                f"CANNOT BE UNDONE: what it does to {places.named(plan.unseen, workspace)}"
            )
        if plan.gaps:
            forecast.alerts.append(f"CANNOT BE FULLY UNDONE: {', '.join(plan.gaps)}")
        if unrecorded:
            covered = "the workspace and what the preview names" if preview else "the workspace"
            forecast.caveats.append(
                f"not recorded, as {unrecorded}: undo has only a snapshot of {covered}{until}"
            )
        elif plan.is_scanned:
            forecast.caveats.append(
                f"of what a container changes, undo has only a snapshot of the workspace{until}"
            )
        if forecast.undoable:
            forecast.caveats += [f"can be undone{until}"] * bool(preview and preview.changes)
        elif (
            plan.undoable
            and not plan.is_scanned
            and not (preview and preview.complete and not preview.changes)
        ):
            forecast.caveats.append(f"undo covers only its changes to files{until}")

    @property
    def _where(self) -> str:
        return self._bash.target.name if self._remote else "this system"

    def _rehearse(self, cmd: str, patience: int, unasked: bool) -> Preview | None:
        self._emit(Waiting("Previewing"))
        state = self._bash.state_for_commands().exporting(NO_UPDATE_CHECKS | NO_RETRIES)
        secrets = self._confinement.with_guards(SandboxSpec()) if unasked else None
        if unasked:
            state = replace(state, variables=self._confinement.without_secrets(state.variables))
        with self._confinement.outside(cmd):
            preview = self._previewer.rehearse(
                with_earlier_jobs(cmd, self._bash),
                state,
                self._cancel,
                patience,
                _load_what_follows,
                secrets=secrets,
            )
        if not preview.complete and (failure := self._previewer.unavailable()):
            self._tell_once(f"Previews are off. {failure}")
            return None
        return preview

    def _leaves(self, preview: Preview, reach: SandboxSpec) -> bool:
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
    """These take as long as a short rehearsal."""
    import bash_agent.changes.generated
    import bash_agent.undo.opening  # noqa: F401

    why_no_recording()
