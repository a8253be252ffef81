"""Failures that end in a message for the user, each with its exit code."""

from enum import IntEnum

INTERRUPTED = "Interrupted."
RUN_DOCTOR_FIX = "Run bash-agent doctor --fix."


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


class StepLimitError(AgentError):
    exit_code = ExitCode.STEP_LIMIT


class Interrupted(BaseException):
    """The user ended the turn. Not an `Exception`, so that no library retries or swallows it."""


class Steered(Interrupted):
    """The user has said something more. Nothing new starts until the model has heard it."""

    def __init__(self) -> None:
        super().__init__("Not run, because the user has written since. Call it again if it is still wanted.")


class Paused(BaseException):
    """The turn stops here and goes on later, perhaps in another process. Its open calls stay open."""
