"""One yes for several calls of a reply."""

import shlex
from dataclasses import replace

from bash_agent.core import Judgement, Verdict
from bash_agent.gate.basis import existing_paths
from bash_agent.gate.judge import Judge, warnings_about
from bash_agent.gate.proposal import Action, Effect, Origin, Proposal, Queued


def judged(following: tuple[Queued, ...], judge: Judge) -> list[tuple[Queued, Judgement]]:
    """Up to the first that must be looked at by itself."""
    found = []
    for each in following:
        if each.action.cmd is None:
            break
        judgement = judge.command(each.action.cmd)
        if judgement.verdict is Verdict.DENIED or warnings_about(each.action.cmd, judgement):
            break
        found.append((replace(each, verdict=judgement.verdict.value, reason=judgement.reason), judgement))
    return found


def as_one(cmd: str, judgement: Judgement, others: list[tuple[Queued, Judgement]]) -> tuple[str, Judgement]:
    """One script and one judgement for all the calls, so that they can be rehearsed together."""
    script = "\n".join(
        f"eval {shlex.quote(each)}" for each in (cmd, *(call.action.text for call, _ in others))
    )
    beyond = (*judgement.beyond_files, *(what for _, other in others for what in other.beyond_files))
    return script, replace(judgement, verdict=Verdict.CONFIRM, beyond_files=beyond)


class JointAnswer:
    """What was said of calls that have not had their turn yet."""

    def __init__(self) -> None:
        self._calls: dict[tuple[str, str], Queued] = {}
        self._paths: set[str] | None = None
        self._is_yes = False

    def refuses(self, origin: Origin) -> bool:
        return not self._is_yes and self._calls.pop((origin.turn, origin.call), None) is not None

    def remember(self, shown: Proposal, *, is_yes: bool) -> None:
        self._is_yes = is_yes
        self._calls = {(shown.origin.turn, each.call): each for each in shown.siblings.following}
        touched = {path for change in shown.effect.changes for path in change.paths}
        self._paths = touched if shown.effect.previewed else None

    def covers(self, origin: Origin, action: Action, judgement: Judgement, effect: Effect) -> bool:
        """Only while it harms no file that the joint preview left alone."""
        shown = self._calls.get((origin.turn, origin.call)) if self._is_yes else None
        if shown is None or (shown.action, shown.verdict) != (action, judgement.verdict) or effect.warnings:
            return False
        if judgement.sensitive and shown.reason != judgement.reason:
            return False
        touched = {path for each in effect.changes if each.role != "git" for path in existing_paths(each)}
        return self._paths is None or touched <= self._paths

    def note_run(self, proposal: Proposal) -> None:
        """What one call makes and a later one removes is in no joint preview."""
        self._calls.pop((proposal.origin.turn, proposal.origin.call), None)
        if self._paths is not None:
            self._paths |= {
                each.path for each in proposal.effect.changes if each.path not in existing_paths(each)
            }
