"""The gate for a shell on another machine."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from bash_agent.cancel import Cancel
from bash_agent.config.values import Config
from bash_agent.core import Judgement, Verdict
from bash_agent.errors import AgentError, Interrupted, UsageError
from bash_agent.events import Notice, Result, Running
from bash_agent.gate.account import EVERYWHERE, Changed
from bash_agent.gate.assess import Case
from bash_agent.gate.gate import ALONE, Gate, Ticket
from bash_agent.gate.invoke import Invoke
from bash_agent.gate.masking import masker_for
from bash_agent.gate.proposal import Action, Effect, Origin, Proposal, Siblings
from bash_agent.gate.question import Answer, BlanketYes
from bash_agent.gate.waiting import NotWaiting
from bash_agent.policy.withheld import without_keys
from bash_agent.remote import protocol, vetting
from bash_agent.remote.link import Dropped, Hear, Link, NoGate, console_of
from bash_agent.remote.protocol import Broken, Context, JobFacts, decoded
from bash_agent.remote.stand_ins import FarGrants, FarJob, FarStore
from bash_agent.shell.bash import Bash, Completed
from bash_agent.shell.state import ShellState
from bash_agent.shell.watcher import Watcher

_MOST_ANSWERS = 1000
_MOST_UNASKED = 12
"""Phases of one call with no question between them. A real gate needs half as many."""


def gate_for(bash: Bash, settings: Config, workspace: Path, **parts: Any) -> Gate:
    """Connects. The arguments are those of `Gate`."""
    try:
        return FarGate(bash, settings, workspace, **parts)
    except NoGate as absence:
        if settings.sandbox:
            raise _lacking(absence, "--sandbox cannot confine commands") from None
        return GuardOnly(absence, bash, settings, workspace, **parts)


@contextlib.contextmanager
def far_store(
    settings: Config, environment: Mapping[str, str], *, search: bool, attended: bool
) -> Iterator[tuple[FarStore, str]]:
    """As `find_store` gives it on the target. No shell is started, since the workspace may be gone."""
    folder, masker = settings.workspace and str(settings.workspace), masker_for(settings)
    opening = "open_store", settings.pick(*protocol.SETTINGS), folder, search
    with Bash(target=settings.target, env=without_keys(environment, settings.secrets(), ())[0]) as bash:
        try:
            link = Link(bash, opening, Cancel(), masker.mask, attended=attended)
        except NoGate as absence:
            raise _lacking(absence, "there is no undo") from None
        yield FarStore(link, settings.model_copy(update={"no_save": False})), link.facts.start


def _lacking(absence: NoGate, consequence: str) -> UsageError:
    from bash_agent.origin import install_line

    line = install_line().replace(" install ", " install --force " if absence.is_other else " install ", 1)
    source = ", with the URL of its repository" * line.endswith("git+URL")
    return UsageError(f"{absence}.\nWithout it, {consequence}.\nRun there{source}:\n{line}")


class GuardOnly(Gate):
    """Where bash-agent does not run, commands are judged here. It says once how to get the rest."""

    protects_files = False

    def __init__(self, absence: NoGate, *arguments: Any, **parts: Any) -> None:
        super().__init__(*arguments, **parts)
        self._absence, self._has_told = absence, False

    def prepare(self, action: Action, origin: Origin, siblings: Siblings = ALONE) -> Proposal | Result:
        if action.cmd is not None and not self._has_told:
            self._has_told = True
            self._emit(Notice(self.why_no_preview(), warning=True))
        return super().prepare(action, origin, siblings)

    def why_no_preview(self) -> str:
        return str(_lacking(self._absence, "there is no preview, undo or sandbox"))

    def preview(self, cmd: str, unasked: bool = False) -> Effect:
        effect = super().preview(cmd, unasked)
        self._emit(Notice(self.why_no_preview(), warning=True))
        return effect

    def undo_store(self) -> FarStore:
        raise _lacking(self._absence, "there is no undo")


class FarGate(Gate):
    """Commands pass the gate of the far machine, whose shell is kept in step with `bash`.

    Any other tool runs on this machine, so it passes the gate that this class inherits, and nothing that the
    far one says has a part in that.
    """

    def __init__(self, bash: Bash, settings: Config, workspace: Path, **parts: Any) -> None:
        super().__init__(bash, settings, workspace, **parts)
        self._settings = settings
        self._far_state: ShellState | None = bash.state  # a wrong target or folder is told as without a gate
        self._far_tickets: dict[Ticket, Proposal] = {}
        self._unasked = 0
        attended, folder = parts["attended"], str(settings.workspace or bash.first_folder)
        self._link = Link(
            bash,
            ("open_session", settings.pick(*protocol.SETTINGS), folder, attended),
            self._cancel,
            self._masker.mask,
            attended=attended,
            context=self._context,
            hearer=lambda: self._hear_with(self._hearing()),
        )
        self.workspace = self._link.facts.workspace

    def prepare(self, action: Action, origin: Origin, siblings: Siblings = ALONE) -> Proposal | Result:
        if action.cmd is None:
            return super().prepare(action, origin, siblings)
        with self._reserve():
            self._unasked = 0
            step = self._phase(Case(action, origin, siblings), "prepare", action, origin, siblings)
            return cast(Proposal | Result, step)

    def waiting(self, origin: Origin) -> Proposal | None:
        if (near := super().waiting(origin)) and near.action.cmd is None:
            return near
        found: Proposal | None = self._link.call("waiting", origin)
        if not found or found.action.cmd is None or found.rule or found.answers > _MOST_ANSWERS:
            return None
        return replace(found, origin=origin, target=self._link.name)

    def withdraw(self, proposal: Proposal, error: BaseException) -> None:
        if proposal.action.cmd is None:
            super().withdraw(proposal, error)
        else:
            self._if_connected("withdraw", _named(proposal))
            self._announcer.end_in(error, Case.after(proposal))

    def begin(self, proposal: Proposal, answer: Answer | None) -> Ticket | Proposal | Result:
        if proposal.action.cmd is None:
            return super().begin(proposal, answer)
        case, is_blanket = Case.after(proposal), isinstance(answer, BlanketYes)
        if answer and answer.choice == "edit" and answer.text.strip():
            case = case._replace(edited=answer.text)
        elif answer:
            answer = Answer(answer.choice, self._masker.mask(answer.text))
        with self._reserve() as reservation:
            self._unasked *= answer is None or is_blanket
            if step := self._phase(case, "begin", _named(proposal), answer, is_blanket):
                return step
            self._far_tickets[ticket := Ticket(reservation.pop_all())] = proposal
            return ticket

    def run(self, ticket: Ticket, invoke: Invoke | None = None) -> Result | Proposal:
        if not (proposal := self._far_tickets.pop(ticket, None)):
            return super().run(ticket, invoke)
        case, read_only = Case.after(proposal), proposal.judgement.verdict is Verdict.READ_ONLY
        with ticket.reservation:
            try:
                if not self._link.is_up:
                    raise Dropped(f"The connection to {self._link.name} dropped, so the command did not run.")
                self._emit(Running(case.origin.call, proposal.text, self._bash.cwd, read_only))
            except BaseException as error:
                self._if_connected("abandon")
                if isinstance(error, Interrupted | AgentError):
                    self._announcer.end_in(error, case)
                raise
            try:
                return cast(Proposal | Result, self._phase(case, "run", console_of(self._watcher)))
            except Dropped as error:
                return self._unknown(case, error, read_only)

    def _phase(self, case: Case, name: str, *arguments: object) -> Proposal | Result | None:
        """As with the local gate, the case gets exactly one `Result` event, whatever happens."""
        hearing, is_run = self._hearing(case), name == "run"
        hear, watcher = self._hear_with(hearing), self._watcher if is_run else None
        try:
            step = self._link.call(name, *arguments, hear=hear, watcher=watcher, anew=not is_run)
            if isinstance(step, Result) or hearing.result:
                return hearing.conclude(step)
            self._unasked += 1
            circling = AgentError(f"{self._link.name} keeps proposing the command anew, so it was given up.")
            if objection := hearing.objection or (circling if self._unasked > _MOST_UNASKED else None):
                self._if_connected(*(("withdraw", _named(step)) if step else ("abandon",)))
                raise objection
            return hearing.proposal(step) if step else None
        except (Interrupted, AgentError) as error:
            if isinstance(error, Dropped) and hearing.result:
                return hearing.result
            if not (
                hearing.result or isinstance(error, NotWaiting) or (is_run and isinstance(error, Dropped))
            ):
                self._announcer.end_in(error, case)
            raise

    def _unknown(self, case: Case, error: Dropped, read_only: bool) -> Result:
        notes = [f"{error} The command had started, so its outcome is unknown."]
        if not read_only:
            self._emit(Changed([], False, [EVERYWHERE]))
            if self._settings.undo and not self._settings.no_save:
                notes.append("What it changed can be seen and undone once the machine can be reached.")
        return self._announcer.result(
            case, Result(case.origin.call, "unknown", None, "", "", self._bash.cwd, notes)
        )

    def run_own(self, cmd: str, watcher: Watcher, conversation: str = "") -> Completed:
        ran = self._link.call("run_own", cmd, console_of(watcher), conversation, watcher=watcher)
        return vetting.own_command(ran, self._masker)

    def look(self, cmd: str) -> str | None:
        with self._reserve():
            output: str | None = self._link.call("look", cmd)
        return output and vetting.cut(output, self._masker)

    def judgement(self, cmd: str) -> Judgement:
        return cast(Judgement, self._link.call("judgement", cmd))

    def preview(self, cmd: str, unasked: bool = False) -> Effect:
        return cast(Effect, self._link.call("preview", cmd, unasked))

    def why_no_preview(self) -> str | None:
        why: str | None = self._link.call("why_no_preview")
        return why and f"{self._link.name}: {vetting.cut(why, self._masker, 1000)}"

    def expect_changes(self) -> None:
        self._if_connected("expect_changes")

    @property
    def grants(self) -> FarGrants:
        return FarGrants(self._link, self.judge.grants)

    def undo_store(self) -> FarStore:
        if self._lock.acquire(blocking=False):
            try:
                self._if_connected("settle")
            finally:
                self._lock.release()
        return FarStore(self._link, self._settings)

    def close(self) -> None:
        self._if_connected("close")
        self._link.close()
        super().close()

    def _if_connected(self, name: str, *arguments: object) -> None:
        """For what is of no use without the present far end."""
        with contextlib.suppress(AgentError, Interrupted):
            self._link.call(name, *arguments, anew=False)

    def _hearing(self, case: Case | None = None) -> vetting.Hearing:
        return vetting.Hearing(self._bash.target.name, self._masker, self._emit, case)

    def _hear_with(self, hearing: vetting.Hearing) -> Hear:
        return lambda kind, content: (
            hearing.event(content) if kind == "event" else self._follow(kind, content)
        )

    def _context(self, is_new: bool) -> Context:
        bash = self._bash
        if is_new:
            self._far_state = None
            for job in bash.jobs:
                if isinstance(job, FarJob):
                    job.link = None
        state, self._far_state = None if bash.state is self._far_state else bash.state, bash.state
        everywhere = (each for each in self.judge.grants.in_force() if not (each.project or each.folder))
        return Context(False, self._settings.approve, tuple(everywhere), len(bash.jobs), state)

    def _follow(self, kind: str, content: Any) -> None:
        if kind == "state":
            self._far_state = self._bash.state = decoded(ShellState, content)
            self.judge.learn_secrets()
        elif kind == "jobs":
            jobs = self._bash.jobs
            for facts in decoded(list[JobFacts], content):
                if facts.number == len(jobs) + 1:
                    jobs.append(FarJob(facts.number, self._link))
                if 0 < facts.number <= len(jobs) and isinstance(job := jobs[facts.number - 1], FarJob):
                    job.update(facts)
        else:
            raise Broken("it sent an unknown message")


def _named(proposal: Proposal) -> Proposal:
    """The far gate goes by its own copy, so the bulk stays here."""
    return replace(proposal, effect=Effect(), basis={})
