"""One use of a program, and whether an entry such as `npm test` names it."""

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field

from bash_agent.policy.arguments import Arg
from bash_agent.policy.verdict import ShellFacts


@dataclass(eq=False)
class Use:
    written: str
    args: list[Arg]
    parent: "Use | None" = None
    """The program that starts it, such as `sudo`."""
    key: str = ""
    """The name or resolved path by which the allowlist knows it. Empty if that is not known."""
    spellings: list[list[str]] = field(default_factory=list)
    """The words that stand for this very program. A grant stores the first."""
    inspects: bool = False
    """It only reads, and so is allowed even if the program is not."""

    def starts_with(self, words: list[str]) -> bool:
        texts = [arg.text for arg in self.args[: len(words)]]
        return any([*spelling, *texts][: len(words)] == words for spelling in self.spellings)


class Entries:
    """The user's `allow` or `trust` list. A relative path in it starts from the workspace."""

    def __init__(self, entries: Iterable[str], facts: ShellFacts) -> None:
        readings = [words for entry in entries if entry.isprintable() for words in _readings(entry) if words]
        self._entries = readings + [[_resolved(w[0], facts), *w[1:]] for w in readings if "/" in w[0]]

    def lead(self, use: Use) -> bool:
        """`sudo apt update` also names the `apt update` that this sudo starts, but `sudo` alone does not."""
        if any(map(use.starts_with, self._entries)):
            return True
        outer = use
        while outer.parent:
            outer = outer.parent
            for words in filter(outer.starts_with, self._entries):
                if any(use.starts_with(words[start:]) for start in range(1, len(words))):
                    return True
        return False

    def spell_out(self, use: Use) -> bool:
        """Whether an entry gives every argument."""
        whole = [[*spelling, *(arg.text for arg in use.args)] for spelling in use.spellings]
        return any(words in whole for words in self._entries)


def _readings(entry: str) -> list[list[str]]:
    """A path with a space in it may be given with or without quotes."""
    try:
        return [shlex.split(entry), [entry] if "/" in entry else []]
    except ValueError:
        return [[entry]]


def _resolved(path: str, facts: ShellFacts) -> str:
    if path.startswith("~/"):
        path = facts.variables.get("HOME", "~") + path[1:]
    path = os.path.join(facts.workspace, path)
    return f"remote:{path}" if facts.remote else os.path.realpath(path)
