"""Working out a proposal: what an action would do, how it is protected, and who must approve it."""

import os
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from bash_agent.config.settings import Settings
from bash_agent.gate.basis import MOST_REPEATS, RESTLESS, basis_of
from bash_agent.gate.judge import Judge, warnings_about
from bash_agent.gate.proposal import Action, Origin, Proposal
from bash_agent.gate.protection import Forecast, Protection
from bash_agent.policy.verdict import Judgement, Verdict
from bash_agent.shell.bash import Bash
from bash_agent.shell.wall import Wall


class Case(NamedTuple):
    """An action, and what the answers so far have made of it. The fields are those of `Proposal`."""

    action: Action
    origin: Origin
    edited: str | None = None
    answers: int = 0
    outdated: int = 0

    @classmethod
    def after(cls, answered: Proposal) -> "Case":
        return cls(answered.action, answered.origin, answered.edited, answered.answers + 1, answered.outdated)

    @property
    def cmd(self) -> str | None:
        return self.edited or self.action.cmd


@dataclass(frozen=True)
class Assessment:
    """A proposal, with the parts that cannot leave this process."""

    proposal: Proposal
    forecast: Forecast
    wall: Wall | None
    made: float = field(default_factory=time.monotonic)


class Assessor:
    def __init__(
        self, bash: Bash, settings: Settings, judge: Judge, protection: Protection, *, attended: bool
    ) -> None:
        self._bash, self._settings, self._judge, self._protection = bash, settings, judge, protection
        self._attended = attended

    def judgement(self, case: Case) -> Judgement:
        if case.action.touches_nothing:
            return Judgement(Verdict.READ_ONLY, "only computes")
        return self._judge.tool(case.action.tool) if case.cmd is None else self._judge.command(case.cmd)

    def assess(
        self,
        case: Case,
        judgement: Judgement,
        *,
        rehearse: bool = False,
        asked: bool = False,
        forecast: Forecast | None = None,
    ) -> Assessment:
        """`rehearse` even an unlisted program. Once the user is `asked`, no rule stands in for them."""
        protection, text = self._protection, case.edited or case.action.text
        warnings = warnings_about(text, judgement)
        rules_apply = not (asked or warnings)
        rule = self._judge.rule(judgement) if rules_apply else None
        if case.action.touches_nothing:
            rule = "it touches nothing"
        may_be_safe = rules_apply and not rule and self._settings.approve == "safe"
        if case.cmd is None:
            forecast = Forecast(caveats=["no preview, and cannot be undone"])
        elif forecast is None and (rule or may_be_safe or self._attended):
            rehearse = rehearse or judgement.verdict is Verdict.CONFIRM
            forecast = protection.forecast(case.cmd, judgement, rehearse=rehearse)
        forecast = forecast or Forecast()  # it is declined whatever it would do
        if forecast.warnings:
            rule, warnings = None, warnings + forecast.warnings
        wall = protection.wall(judgement)
        if may_be_safe and (sandbox := protection.safe_wall(judgement, forecast)):
            rule, wall = "--approve safe", sandbox
        warnings += [RESTLESS] * (case.outdated >= MOST_REPEATS)
        effect = forecast.as_effect(warnings, with_diff=not rule)
        unrehearsed = judgement.verdict is Verdict.UNLISTED and forecast.preview is None
        state = self._bash.state
        proposal = Proposal(
            id=os.urandom(8).hex(),
            **case._asdict(),
            target=self._bash.target.name,
            workspace=str(protection.workspace),
            cwd=state.cwd,
            judgement=judgement,
            effect=effect,
            rule=rule,
            can_preview=self._attended and unrehearsed and not protection.why_no_preview(),
            basis={} if rule else basis_of(text, state, judgement, effect, cut_short=forecast.cut_short),
        )
        return Assessment(proposal, forecast, wall)
