"""Who must approve an action. Everything here is a pure function of its arguments."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from bash_agent.core import (
    Caveat,
    Change,
    Effect,
    Judgement,
    Origin,
    Proposal,
    Queued,
    Request,
    Rule,
    Verdict,
)
from bash_agent.policy.secret_shapes import MASK

CONFINING_MODES = ("safe", "auto")
"""Those that run commands unasked in the sandbox."""
MOST_REPEATS = 3
"""A command that picks files at random, or beside a busy program, could otherwise never be approved."""


@dataclass(frozen=True)
class JointAnswer:
    """What the user said of several calls at once, for those that have not had their turn yet."""

    turn: str = ""
    calls: tuple[Queued, ...] = ()
    is_yes: bool = False
    paths: frozenset[str] | None = None
    """Those that their joint preview touched, if there was one."""
    places: frozenset[tuple[str, str]] = frozenset()
    """The same beyond files, each with its kind."""

    @classmethod
    def to(cls, shown: Proposal, *, is_yes: bool) -> "JointAnswer":
        touched = frozenset(path for change in shown.effect.changes for path in change.paths)
        paths = touched if shown.effect.previewed else None
        return cls(shown.request.origin.turn, shown.request.following, is_yes, paths, _places(shown.effect))

    def about(self, origin: Origin) -> Queued | None:
        return next(
            (each for each in self.calls if (self.turn, each.call) == (origin.turn, origin.call)), None
        )

    def after(self, origin: Origin, changes: Iterable[Change] = ()) -> "JointAnswer":
        """Once that call has had its turn. What it makes and a later one removes is in no joint preview."""
        made = {each.path for each in changes if each.path not in each.existing_paths}
        used = self.about(origin)
        calls = tuple(each for each in self.calls if each is not used)
        return replace(self, calls=calls, paths=None if self.paths is None else self.paths | made)


def _places(effect: Effect) -> frozenset[tuple[str, str]]:
    return frozenset((each.kind, each.place) for each in effect.impacts)


_NO_JOINT_ANSWER = JointAnswer()


def decide(
    request: Request,
    judgement: Judgement,
    effect: Effect,
    mode: str,
    *,
    is_trust_in_doubt: bool = False,
    joint: JointAnswer = _NO_JOINT_ANSWER,
) -> Rule | None:
    """What approves the action without a question. None if a person must."""
    if request.action.touches_nothing:
        return "harmless"
    if judgement.verdict is Verdict.DENIED or effect.warnings or follows_a_refusal(request, judgement):
        return None
    rule = rule_for(judgement, mode)
    if effect.is_contained:
        return rule or "mode"
    if rule and not (rule == "grant" and is_trust_in_doubt):
        return rule
    return "joint_yes" if _is_covered(request, judgement, effect, joint) else None


def rule_for(judgement: Judgement, mode: str) -> Rule | None:
    """What approves a command on the verdict alone, if anything does."""

    def passes(verdict: Verdict | None) -> bool:
        return (verdict is Verdict.READ_ONLY and mode != "ask") or (
            verdict is Verdict.CONFIRM and mode == "all"
        )

    if passes(judgement.verdict) and not judgement.needs_trust:
        return "mode"
    return "grant" if judgement.granted or passes(judgement.rest) else None


def follows_a_refusal(request: Request, judgement: Judgement) -> bool:
    """The call may count on one that did not run. Reading is safe, unless the user has objected."""
    return request.refusal == "user" or (request.refusal is not None and not judgement.only_reads)


def may_confine(judgement: Judgement, mode: str) -> bool:
    """Whether the mode lets it run unasked in the sandbox."""
    if judgement.needs or judgement.verdict is Verdict.DENIED:
        return False
    if mode == "safe":
        return judgement.verdict is Verdict.CONFIRM and not (judgement.sensitive or judgement.beyond_files)
    return mode == "auto"


def tries_the_sandbox(request: Request, judgement: Judgement, mode: str, *, is_trusted: bool) -> bool:
    """Under `auto`, even what the user trusts gets no more than it plainly needs, or turns out to."""
    if is_trusted and judgement.clients:
        return False
    if request.cmd is None or request.tried.obstacles or request.tried.unsaved or judgement.only_reads:
        return False
    if follows_a_refusal(request, judgement) or warnings_about(request.cmd, judgement):
        return False
    return may_confine(judgement, mode) and (mode == "auto" or not rule_for(judgement, mode))


def warnings_about(text: str, judgement: Judgement) -> tuple[Caveat, ...]:
    """A model that copies a stand-in from output into a command would write it over the real text."""
    if judgement.only_reads:
        return ()
    stand_ins = {"\ufffd": Caveat("warning.not_utf8"), MASK: Caveat("warning.mask", (MASK,))}
    return tuple(warning for stand_in, warning in stand_ins.items() if stand_in in text)


def unexpected_causes(request: Request, judgement: Judgement, mode: str) -> Iterator[Caveat]:
    """Why there is a question where the mode would let the user expect none."""
    if follows_a_refusal(request, judgement) and mode != "ask":
        yield Caveat("asks.sibling")
    if judgement.needs and (mode == "auto" or request.tried.times):
        yield Caveat("asks.needs", needs=judgement.needs)


def flags_to_approve(declined: Proposal, mode: str, *, is_remote: bool) -> list[str]:
    """Each would have let it run with nobody to ask."""
    request, judgement = declined.request, declined.judgement
    if declined.effect.warnings or follows_a_refusal(request, judgement):
        return []
    if judgement.needs_trust:
        return [f"--trust {request.action.tool}"]
    if judgement.only_reads:
        return ["--approve reads"]
    programs = judgement.unlisted or (("*",) if judgement.verdict is Verdict.UNLISTED else ())
    allow = [f"--allow {shlex.quote(program)}" for program in programs]
    unconfined = " ".join(allow if mode == "all" else ["--approve all", *allow])
    can_confine = not (judgement.needs or mode == "auto" or is_remote or request.cmd is None)
    confined = "--approve auto --network HOST" if judgement.clients else "--approve auto"
    return [confined, unconfined] if can_confine else [unconfined]


def _is_covered(request: Request, judgement: Judgement, effect: Effect, joint: JointAnswer) -> bool:
    """Only while it harms no file that the joint preview left alone."""
    shown = joint.about(request.origin)
    if not (joint.is_yes and shown) or request.edited:
        return False
    if (shown.action, shown.verdict) != (request.action, judgement.verdict):
        return False
    if judgement.sensitive and shown.reason != judgement.reason:
        return False
    touched = {path for each in effect.changes if each.role != "git" for path in each.existing_paths}
    return (joint.paths is None or touched <= joint.paths) and _places(effect) <= joint.places
