"""Failures that end in a message for the user, each with its exit code."""

from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bash_agent.core import Proposal

INTERRUPTED = "Interrupted."


class ExitCode(IntEnum):
    OK = 0
    FAILURE = 1
    USAGE = 2
    DECLINED = 3
    STEP_LIMIT = 4
    INTERRUPTED = 130


class AgentError(Exception):
    """A failure whose message is a line or two that names the fix."""

    exit_code = ExitCode.FAILURE


class UsageError(AgentError):
    """Wrong arguments or configuration."""

    exit_code = ExitCode.USAGE


class SetupError(AgentError):
    """This system lacks something."""

    def __init__(self, problem: str, *, doctor_can_fix: bool = False) -> None:
        super().__init__(f"{problem} Run bash-agent doctor --fix." if doctor_can_fix else problem)
        self.problem = problem


class StepLimitError(AgentError):
    exit_code = ExitCode.STEP_LIMIT


class Interrupted(BaseException):
    """The user ended the turn. Not an `Exception`, so that no library retries or swallows it."""


class Steered(Interrupted):
    """The user has said something more. Nothing new starts until the model has heard it."""

    def __init__(self) -> None:
        super().__init__("Not run, because the user has written since. Call it again if it is still wanted.")


class Paused(BaseException):
    """The turn stops here and goes on later, perhaps in another process. Its open calls stay open.

    An `ask` that cannot wait raises it. The proposal then stays in the gate, and the next try finds it there.
    """

    def __init__(self, at: "Proposal | None" = None) -> None:
        self.at = at
