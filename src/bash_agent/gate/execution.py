"""From an approval to a result: the wall, undo, the run, and rolling back what was stopped."""

import contextlib
from dataclasses import dataclass, replace
from typing import NamedTuple

from bash_agent.cancel import Cancel
from bash_agent.core import Need, Verdict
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
from bash_agent.sandbox.confined import Confined
from bash_agent.sandbox.recording.journal import Obstacle
from bash_agent.shell.bash import Bash
from bash_agent.shell.state import ShellState
from bash_agent.shell.wall import Wall
from bash_agent.undo import terms
from bash_agent.undo.terms import Plan, Recording

_KEPT_OUTPUT = 2000


@dataclass(frozen=True)
class Readied:
    proposal: Proposal
    plan: Plan | None
    wall: Wall | None
    recording: Recording | None
    saving: contextlib.ExitStack


class _Before(NamedTuple):
    """What a rollback returns to, besides the files."""

    state: ShellState
    jobs: int
    temporary: set[str]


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
        with saving:
            cmd, is_confined = proposal.cmd, proposal.reach is not None
            if cmd is not None and not is_confined and proposal.judgement.verdict is not Verdict.READ_ONLY:
                saving.enter_context(self._confinement.outside(cmd, for_good=True))
            label = self._masker.mask(proposal.edited or proposal.action.label or proposal.text)
            recording = saving.enter_context(self._saving.recording(label, proposal, plan))
            watch = recording.watch if recording else ""
            wall = (
                None
                if cmd is None
                else self._confinement.wall(cmd, proposal.judgement, proposal.reach, watch)
            )
            for lack in wall.sandbox.take_weaknesses() if isinstance(wall, Confined) else ():
                self._emit(Notice(lack.text, warning=True))
            return Readied(proposal, plan, wall, recording, saving.pop_all())

    def run(self, readied: Readied, invoke: Invoke | None) -> Result | Tried:
        """`Tried` if the command was stopped, and is to be proposed anew."""
        proposal, wall, recording = readied.proposal, readied.wall, readied.recording
        sandbox = self._confinement.sandbox
        before = _Before(
            self._bash.state, len(self._bash.jobs), sandbox.tmp.own_names() if sandbox else set()
        )
        with readied.saving:
            if proposal.cmd is not None:
                result = self._runner.command(proposal.origin.call, proposal.cmd, wall)
            else:
                assert invoke, "an action that is not a command needs `invoke`"
                result = self._runner.tool(proposal.origin.call, invoke)
            job = self._bash.jobs[-1] if result.status == "ran" and result.exit_code is None else None
            if job and recording and not isinstance(wall, Confined):
                self.background.follow(job, readied.saving.pop_all(), recording)
                readied = replace(readied, recording=None)
        if isinstance(wall, Confined) and recording:
            self.background.after(wall)
        output = f"{result.stdout}{result.stderr}"[-_KEPT_OUTPUT:]
        if readied.recording and (obstacles := readied.recording.stopped_by):
            return replace(self._after_obstacles(readied, result, before, obstacles), output=output)
        only_reads = proposal.judgement.verdict is Verdict.READ_ONLY
        if (
            isinstance(wall, Confined)
            and not only_reads
            and (needs := self._stopped_by(wall, result, recording))
        ):
            self._roll_back(
                readied, result, before, f"The sandbox refused {in_words(needs, proposal.workspace)}"
            )
            tried = proposal.tried
            refused, had_network = (*tried.refused, *needs), wall.spec.network
            return replace(
                tried, times=tried.times + 1, refused=refused, output=output, had_network=had_network
            )
        self._report(readied, result)
        if job and recording:
            self._emit(Changed([], False, [], job.number))
        if isinstance(wall, Confined):
            self._confinement.note_work(recording.changes if recording else [])
            result.notes += map(self._masker.mask, self._news.of_command(wall, failed=bool(result.exit_code)))
        result.notes += map(self._masker.mask, self._news.of_jobs(sandbox) if sandbox else ())
        return result

    def _after_obstacles(
        self, readied: Readied, result: Result, before: _Before, met: list[Obstacle]
    ) -> Tried:
        proposal, wall, recording = readied.proposal, readied.wall, readied.recording
        cause = f"Undo stopped the command ({terms.in_words(met[0], proposal.workspace)})"
        is_clean = self._roll_back(readied, result, before, cause)
        if proposal.cmd and met[0].bars_recording:
            self._saving.unrecordable[proposal.cmd] = met
        has_reached_out = (
            wall.spec.network if isinstance(wall, Confined) else recording and recording.has_reached_out
        )
        obstacles = (*proposal.tried.obstacles, *{each.kind: each for each in reversed(met)}.values())
        return replace(
            proposal.tried, obstacles=obstacles, would_repeat=bool(has_reached_out) or not is_clean
        )

    def _roll_back(self, readied: Readied, result: Result, before: _Before, cause: str) -> bool:
        for job in self._bash.jobs[before.jobs :]:
            job.stop()
        self._bash.state = before.state
        # What its jobs did as they ended goes first.
        later = self._saving.settle_jobs_of(readied.recording)
        if is_clean := all([*map(self._saving.roll_back, later), self._saving.roll_back(readied.recording)]):
            if isinstance(readied.wall, Confined):
                readied.wall.sandbox.tmp.keep_only(before.temporary)
        else:
            self._report(readied, result)
        if isinstance(readied.wall, Confined):
            readied.wall.sandbox.ports.refresh()
        fate = "so it was rolled back" if is_clean else "and what it did until then is NOT all rolled back"
        self._emit(Notice(f"{cause}, {fate}.", warning=True))
        return is_clean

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
