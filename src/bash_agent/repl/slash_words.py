"""Reading what follows a slash command."""

import getopt
import shlex

from bash_agent.errors import UsageError


def parse_words(words: str, flags: list[str], usage: str) -> tuple[str | None, list[tuple[str, str]]]:
    """What follows a command's name: at most one operand, and the flags with their values."""
    try:
        given, rest = getopt.gnu_getopt(shlex.split(words), "", flags)
    except (getopt.GetoptError, ValueError):
        raise UsageError(usage) from None
    if len(rest) > 1:
        raise UsageError(usage)
    return next(iter(rest), None), given
