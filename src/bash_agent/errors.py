"""Failures that end in a message for the user, each with its exit code."""

from enum import IntEnum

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


class StepLimitError(AgentError):
    exit_code = ExitCode.STEP_LIMIT


class Interrupted(BaseException):
    """The user ended the turn. Not an `Exception`, so that no library retries or swallows it."""
