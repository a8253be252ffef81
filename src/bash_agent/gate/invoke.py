"""A call that is not a command."""

from collections.abc import Callable
from typing import NamedTuple

from bash_agent.events import Status


class ToolReturn(NamedTuple):
    """What a call gave back, whose text is to be shown and bounded like a command's output."""

    status: Status
    exit_code: int | None
    text: str
    note: str = ""


Invoke = Callable[[], str | ToolReturn]
"""Carries out a call that is not a command, and returns its result."""
