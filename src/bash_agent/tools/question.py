"""What the user is asked before a command runs, and what they may answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from bash_agent.policy.verdict import Judgement, Verdict
from bash_agent.tools.protection import Forecast

Choice = Literal["yes", "no", "once", "always", "edit", "preview"]


@dataclass(frozen=True)
class Answer:
    choice: Choice
    text: str = ""
    """The new command with `edit`; a reason for the model with `no`."""


@dataclass(frozen=True)
class Question:
    cmd: str
    judgement: Judgement
    forecast: Forecast
    target: str
    can_preview: bool

    @property
    def verdict(self) -> str:
        return self.judgement.verdict.value

    @property
    def reason(self) -> str:
        return self.judgement.reason

    @property
    def approvals(self) -> tuple[Choice, ...]:
        """The choices that run the command. A habitual yes never starts an unlisted program."""
        first: Choice = "once" if self.judgement.verdict is Verdict.UNLISTED else "yes"
        return (first, "always")


Ask = Callable[[Question], Answer]
