"""The gate for a shell on another machine."""

import contextlib
from dataclasses import replace
from typing import Any, cast

from bash_agent.config.values import FAR_SETTINGS
from bash_agent.core import Answer, BlanketYes, Effect, Judgement, Origin, Proposal, Request
from bash_agent.errors import AgentError, Interrupted
from bash_agent.events import Changed, Result, Running
from bash_agent.gate.announcer import Announcer
from bash_agent.gate.interface import Gate, GateContext, NotWaiting, Ticket
from bash_agent.gate.local import LocalGate
from bash_agent.remote import vetting
from bash_agent.remote.link import Dropped, Hear, Link, console_of
from bash_agent.remote.protocol import Broken, Context, JobFacts, decoded
from bash_agent.remote.proxies import FarDrafts, FarGrants, FarJob, FarStore
from bash_agent.shell.bash import Completed
from bash_agent.shell.interfaces import Watcher
from bash_agent.shell.state import ShellState

_MOST_ANSWERS = 1000
_MOST_UNASKED = 12
"""Phases of one call with no question between them. A real gate needs half as many."""


class RemoteGate(Gate):
    """Commands pass the gate of the far machine, whose shell is kept in step with the one here.

    Any other tool runs on this machine, so it passes a local gate, and nothing that the far one says has a
    part in that.
    """

    protects_files = True

    def __init__(self, context: GateContext) -> None:
        bash, settings = context.bash, context.settings
        self._context, self._bash, self._settings = context, bash, settings
        self._emit, self._masker, self._announcer = context.emit, context.masker, Announcer(context)
        self._near = LocalGate(context)
        self._far_state: ShellState | None = bash.state  # a wrong target or folder is told as without a gate
        self._unasked = 0
        folder = str(settings.workspace or bash.first_folder)
        self._link = Link(
            bash,
            ("open_session", settings.pick(*FAR_SETTINGS), folder, context.attended),
            context.cancel,
            context.masker.mask,
            attended=context.attended,
            context=self._near_side,
            hearer=lambda: self._hear_with(self._vetter()),
        )
        self.workspace = self._link.facts.workspace

    def prepare(self, request: Request) -> Proposal | Result:
        if request.cmd is None:
            return self._near.prepare(request)
        with self._context.reserve():
            self._unasked = 0
            return cast(Proposal | Result, self._phase(request, "prepare", request))

    def waiting(self, origin: Origin) -> Proposal | None:
        if (near := self._near.waiting(origin)) and near.request.action.cmd is None:
            return near
        found: Proposal | None = self._link.call("waiting", origin)
        if (
            not found
            or found.request.action.cmd is None
            or found.rule
            or found.request.answers > _MOST_ANSWERS
        ):
            return None
        return replace(found, request=replace(found.request, origin=origin), target=self._link.name)

    def withdraw(self, proposal: Proposal, error: BaseException) -> None:
        if proposal.request.action.cmd is None:
            self._near.withdraw(proposal, error)
        elif proposal.is_held:  # it has run, so its result is the far gate's to give
            with contextlib.suppress(AgentError, Interrupted):
                hear = self._hear_with(self._vetter(proposal.request))
                self._link.call("withdraw", _named(proposal), hear=hear, anew=False)
        else:
            self._if_connected("withdraw", _named(proposal))
            self._announcer.end_in(error, proposal.request)

    def begin(self, proposal: Proposal, answer: Answer | None) -> Ticket | Proposal | Result:
        if proposal.request.action.cmd is None:
            return self._near.begin(proposal, answer)
        request, is_blanket = proposal.answered, isinstance(answer, BlanketYes)
        if answer and answer.choice == "edit" and answer.text.strip() and not proposal.is_held:
            request = replace(request, edited=answer.text)
        elif answer:
            answer = Answer(answer.choice, self._masker.mask(answer.text))
        with self._context.reserve() as reservation:
            if answer and (proposal.is_held or not is_blanket):
                self._unasked = 0
            if step := self._phase(request, "begin", _named(proposal), answer, is_blanket):
                return step
            reserved = reservation.pop_all()
        return Ticket(lambda _invoke: self._run(proposal, reserved))

    def _run(self, proposal: Proposal, reserved: contextlib.ExitStack) -> Result | Proposal:
        request, read_only = proposal.answered, proposal.judgement.only_reads
        with reserved:
            try:
                if not (self._link.is_up or proposal.is_held):
                    raise Dropped(f"The connection to {self._link.name} dropped, so the command did not run.")
                if not proposal.is_held:
                    self._emit(Running(request.origin.call, request.text, self._bash.cwd, read_only))
            except BaseException as error:
                self._if_connected("abandon")
                if isinstance(error, Interrupted | AgentError):
                    self._announcer.end_in(error, request)
                raise
            try:
                return cast(Proposal | Result, self._phase(request, "run", console_of(self._context.watcher)))
            except Dropped as error:
                return self._unknown(request, error, read_only)

    def _phase(self, request: Request, name: str, *arguments: object) -> Proposal | Result | None:
        """As with the local gate, the request gets exactly one `Result` event, whatever happens."""
        vetter, is_run = self._vetter(request), name == "run"
        hear, watcher = self._hear_with(vetter), self._context.watcher if is_run else None
        try:
            step = self._link.call(name, *arguments, hear=hear, watcher=watcher, anew=not is_run)
            if isinstance(step, Result) or vetter.result:
                return vetter.conclude(step)
            self._unasked += 1
            circling = AgentError(f"{self._link.name} keeps proposing the command anew, so it was given up.")
            if objection := vetter.objection or (circling if self._unasked > _MOST_UNASKED else None):
                self._if_connected(*(("withdraw", _named(step)) if step else ("abandon",)))
                raise objection
            return vetter.proposal(step) if step else None
        except (Interrupted, AgentError) as error:
            if isinstance(error, Dropped) and vetter.result:
                return vetter.result
            if not (
                vetter.result or isinstance(error, NotWaiting) or (is_run and isinstance(error, Dropped))
            ):
                self._announcer.end_in(error, request)
            raise

    def _unknown(self, request: Request, error: Dropped, read_only: bool) -> Result:
        notes = [f"{error} The command had started, so its outcome is unknown."]
        if not read_only:
            self._emit(Changed(self.workspace, is_blind=True))
            if self._settings.undo and not self._settings.no_save:
                notes.append("What it changed can be seen and undone once the machine can be reached.")
        return self._announcer.result(
            request, Result(request.origin.call, "unknown", None, "", "", self._bash.cwd, notes)
        )

    def run_own(self, cmd: str, watcher: Watcher, conversation: str = "") -> Completed:
        ran = self._link.call("run_own", cmd, console_of(watcher), conversation, watcher=watcher)
        return vetting.own_command(ran, self._masker)

    def look(self, cmd: str) -> str | None:
        with self._context.reserve():
            output: str | None = self._link.call("look", cmd)
        return output and vetting.cut(output, self._masker)

    def judgement(self, cmd: str) -> Judgement:
        return cast(Judgement, self._link.call("judgement", cmd))

    def preview(self, cmd: str, unasked: bool = False) -> Effect:
        return cast(Effect, self._link.call("preview", cmd, unasked))

    def why_no_preview(self) -> str | None:
        return self._why("why_no_preview")

    def why_no_draft(self) -> str | None:
        return self._why("why_no_draft")

    def drafts(self) -> FarDrafts:
        return FarDrafts(self._link)

    def _why(self, call: str) -> str | None:
        why: str | None = self._link.call(call)
        return why and f"{self._link.name}: {vetting.cut(why, self._masker, 1000)}"

    def add_folder(self, written: str, for_project: bool) -> str:
        return vetting.cut(self._link.call("add_folder", written, for_project), self._masker, 1000)

    def expect_changes(self) -> None:
        self._if_connected("expect_changes")

    @property
    def grants(self) -> FarGrants:
        return FarGrants(self._link, self._near.grants)

    def undo_store(self) -> FarStore:
        self._context.if_idle(lambda: self._if_connected("settle"))
        return FarStore(self._link, self._settings)

    def close(self) -> None:
        self._if_connected("close")
        self._link.close()
        self._near.close()

    def _if_connected(self, name: str, *arguments: object) -> None:
        """For what is of no use without the present far end."""
        with contextlib.suppress(AgentError, Interrupted):
            self._link.call(name, *arguments, anew=False)

    def _vetter(self, request: Request | None = None) -> vetting.Vetter:
        return vetting.Vetter(self._bash.target.name, self._masker, self._emit, request)

    def _hear_with(self, vetter: vetting.Vetter) -> Hear:
        return lambda kind, content: vetter.event(content) if kind == "event" else self._follow(kind, content)

    def _near_side(self, is_new: bool) -> Context:
        bash = self._bash
        if is_new:
            self._far_state = None
            for job in bash.jobs:
                if isinstance(job, FarJob):
                    job.link = None
        state, self._far_state = None if bash.state is self._far_state else bash.state, bash.state
        everywhere = (each for each in self._near.grants.in_force() if not (each.project or each.folder))
        return Context(False, self._settings.approve, tuple(everywhere), len(bash.jobs), state)

    def _follow(self, kind: str, content: Any) -> None:
        if kind == "state":
            self._far_state = self._bash.state = decoded(ShellState, content)
            self._context.learn_secrets()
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
    return replace(proposal, effect=Effect(""), basis={})
