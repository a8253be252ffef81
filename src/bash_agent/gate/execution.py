"""From an approval to a result: the wall, undo, the run, and rolling back what the sandbox stopped."""

import contextlib
from dataclasses import replace

from bash_agent.cancel import Cancel
from bash_agent.effects.sandbox.confined import Confined
from bash_agent.effects.undo import Plan, Recording
from bash_agent.events import Emit, Notice, Result
from bash_agent.gate.account import Changed
from bash_agent.gate.assess import Assessment
from bash_agent.gate.background import Background
from bash_agent.gate.confinement import Confinement
from bash_agent.gate.invoke import Invoke
from bash_agent.gate.proposal import Proposal, Tried
from bash_agent.gate.runner import Runner
from bash_agent.gate.sandbox_news import News, in_words
from bash_agent.gate.saving import Saving
from bash_agent.policy.secrets import Masker
from bash_agent.policy.verdict import Need, Verdict
from bash_agent.quick import dataclass
from bash_agent.shell.bash import Bash
from bash_agent.shell.wall import Wall

_KEPT_OUTPUT = 2000


@dataclass(frozen=True)
class Readied:
    proposal: Proposal
    plan: Plan | None
    wall: Wall | None
    recording: Recording | None
    saving: contextlib.ExitStack


class Execution:
    def __init__(
        self,
        bash: Bash,
        runner: Runner,
        confinement: Confinement,
        saving: Saving,
        masker: Masker,
        emit: Emit,
        cancel: Cancel,
    ) -> None:
        self._bash, self._runner, self._confinement, self._saving = bash, runner, confinement, saving
        self._masker, self._emit, self._cancel = masker, emit, cancel
        self._news = News()
        self.background = Background(confinement, saving, emit)

    def ready(self, assessment: Assessment) -> Readied:
        """Raises `UndoError` if what the forecast promised cannot be saved."""
        proposal, plan, saving = assessment.proposal, assessment.forecast.plan, contextlib.ExitStack()
        if plan:
            self.background.settle()
        seen = plan
        if proposal.reach and proposal.reach.guarded and not proposal.effect.confined:
            # The preview or the question has told what cannot be undone, so nothing is kept from it for that.
            seen = plan if plan and plan.survey else self._saving.store.plan(proposal.cwd, None, self._cancel)
            seen = replace(seen, unsaved=[])
        wall = None
        if proposal.cmd is not None:
            wall = self._confinement.wall(proposal.cmd, proposal.judgement, proposal.reach, seen)
            if wall is None:
                saving.enter_context(self._confinement.outside(proposal.cmd, for_good=True))
        if isinstance(wall, Confined):
            for lack in wall.sandbox.take_weaknesses():
                self._emit(Notice(lack.text, warning=True))
        with saving:
            label = self._masker.mask(proposal.edited or proposal.action.label or proposal.text)
            recording = saving.enter_context(self._saving.recording(label, proposal, plan))
            return Readied(proposal, plan, wall, recording, saving.pop_all())

    def run(self, readied: Readied, invoke: Invoke | None) -> Result | Tried:
        """`Tried` if the sandbox stopped the command, which is then to be proposed anew."""
        proposal, wall, recording = readied.proposal, readied.wall, readied.recording
        state, jobs, sandbox = self._bash.state, len(self._bash.jobs), self._confinement.sandbox
        temporary = sandbox.tmp.own_names() if sandbox else set()
        with readied.saving:
            if proposal.cmd is not None:
                result = self._runner.command(proposal.origin.call, proposal.cmd, wall)
            else:
                assert invoke, "an action that is not a command needs `invoke`"
                result = self._runner.tool(proposal.origin.call, invoke)
            if recording and sandbox:
                witnessed = sandbox.log.take_witnessed()
                recording.witnessed = witnessed if isinstance(wall, Confined) else None
            job = self._bash.jobs[-1] if result.status == "ran" and result.exit_code is None else None
            # The sandbox sees what its jobs change. Outside it, the step stays open until the command ends.
            if job and recording and not isinstance(wall, Confined):
                self.background.follow(job, readied.saving.pop_all(), recording)
                readied = replace(readied, recording=None)
        only_reads = proposal.judgement.verdict is Verdict.READ_ONLY
        if (
            isinstance(wall, Confined)
            and not only_reads
            and (needs := self._stopped_by(wall, result, recording))
        ):
            for job in self._bash.jobs[jobs:]:
                job.stop()
            wall.sandbox.ports.refresh()
            self._bash.state = state
            if is_clean := self._saving.roll_back(recording):
                wall.sandbox.tmp.keep_only(temporary)
            else:
                self._report(readied, result)
            fate = (
                "so it was rolled back" if is_clean else "and what it did until then is NOT all rolled back"
            )
            self._emit(
                Notice(f"The sandbox refused {in_words(needs, proposal.workspace)}, {fate}.", warning=True)
            )
            self.background.watch()
            output = f"{result.stdout}{result.stderr}"[-_KEPT_OUTPUT:]
            return Tried(
                proposal.tried.times + 1, (*proposal.tried.refused, *needs), output, wall.reach.network
            )
        self._report(readied, result)
        if job and recording:
            self._emit(Changed([], False, [], job.number))
        if isinstance(wall, Confined):
            result.notes += map(self._masker.mask, self._news.of_command(wall, failed=bool(result.exit_code)))
        result.notes += map(self._masker.mask, self._news.of_jobs(sandbox) if sandbox else ())
        if isinstance(wall, Confined) and recording:
            self.background.after(wall, proposal.origin)
        self.background.watch()
        return result

    def _stopped_by(self, wall: Confined, result: Result, recording: Recording | None) -> list[Need]:
        """A refusal counts if the command, or the part of it that was refused, then failed."""
        has_failed = result.status == "ran" and (result.exit_code or any(wall.refused.values()))
        needs = [need for need, fatal in wall.refused.items() if fatal] or [*wall.refused]
        needs = needs if has_failed and self._confinement.could_give(wall, needs) else []
        return needs + self._confinement.planted(wall, recording.changes if recording else [])

    def _report(self, readied: Readied, result: Result) -> None:
        if readied.recording and readied.plan:
            words = self._saving.report(readied.recording, readied.proposal, readied.plan)
            result.changes = words and self._masker.mask(words)
