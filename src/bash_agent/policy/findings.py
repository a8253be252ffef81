"""Everything that reading one command has turned up."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from bash_agent.core import Grant, Need, Verdict
from bash_agent.policy.arguments import Arg


class TooComplexError(Exception):
    """Following the command any further would keep the user waiting."""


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


@dataclass(frozen=True)
class Concern:
    verdict: Verdict
    reason: str
    kind: Grant | None = None
    """The grant that would cover it, if it is narrow enough to have one."""
    sensitive: bool = False
    may_write: bool = True
    use: Use | None = None
    """The program that causes it. None for the shell's own doing, such as a redirection."""
    deletes: bool = False


@dataclass
class Findings:
    concerns: list[Concern] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    readers: list[Use] = field(default_factory=list)
    """The uses that only read."""
    invocations: list[tuple[str, list[Arg]]] = field(default_factory=list)
    altered: list[str] = field(default_factory=list)
    """This and the next three are as in `Judgement`, but may hold repeats."""
    beyond_files: list[str] = field(default_factory=list)
    needs: list[Need] = field(default_factory=list)
    clients: list[str] = field(default_factory=list)
    mentions: set[str] = field(default_factory=set)
    """Every word in the command. When a file's name cannot be worked out, it may be any of these."""
    listings: list["FileListing"] = field(default_factory=list)
    unknown_reads: set[str] = field(default_factory=set)
    """Folders in which the command prints a file whose name cannot be worked out."""
    steps_left: int = 30_000
    current: Use | None = None

    @contextmanager
    def about(self, use: Use | None) -> Iterator[None]:
        """Attribute the concerns raised inside to `use`."""
        outer, self.current = self.current, use
        try:
            yield
        finally:
            self.current = outer

    def step(self, count: int = 1) -> None:
        self.steps_left -= count
        if self.steps_left < 0:
            raise TooComplexError

    def ask(self, reason: str, *, kind: Grant | None = None, beyond: str = "", deletes: bool = False) -> None:
        self.concerns.append(Concern(Verdict.CONFIRM, reason, kind, use=self.current, deletes=deletes))
        if beyond:
            self.beyond_files.append(beyond)

    def changes_meaning(self, reason: str, *, kind: Grant | None = None) -> None:
        self.concerns.append(Concern(Verdict.CONFIRM, reason, kind, sensitive=True, use=self.current))

    def secret(self, reason: str) -> None:
        self.concerns.append(
            Concern(Verdict.CONFIRM, reason, sensitive=True, may_write=False, use=self.current)
        )

    def opaque(self, reason: str) -> None:
        """What runs is not known, so it might do anything."""
        self.concerns.append(Concern(Verdict.UNLISTED, reason, sensitive=True))

    def deny(self, reason: str) -> None:
        self.concerns.append(Concern(Verdict.DENIED, reason))


@dataclass(frozen=True)
class FileListing:
    """The files under a folder that a search goes through."""

    folder: str
    only: tuple[str, ...] = ()
    """Name patterns, of which one must match. Empty for any name."""
    skip: tuple[str, ...] = ()
    hidden: bool = True
    recursive: bool = True
