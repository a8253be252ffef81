"""A confined command that waits, in the middle of its run, for a host or a key.

Its run is a generator, which yields the question. So the gate returns that as it does any other, and every
front end asks it in its own way. The command's undo step stays open meanwhile.
"""

import os
import textwrap
from collections.abc import Generator
from dataclasses import replace

from bash_agent.core import Answer, Caveat, Effect, Grant, Judgement, Origin, Proposal, Request, Verdict
from bash_agent.events import Decision, Notice, Result
from bash_agent.gate.aftermath import Attempt
from bash_agent.gate.interface import GateContext
from bash_agent.gate.judge import Judge
from bash_agent.gate.runner import run_command
from bash_agent.sandbox.permits import Permit, Waiter, Waiters, Want
from bash_agent.sandbox.sandbox import Confined, Sandbox
from bash_agent.wording.caveats import say, say_wanted

Run = Generator[Proposal, bool, Result | Proposal]
"""It is sent whether to go on, or else interrupts the command."""
_APPROVALS = ("yes", "once", "always", "project", "outside")
_JOB_CHARS = 60


class Holding:
    def __init__(self, context: GateContext, judge: Judge) -> None:
        self._context, self._judge = context, judge
        self.question: Proposal | None = None
        self._run: Run | None = None
        self._asked: tuple[Waiters, Waiter] | None = None
        self._last: tuple[Origin, Permit] | None = None

    def permit(self, request: Request, *, is_trusted: bool) -> Permit:
        """What was allowed for a first try holds for the next."""
        can_ask = self._context.attended and not (self._context.settings.sandbox or is_trusted)
        permit = Permit(request.text, self._is_granted, can_ask, is_trusted)
        if self._last and self._last[0] == request.origin and self._last[1].cmd == permit.cmd:
            permit.answers |= self._last[1].answers
        self._last = request.origin, permit
        return permit

    def allowed_hosts(self) -> list[str]:
        granted = (grant.subject for grant in self._judge.grants.in_force() if grant.sort == "host")
        return [*self._context.settings.network, *granted]

    def _is_granted(self, want: Want) -> bool:
        is_given = want.destination is not None and want.destination.is_among(self._context.settings.network)
        return is_given or self._judge.grants.covers(_grant_for(want))

    def advance(self, run: Run, goes_on: bool | None = None) -> Result | Proposal:
        """Until the run ends, or has a question."""
        self.question = self._run = None
        try:
            self.question = next(run) if goes_on is None else run.send(goes_on)
        except StopIteration as end:
            outcome: Result | Proposal = end.value
            return outcome
        self._run = run
        return self.question

    def resume(self) -> Result | Proposal:
        assert self._run
        return self.advance(self._run, True)

    def give_up(self) -> None:
        """Interrupt the command whose question was left open, if there is one."""
        if self._run and self._asked:
            self._asked[0].answer(self._asked[1], may=None)
            self.advance(self._run, False)

    def run(
        self, attempt: Attempt, sandbox: Sandbox | None
    ) -> Generator[Proposal, bool, tuple[Result, Request]]:
        """It stops for each thing that the command, or an earlier one's job, waits for."""
        proposal, request, wall = attempt.proposal, attempt.proposal.request, attempt.wall
        waiters = sandbox.broker.waiters if sandbox else Waiters()
        own = wall.permit if isinstance(wall, Confined) else None
        command = run_command(self._context, request, wall, lambda: bool(waiters.unanswered()))
        try:
            next(command)
            while True:
                goes_on = True
                for waiter in waiters.unanswered()[:1]:
                    goes_on = yield self._ask(waiters, waiter, replace(proposal, request=request), own)
                    request = replace(request, answers=request.answers + 1)
                command.send(goes_on)
        except StopIteration as end:
            return end.value, request

    def _ask(self, waiters: Waiters, waiter: Waiter, running: Proposal, own: Permit | None) -> Proposal:
        """`own` is the permit of the `running` command. The waiter may be an earlier one's job."""
        self._asked, want, workspace = (waiters, waiter), waiter.want, self._context.workspace
        who = waiter.asker.program
        if waiter.permit is not own:
            who = f"the background job `{textwrap.shorten(waiter.permit.cmd, _JOB_CHARS, placeholder='...')}`"
        reason = say(Caveat(f"held.{want.kind}", (want.subject, who)), workspace)
        remarks = [Caveat("held.private", (want.by_name,))] if want.by_name else []
        if want.destination:
            is_ssh = waiter.asker.program == "ssh" and not want.destination.is_web
            remarks += [Caveat("held.sends"), *([Caveat("held.signs_in")] if is_ssh else [])]
        judgement = Judgement(Verdict.CONFIRM, self._context.masker.mask(reason), grants=(_grant_for(want),))
        effect = Effect(workspace, remarks=tuple(remarks), sandbox=running.effect.sandbox)
        return replace(
            running,
            id=os.urandom(8).hex(),
            request=replace(running.request, following=(), together=False),
            judgement=judgement,
            effect=effect,
            rule=None,
            basis={},
            can_preview=False,
            can_widen=False,
            is_held=True,
        )

    def hear(self, answer: Answer | None) -> None:
        assert self.question and self._asked
        shown, (waiters, waiter) = self.question, self._asked
        self.question, choice = None, answer.choice if answer and answer.choice in _APPROVALS else "no"
        self._context.emit(Decision(shown.request.origin.call, choice, "user"))
        if choice in ("always", "project"):
            self._context.emit(
                Notice(self._judge.remember(shown.judgement.grants, for_project=choice == "project"))
            )
        if answer and answer.choice == "no" and answer.text:
            waiter.permit.reasons.append(answer.text)
        waiters.answer(waiter, may=choice != "no")


def _grant_for(want: Want) -> Grant:
    label = say_wanted(want.kind, want.subject)
    if want.kind == "secret":
        return Grant("secret", "", want.subject, label)
    return Grant(want.kind, want.subject, label=label)
