"""The one place that orders judge, preview, ask, save for undo and run.

    prepare(action, origin)  ->  a Proposal, or the Result of a denial
    begin(proposal, answer)  ->  a Ticket, a new Proposal to ask about, or the Result of a refusal
    run(ticket)              ->  the Result, or a new Proposal if the sandbox or undo stopped it

Between `prepare` and `begin` nothing is locked, and the process may end. Every action that is announced
gets exactly one `Result` event, also when a phase raises.
"""

import contextlib
import os
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bash_agent import events
from bash_agent.cancel import Cancel
from bash_agent.config.values import Config
from bash_agent.core import Judgement, Verdict
from bash_agent.events import Decision, Emit, Notice, Result, Running
from bash_agent.gate.announcer import Announcer, NotRun
from bash_agent.gate.assess import Assessment, Assessor, Case
from bash_agent.gate.basis import folders_stamp, what_changed
from bash_agent.gate.confinement import Confinement
from bash_agent.gate.execution import Execution, Readied
from bash_agent.gate.invoke import Invoke
from bash_agent.gate.judge import Judge
from bash_agent.gate.masking import masker_for
from bash_agent.gate.proposal import Action, Effect, Foreseen, Origin, Proposal, Siblings, Tried
from bash_agent.gate.protection import Protection
from bash_agent.gate.question import Answer, BlanketYes, Question
from bash_agent.gate.runner import Runner
from bash_agent.gate.saving import Saving
from bash_agent.gate.trust import Trust
from bash_agent.gate.waiting import NotWaiting, WaitingRoom
from bash_agent.paths import data_dir
from bash_agent.policy.grants import Grants
from bash_agent.policy.secrets import Masker
from bash_agent.sandbox.recording.journal import Obstacle
from bash_agent.shell import unvouched
from bash_agent.shell.bash import Bash, Completed, FolderGoneError
from bash_agent.shell.watcher import Watcher
from bash_agent.undo.terms import UndoDiskFull

if TYPE_CHECKING:
    from bash_agent.remote.stand_ins import FarGrants, FarStore
    from bash_agent.undo.store import UndoStore

_FRESH_SECONDS = 1
ALONE = Siblings()


@dataclass(frozen=True, eq=False)
class Ticket:
    """Leave to run one action, once. The shell is reserved for it, so run it at once."""

    reservation: contextlib.ExitStack


class Gate:
    """Any thread may call it. Its folder is `workspace`, and its environment is that of `bash`."""

    protects_files = True
    """False for a machine on which there is no gate to preview, confine and undo."""

    def __init__(
        self,
        bash: Bash,
        settings: Config,
        workspace: Path,
        *,
        attended: bool,
        masker: Masker | None = None,
        withheld: Collection[str] = (),
        emit: Emit = events.ignore,
        watcher: Watcher | None = None,
        cancel: Cancel | None = None,
        slots: threading.Semaphore | None = None,
    ) -> None:
        """`attended` says that somebody can be asked. `slots` limits how many gates work at once."""
        self._bash, self._emit = bash, emit
        self._cancel = cancel = cancel or Cancel()
        self._slots = slots or contextlib.nullcontext()
        self._masker = masker = masker or masker_for(settings)
        self._watcher = watcher or Watcher()
        self.workspace = os.path.realpath(workspace)
        """On the machine where commands run."""
        workspace = Path(self.workspace)
        self.judge = Judge(bash, settings, masker, self.workspace)
        self._announcer = Announcer(bash, self.workspace, masker, emit)
        self.confinement = confinement = Confinement(bash, settings, workspace, masker)
        self.saving = saving = Saving(bash, settings, workspace, emit, cancel)
        self.protection = Protection(bash, settings, workspace, confinement, saving, emit, cancel)
        self._trust = trust = Trust(bash, confinement, saving)
        self._assessor = Assessor(
            bash, settings, self.judge, self.protection, confinement, trust, attended=attended
        )
        self._runner = Runner(bash, settings, self.judge, masker, withheld, self._watcher, cancel)
        self._execution = Execution(bash, self._runner, confinement, saving, masker, emit, cancel)
        folder = data_dir() / "proposals" if attended and not settings.no_save else None
        self._waiting = WaitingRoom(folder, f"{bash.target.name} {workspace}", masker.mask)
        self._lock = threading.Lock()
        self._latest: Assessment | None = None
        self._confines = settings.approve in ("safe", "auto")
        self._tickets: dict[Ticket, Readied] = {}

    def prepare(self, action: Action, origin: Origin, siblings: Siblings = ALONE) -> Proposal | Result:
        """Judge and preview. The proposal then waits until it is begun or withdrawn."""
        case = Case(action, origin, siblings)
        with self._reserve():
            return self._announcer.or_result(case, lambda: self._propose(case))

    def waiting(self, origin: Origin) -> Proposal | None:
        """The open proposal for a call, also one that an earlier process prepared."""
        return self._waiting.find(origin)

    def withdraw(self, proposal: Proposal, error: BaseException) -> None:
        """Close a proposal whose question ended in `error` instead of an answer."""
        with contextlib.suppress(NotWaiting):
            self._announcer.end_in(error, Case.after(self._waiting.take(proposal)))

    def begin(self, proposal: Proposal, answer: Answer | None) -> Ticket | Proposal | Result:
        """Without an `answer`, only the proposal's rule can approve. Raises `NotWaiting` the second time."""
        with self._reserve() as reservation:
            shown = self._waiting.take(proposal)
            step = self._announcer.or_result(Case.after(shown), lambda: self._decide(shown, answer))
            if isinstance(step, Assessment):
                return self._announcer.or_result(Case.after(shown), lambda: self._issue(step, reservation))
            return step

    def run(self, ticket: Ticket, invoke: Invoke | None = None) -> Result | Proposal:
        """`invoke` carries out an action that is not a command."""
        if not (readied := self._tickets.pop(ticket, None)):
            raise NotWaiting
        case = Case.after(readied.proposal)
        with ticket.reservation:
            return self._announcer.or_result(case, lambda: self._carry_out(case, readied, invoke))

    def run_own(self, cmd: str, watcher: Watcher, conversation: str = "") -> Completed:
        """The user's own command, with no guard and no undo."""
        bash, judgement = self._bash, self.judgement(cmd)
        whole, only_reads = bash.state, judgement.verdict is Verdict.READ_ONLY and not judgement.altered
        withheld = [] if only_reads else unvouched.bearing_on(cmd, whole)
        self.saving.note_own(f"!{self._masker.mask(cmd)}", judgement, conversation)
        if not withheld:
            return bash.run(cmd, watcher=watcher, cancel=self._cancel, masks=self._masker)
        self._emit(Notice(f"This runs without what sandboxed commands set: {', '.join(withheld)}.", True))
        bash.state = before = unvouched.without(withheld, whole, bash.environment)
        try:
            return bash.run(cmd, watcher=watcher, cancel=self._cancel, masks=self._masker)
        finally:
            bash.state = unvouched.put_back(whole, before, bash.state)

    def look(self, cmd: str) -> str | None:
        """For the agent's own questions to the system: stdout, if the guard finds that `cmd` only reads."""
        with self._reserve(), contextlib.suppress(FolderGoneError):
            if (judgement := self.judge.command(cmd)).verdict is Verdict.READ_ONLY:
                reach = self.confinement.once_approved(cmd, judgement, by_rule=True, tries=0)
                return self._runner.quietly(cmd, self.confinement.wall(cmd, judgement, reach))
        return None

    def judgement(self, cmd: str) -> Judgement:
        return self.judge.command(cmd)

    def preview(self, cmd: str, unasked: bool = False) -> Effect:
        """One that nobody is asked about cannot read secrets."""
        return self.protection.preview(cmd, self.judgement(cmd), unasked=unasked)

    def why_no_preview(self) -> str | None:
        return self.protection.why_no_preview()

    def expect_changes(self) -> None:
        """Do now, on a thread, what the first command would wait for."""
        self.saving.get_ready(self.confinement.listing.look if self._confines else tuple)

    @property
    def grants(self) -> "Grants | FarGrants":
        return self.judge.grants

    def undo_store(self) -> "UndoStore | FarStore":
        """With what background jobs have changed until now."""
        if self._lock.acquire(blocking=False):  # else a command runs, and its step has those changes
            try:
                self._execution.background.settle()
            finally:
                self._lock.release()
        return self.saving.store

    def close(self) -> None:
        """Ends all that is left in the sandbox."""
        self.saving.stop_getting_ready()
        self.confinement.close()
        self._execution.background.settle(is_last=True)
        self.saving.close()

    def _reserve(self) -> contextlib.ExitStack:
        with contextlib.ExitStack() as reservation:
            reservation.enter_context(self._lock)
            reservation.enter_context(self._slots)
            self.judge.learn_secrets()  # also starts the shell, before anything is proposed
            return reservation.pop_all()

    def _propose(self, case: Case) -> Proposal:
        judgement = self._assessor.judgement(case)
        self._announcer.proposed(case, judgement)
        self._check(case, judgement)
        if self._assessor.joint_answer.refuses(case.origin):
            raise NotRun("user", "The user declined this command, together with an earlier one.")
        return self._offer(self._assessor.assess(case, judgement))

    def _check(self, case: Case, judgement: Judgement) -> None:
        if case.cmd is not None:
            self._bash.check_folder()
        if judgement.verdict is Verdict.DENIED:
            raise NotRun("guard", f"Denied: {judgement.reason}.")

    def _offer(self, assessment: Assessment) -> Proposal:
        self._latest, proposal = assessment, assessment.proposal
        self._announcer.tell(Case.after(proposal), Foreseen(proposal.effect))
        self._waiting.add(proposal)
        return proposal

    def _decide(self, shown: Proposal, answer: Answer | None) -> Assessment | Proposal:
        """What may now run, or what is to be asked next."""
        case = Case.after(shown)
        self._cancel.check()
        if answer is None and not shown.rule:
            self._announcer.tell(case, Decision(case.origin.call, "no", "nobody to ask"))
            reason = "; ".join(
                [
                    shown.judgement.reason,
                    *self._assessor.causes(case, shown.judgement),
                    *shown.effect.warnings,
                ]
            )
            why = f"Declined: nobody can be asked, and it needs approval ({reason})."
            raise NotRun("nobody", why, self._assessor.advice(shown))
        if answer and (wider := case.shown_further(shown, answer)):
            return self._offer(self._assessor.assess(wider, self._assessor.judgement(wider), asked=True))
        if answer:
            self._hear(shown, answer)
        if answer and answer.choice == "edit":
            return self._propose(Case(case.action, case.origin, case.siblings, answer.text, case.answers))
        now = self._reassess(shown, waited=not (shown.rule or isinstance(answer, BlanketYes)))
        if now.proposal.rule:
            self._announcer.tell(case, Decision(case.origin.call, "yes", now.proposal.rule))
        elif change := "It now needs approval" if shown.rule else what_changed(shown, now.proposal):
            self._emit(Notice(f"{change} since it was shown, so nothing has run yet.", warning=True))
            self._announcer.proposed(case, now.proposal.judgement)
            # The other calls were shown only with the first question.
            forecast, case = None if case.together else now.forecast, case._replace(together=False)
            case = case._replace(outdated=case.outdated + 1)
            return self._offer(
                self._assessor.assess(case, now.proposal.judgement, asked=True, forecast=forecast)
            )
        elif answer:
            now = self._as_answered(case, now, answer)
        # `now` was worked out after the answer, which is not to be counted twice.
        return replace(now, proposal=replace(now.proposal, answers=shown.answers))

    def _as_answered(self, case: Case, now: Assessment, answer: Answer) -> Assessment:
        if answer.choice in ("always", "project"):
            self._emit(
                Notice(self.judge.remember(now.proposal.judgement, for_project=answer.choice == "project"))
            )
        if case.cmd is not None and (
            answer.choice in ("outside", "always", "project") or not now.proposal.reach
        ):
            self._trust.agree(case.cmd)
        if answer.choice == "outside":
            return replace(now, proposal=replace(now.proposal, reach=None))
        if case.together:
            self._assessor.joint_answer.remember(now.proposal, is_yes=True)
            return self._assessor.assess(case._replace(together=False), now.proposal.judgement, asked=True)
        return now

    def _hear(self, shown: Proposal, answer: Answer) -> None:
        """Raises unless the answer is an approval or an edit."""
        is_edit = answer.choice == "edit" and bool(answer.text.strip())
        approved = is_edit or answer.choice in Question(shown).approvals
        self._emit(Decision(shown.origin.call, answer.choice if approved else "no", "user"))
        if not approved and shown.together:
            self._assessor.joint_answer.remember(shown, is_yes=False)
        if not approved:
            reason = f" Their reason: {answer.text}" if answer.choice == "no" and answer.text else ""
            raise NotRun("user", f"The user declined this command.{self._masker.mask(reason)}")

    def _reassess(self, shown: Proposal, *, waited: bool) -> Assessment:
        """As things stand now. What cannot have gone out of date is not worked out twice."""
        latest, self._latest = self._latest, None
        if latest and latest.proposal.id != shown.id:
            latest = None
        if latest and not waited and time.monotonic() - latest.made < _FRESH_SECONDS:
            return latest
        case = Case.after(shown)
        judgement = self._assessor.judgement(case)
        self._check(case, judgement)
        forecast = None
        if latest and (judgement, self._bash.cwd) == (shown.judgement, shown.cwd) and not shown.rule:
            is_as_it_was = shown.basis.get("folders") == folders_stamp(latest.forecast)
            forecast = latest.forecast if latest.forecast.cut_short and is_as_it_was else None
        # A rehearsal that only just ended in time must not now fail to.
        leeway = 1 if "folders" in shown.basis else 2
        return self._assessor.assess(case, judgement, asked=not shown.rule, forecast=forecast, leeway=leeway)

    def _issue(self, assessment: Assessment, reservation: contextlib.ExitStack) -> Ticket | Proposal:
        proposal = assessment.proposal
        try:
            readied = self._execution.ready(assessment)
        except UndoDiskFull:
            self._emit(Notice("There was no room to save it for undo, so nothing has run yet.", warning=True))
            tried = replace(proposal.tried, obstacles=(*proposal.tried.obstacles, Obstacle("disk")))
            self._announcer.proposed(case := Case.after(proposal)._replace(tried=tried), proposal.judgement)
            return self._offer(self._assessor.assess(case, proposal.judgement, asked=True))
        self._assessor.joint_answer.note_run(proposal)
        self._tickets[ticket := Ticket(reservation.pop_all())] = readied
        return ticket

    def _carry_out(self, case: Case, readied: Readied, invoke: Invoke | None) -> Result | Proposal:
        proposal = readied.proposal
        with readied.saving:
            read_only = proposal.judgement.verdict is Verdict.READ_ONLY
            self._announcer.tell(case, Running(case.origin.call, proposal.text, self._bash.cwd, read_only))
            outcome = self._execution.run(readied, invoke)
        if isinstance(outcome, Tried):
            return self._propose(case._replace(tried=outcome, outdated=0))
        return self._announcer.result(case, outcome)
