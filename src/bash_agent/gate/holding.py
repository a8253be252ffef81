"""A confined command that waits, in the middle of its run, for a host or a key.

Its run is a generator, which yields the question. So the gate returns that as it does any other, and every
front end asks it in its own way. The command's undo step stays open meanwhile.
"""

import os
import textwrap
from collections.abc import Generator
from dataclasses import replace

from bash_agent.core import (
    SAVING,
    Answer,
    Caveat,
    Effect,
    Grant,
    Impact,
    Judgement,
    Proposal,
    Request,
    Verdict,
)
from bash_agent.errors import Interrupted
from bash_agent.events import Decision, Notice, Result
from bash_agent.gate.aftermath import Attempt
from bash_agent.gate.forecaster import Forecaster
from bash_agent.gate.interface import GateContext
from bash_agent.gate.judge import Judge
from bash_agent.gate.reaching import NotSaved, Reach, Reaching
from bash_agent.gate.runner import run_command
from bash_agent.sandbox.permits import Permit, Waiter, Waiters, Want
from bash_agent.sandbox.sandbox import Confined, Sandbox
from bash_agent.wording.caveats import say, say_wanted

Run = Generator[Proposal, Answer | None, Result | Proposal]
"""It is sent the answer, or None to interrupt the command."""
_APPROVALS = ("yes", "once", "always", "project", "outside", *SAVING)
_WAITS = {"host": "held.host", "keys": "held.keys", "secret": "held.secret"}
_JOB_CHARS = 60


class Holding:
    def __init__(
        self, context: GateContext, judge: Judge, forecaster: Forecaster, reaching: Reaching
    ) -> None:
        self._context, self._judge, self._forecaster, self._reaching = context, judge, forecaster, reaching
        self.question: Proposal | None = None
        self._run: Run | None = None

    def permit(self, request: Request, *, is_trusted: bool) -> Permit:
        can_ask = self._context.attended and not (self._context.settings.sandbox or is_trusted)
        answers = {_want_for(grant): is_yes for grant, is_yes in request.tried.answers}
        return Permit(request.text, self._is_granted, can_ask, is_trusted, answers=answers)

    def allowed_hosts(self, request: Request) -> list[str]:
        grants = (
            *self._judge.grants.in_force(),
            *(grant for grant, is_yes in request.tried.answers if is_yes),
        )
        return [*self._context.settings.network, *(grant.subject for grant in grants if grant.sort == "host")]

    def _is_granted(self, want: Want) -> bool:
        is_given = want.destination is not None and want.destination.is_among(self._context.settings.network)
        return is_given or self._judge.grants.covers(_grant_for(want))

    def start(self, run: Run) -> Result | Proposal:
        self._run = run
        return self.go_on(None)

    def go_on(self, answer: Answer | None) -> Result | Proposal:
        """Until the run ends, or has a question."""
        assert self._run
        run, self._run, self.question = self._run, None, None
        try:
            self.question = run.send(answer)
        except StopIteration as end:
            outcome: Result | Proposal = end.value
            return outcome
        self._run = run
        return self.question

    def give_up(self) -> None:
        """Interrupt the command whose question was left open, if there is one."""
        if self._run:
            self.go_on(None)

    def run(
        self, attempt: Attempt, sandbox: Sandbox | None
    ) -> Generator[Proposal, Answer | None, tuple[Result, Request, Proposal | None]]:
        """It stops for each thing that the command, or an earlier one's job, waits for.

        Gives its request with the answers, and the question if that was put off.
        """
        proposal, request, wall, put_off = attempt.proposal, attempt.proposal.request, attempt.wall, None
        waiters = sandbox.broker.waiters if sandbox else Waiters()
        own = wall.permit if isinstance(wall, Confined) else None
        command = run_command(
            self._context, request, wall, lambda: bool(waiters.unanswered()), attempt.reach.variables
        )
        try:
            next(command)
            while True:
                goes_on = True
                for waiter in waiters.unanswered()[:1]:
                    running = replace(proposal, request=request)
                    answer = yield (question := self._question(waiter, running, own, attempt.reach))
                    if answer is None or answer.choice == "later":
                        goes_on, put_off = False, question if answer else None
                        waiters.answer(waiter, may=None)
                        continue
                    try:
                        if answer.choice in _APPROVALS:
                            self._reaching.save(attempt.reach, question.effect.impacts, answer)
                    except NotSaved as failure:  # it goes on waiting, and the question comes again
                        request = replace(
                            question.answered, tried=replace(request.tried, unsaved=(failure.why,))
                        )
                        continue
                    except Interrupted:
                        goes_on = False
                        waiters.answer(waiter, may=None)
                        continue
                    request = self.hear(question, answer)
                    waiter.permit.reasons += [answer.text] if answer.choice == "no" and answer.text else []
                    waiters.answer(waiter, may=answer.choice in _APPROVALS)
                command.send(goes_on)
        except StopIteration as end:
            return end.value, request, put_off

    def _question(self, waiter: Waiter, running: Proposal, own: Permit | None, reach: Reach) -> Proposal:
        """`own` is the permit of the `running` command."""
        want, workspace, who = waiter.want, self._context.workspace, waiter.asker.program
        if waiter.permit is not own:
            who = f"the background job `{textwrap.shorten(waiter.permit.cmd, _JOB_CHARS, placeholder='...')}`"
        reason = say(Caveat(_WAITS[want.kind], (want.subject, who)), workspace)
        remarks = [Caveat("held.private", (want.by_name,))] if want.by_name else []
        impacts: tuple[Impact, ...] = ()
        if want.destination:
            impacts = self._forecaster.at_a_host(running, want.destination) if waiter.permit is own else ()
            impacts = tuple(map(reach.as_now, impacts))
            is_ssh = waiter.asker.program == "ssh" and not want.destination.is_web
            sends = "held.drafted" if running.effect.is_drafted else "held.sends"
            sends = "held.sends_else" if impacts else sends
            remarks += [Caveat(sends), *([Caveat("held.signs_in")] if is_ssh else [])]
        return replace(
            running,
            id=os.urandom(8).hex(),
            request=replace(running.request, following=(), together=False),
            judgement=Judgement(
                Verdict.CONFIRM, self._context.masker.mask(reason), grants=(_grant_for(want),)
            ),
            effect=Effect(
                workspace,
                impacts=impacts,
                warnings=running.request.tried.unsaved if impacts else (),
                remarks=tuple(remarks),
                sandbox=running.effect.sandbox,
            ),
            rule=None,
            basis={},
            can_preview=False,
            can_widen=False,
            is_held=True,
        )

    def hear(self, shown: Proposal, answer: Answer) -> Request:
        """The request then holds the answer, for any further try."""
        request, choice = shown.answered, answer.choice if answer.choice in _APPROVALS else "no"
        self._context.emit(Decision(request.origin.call, choice, "user"))
        if choice in ("always", "project"):
            self._context.emit(
                Notice(self._judge.remember(shown.judgement.grants, for_project=choice == "project"))
            )
        answers = (*request.tried.answers, (shown.judgement.grants[0], choice != "no"))
        return replace(request, tried=replace(request.tried, answers=answers))


def _grant_for(want: Want) -> Grant:
    label = say_wanted(want.kind, want.subject)
    if want.kind == "secret":
        return Grant("secret", "", want.subject, label)
    return Grant(want.kind, want.subject, label=label)


def _want_for(grant: Grant) -> Want:
    return Want(grant.sort, grant.subject or grant.folder)
