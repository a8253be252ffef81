"""Working out a proposal: what an action would do, how it is protected, and who must approve it."""

import os
import shlex
import time
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bash_agent.config.values import Config
from bash_agent.core import Judgement, Verdict
from bash_agent.gate import together
from bash_agent.gate.basis import MOST_REPEATS, RESTLESS, basis_of
from bash_agent.gate.confinement import Confinement
from bash_agent.gate.judge import BY_GRANT, Judge, may_confine, warnings_about
from bash_agent.gate.proposal import Action, Origin, Proposal, Siblings, Tried
from bash_agent.gate.protection import Forecast, Protection
from bash_agent.gate.question import Answer
from bash_agent.gate.sandbox_news import in_words
from bash_agent.gate.trust import Trust
from bash_agent.shell.bash import Bash

_MORE_PATIENCE = 10


class Case(NamedTuple):
    """An action, and what the answers so far have made of it. The fields are those of `Proposal`."""

    action: Action
    origin: Origin
    siblings: Siblings = Siblings()
    edited: str | None = None
    answers: int = 0
    outdated: int = 0
    patience: int = 0
    together: bool = False
    tried: Tried = Tried()

    @classmethod
    def after(cls, proposal: Proposal) -> "Case":
        case = cls(*(getattr(proposal, name) for name in cls._fields))
        return case if proposal.rule else case._replace(answers=case.answers + 1)

    @property
    def cmd(self) -> str | None:
        return self.edited or self.action.cmd

    def shown_further(self, shown: Proposal, answer: Answer) -> "Case | None":
        """For an answer that asks to see more."""
        if answer.choice == "preview" and shown.can_preview:
            factor = _MORE_PATIENCE if shown.effect.previewed else 1
            return self._replace(patience=max(self.patience, 1) * factor)
        if answer.choice == "together" and shown.siblings.following:
            return self._replace(together=True)
        return None


@dataclass(frozen=True)
class Assessment:
    """A proposal, with the parts that cannot leave this process."""

    proposal: Proposal
    forecast: Forecast
    made: float = field(default_factory=time.monotonic)


class Assessor:
    def __init__(
        self,
        bash: Bash,
        settings: Config,
        judge: Judge,
        protection: Protection,
        confinement: Confinement,
        trust: Trust,
        *,
        attended: bool,
    ) -> None:
        self._bash, self._settings, self._judge, self._attended = bash, settings, judge, attended
        self._protection, self._confinement, self._trust = protection, confinement, trust
        self.joint_answer = together.JointAnswer()

    def judgement(self, case: Case) -> Judgement:
        if case.action.touches_nothing:
            return Judgement(Verdict.READ_ONLY, "only computes")
        judgement = self._judge.tool(case.action.tool) if case.cmd is None else self._judge.command(case.cmd)
        return replace(judgement, needs=(*judgement.needs, *case.tried.refused))

    def assess(
        self,
        case: Case,
        judgement: Judgement,
        *,
        asked: bool = False,
        forecast: Forecast | None = None,
        leeway: int = 1,
    ) -> Assessment:
        """Once the user is `asked`, no rule stands in for them. `leeway` lengthens the rehearsal."""
        text, state = case.edited or case.action.text, self._bash.state
        warnings = warnings_about(text, judgement)
        rules_apply = not (asked or warnings or case.siblings.bar_rules(judgement))
        rule = self._judge.rule(judgement) if rules_apply else None
        if case.action.touches_nothing:
            rule = "it touches nothing"
        if rules_apply and (confined := self._unasked(case, judgement, rule)):
            rule, forecast = rule or f"--approve {self._settings.approve}", confined
        if rule == BY_GRANT and not forecast and self._doubts(case, judgement):
            rule = None
        is_question = not rule and self._attended
        offers_together = is_question and case.cmd is not None and self._settings.approve != "auto"
        others = together.judged(case.siblings.following, self._judge) if offers_together else []
        siblings = replace(case.siblings, following=tuple(call for call, _ in others))
        if case.cmd is None:
            forecast = Forecast(caveats=["no preview, and cannot be undone"])
        elif forecast is None and (rule or is_question):
            cmd, judged = (
                together.as_one(case.cmd, judgement, others) if case.together else (case.cmd, judgement)
            )
            forecast = self._forecast(case, cmd, judged, rule, leeway)
        forecast = forecast or Forecast()  # it is declined whatever it would do
        if forecast.warnings:
            rule, warnings = None, warnings + forecast.warnings
        warnings += [RESTLESS] * (case.outdated >= MOST_REPEATS)
        effect = forecast.as_effect(warnings, with_diff=not rule)
        if (
            rules_apply
            and not (rule or case.edited)
            and self.joint_answer.covers(case.origin, case.action, judgement, effect)
        ):
            rule = "user"
        if not rule:
            effect = replace(effect, caveats=[*self._remarks(case, judgement, forecast), *effect.caveats])
        has_more = forecast.cut_short or (forecast.preview is None and forecast.reach is not None)
        proposal = Proposal(
            id=os.urandom(8).hex(),
            **case._replace(siblings=siblings)._asdict(),
            target="local" if judgement.needs_trust else self._bash.target.name,
            workspace=str(self._protection.workspace),
            cwd=state.cwd,
            judgement=judgement,
            effect=effect,
            rule=rule,
            reach=forecast.reach,
            can_widen=forecast.reach is not None and not self._settings.sandbox,
            can_preview=is_question and has_more and not self._protection.why_no_preview(),
            basis={} if rule else basis_of(text, state, judgement, forecast),
        )
        return Assessment(proposal, forecast)

    def advice(self, declined: Proposal) -> list[str]:
        """The flags with which it would not have needed anybody."""
        judgement, mode = declined.judgement, self._settings.approve
        if declined.effect.needs_own_yes:
            return ["To run it unasked and without undo, the user can give --approve all --no-undo."]
        if any(obstacle.kind == "budget" for obstacle in declined.tried.obstacles):
            return ["To run it unasked, the user can give a larger --undo-megabytes."]
        if declined.effect.warnings or declined.siblings.bar_rules(judgement):
            return []
        if judgement.needs_trust:
            return [f"To run it unasked, the user can give --trust {declined.action.tool}."]
        flags = ["--approve reads"] if judgement.verdict is Verdict.READ_ONLY else []
        if not (
            flags or judgement.needs or mode == "auto" or self._bash.target.remote or declined.cmd is None
        ):
            flags.append("--approve auto")
        if judgement.verdict is not Verdict.READ_ONLY:
            programs = judgement.unlisted or ["*"] * (judgement.verdict is Verdict.UNLISTED)
            allow = [f"--allow {shlex.quote(program)}" for program in programs]
            flags.append(" ".join([*["--approve all"] * (mode != "all"), *allow]))
        return [f"To run it unasked, the user can give {', or '.join(flags)}."]

    def _doubts(self, case: Case, judgement: Judgement) -> list[str]:
        """Why trust does not let it out of the sandbox."""
        is_trusted = self._judge.rule(judgement) == BY_GRANT and judgement.verdict is not Verdict.READ_ONLY
        mode = self._settings.approve
        confines = mode in ("safe", "auto") or (mode != "all" and self._confinement.sandbox)
        is_lifted = is_trusted and confines and not self._settings.sandbox
        return [*self._trust.doubts(case.cmd, judgement)] if is_lifted and case.cmd is not None else []

    def _unasked(self, case: Case, judgement: Judgement, rule: str | None) -> Forecast | None:
        """Under `auto`, even what the user trusts gets no more than it turns out to need."""
        if (
            case.cmd is None
            or case.tried.obstacles
            or judgement.verdict is Verdict.READ_ONLY
            or not may_confine(judgement, self._settings.approve)
        ):
            return None
        return (
            None
            if rule and self._settings.approve != "auto"
            else self._protection.unasked(case.cmd, judgement)
        )

    def _forecast(
        self, case: Case, cmd: str, judgement: Judgement, rule: str | None, leeway: int
    ) -> Forecast:
        reach = self._confinement.once_approved(cmd, judgement, by_rule=bool(rule), tries=case.tried.times)
        # A rehearsal has no network, and a trusted program's would only keep the user waiting.
        is_futile = (reach and reach.network and not reach.paths) or (
            rule == BY_GRANT and judgement.beyond_files
        )
        patience = case.patience or int(not is_futile)
        return self._protection.forecast(cmd, judgement, reach, patience * leeway, case.tried)

    def causes(self, case: Case, judgement: Judgement) -> list[str]:
        """Why there is a question where the mode would let the user expect none."""
        mode, causes = self._settings.approve, []
        if case.siblings.bar_rules(judgement) and mode != "ask":
            causes.append("an earlier command of this reply did not run")
        if judgement.needs and (mode == "auto" or case.tried.times):
            causes.append(f"needs {in_words(judgement.needs, str(self._protection.workspace))}")
        return causes + self._doubts(case, judgement)

    def _remarks(self, case: Case, judgement: Judgement, forecast: Forecast) -> list[str]:
        remarks = self.causes(case, judgement)
        if case.tried.had_network and not case.tried.would_repeat:
            remarks.append("what it has done over the network was not rolled back, and may be repeated")
        if (self._settings.approve == "auto" or case.tried.times) and forecast.plan and not forecast.reach:
            remarks.append("a yes runs it outside the sandbox")
        if case.cmd is not None and not forecast.reach and judgement.verdict is not Verdict.READ_ONLY:
            remarks += self._trust.inherited(case.cmd)
        return [*remarks, *judgement.altered]
