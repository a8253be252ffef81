"""What the user is asked before a call runs."""

from collections.abc import Callable
from dataclasses import dataclass, field

from bash_agent.core import SAVING, Answer, Choice, Proposal, Verdict
from bash_agent.wording.changes import change_json

Explain = Callable[[str], str]


@dataclass(frozen=True)
class Question:
    """A view of a proposal for whoever answers it."""

    proposal: Proposal
    explain: Explain | None = field(default=None, repr=False, compare=False)
    """Has the model explain a command, where there is a model."""

    @property
    def cmd(self) -> str:
        return self.proposal.request.text

    @property
    def verdict(self) -> str:
        return self.proposal.judgement.verdict.value

    @property
    def reason(self) -> str:
        return self.proposal.judgement.reason

    @property
    def target(self) -> str:
        return self.proposal.target

    @property
    def changes(self) -> list[dict[str, object]]:
        """As `preview --json` lists them."""
        return [
            change_json(change, self.proposal.effect.workspace) for change in self.proposal.effect.changes
        ]

    @property
    def undoable(self) -> bool:
        return self.proposal.effect.undoable

    @property
    def can_save(self) -> bool:
        """Not for several calls at once, since each would need a copy of its own."""
        return self.proposal.effect.can_save and not self.proposal.request.together

    @property
    def approvals(self) -> tuple[Choice, ...]:
        """The choices that run the command. A program's blanket yes never starts an unlisted one."""
        others = self.proposal.request.following if self.proposal.request.together else ()
        is_unlisted = Verdict.UNLISTED in (self.verdict, *(each.verdict for each in others))
        outside: tuple[Choice, ...] = ("outside",) if self.proposal.can_widen else ()
        saving = SAVING if self.can_save else ()
        return ("once" if is_unlisted else "yes", "always", "project", *outside, *saving)


Ask = Callable[[Question], Answer]
