"""What the guard is told about the shell, and what it answers."""

from collections.abc import Mapping
from dataclasses import field
from enum import StrEnum
from typing import Literal

from bash_agent.policy.grants import Grant
from bash_agent.quick import dataclass


class Verdict(StrEnum):
    """From the mildest to the strictest."""

    READ_ONLY = "read_only"
    CONFIRM = "confirm"
    UNLISTED = "unlisted"
    DENIED = "denied"


NeedKind = Literal["network", "secrets", "files", "outside"]


@dataclass(frozen=True)
class Need:
    """Something that a command plainly needs and the sandbox does not give."""

    kind: NeedKind
    subject: str = ""
    """The secret file, the absolute path that is changed, or else the program, such as `pip install`."""


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    """One short line in plain words."""
    programs: tuple[str, ...] = ()
    unlisted: tuple[str, ...] = ()
    """Programs off the allowlist, as written."""
    grants: tuple[Grant, ...] = ()
    """What the answer `a` would add. Empty when `a` must not be offered."""
    granted: bool = False
    """Grants and `trust` cover every part, so it runs unasked."""
    beyond_files: tuple[str, ...] = ()
    """Effects that undo cannot reach and a sandbox would break."""
    sensitive: bool = False
    """Reads a secret file, or changes what later commands mean."""
    parses: bool = True
    """False only for invalid bash."""
    needs: tuple[Need, ...] = ()
    """Why it is no use trying the command in the sandbox."""
    rest: Verdict | None = None
    """If leading words cover only some of its programs, the verdict on the other parts."""
    altered: tuple[str, ...] = ()
    """What the command's text hides, because earlier ones left it: "git is a shell function"."""
    needs_trust: bool = False
    """No mode lets it run unasked, only `trust` or a grant."""


@dataclass(frozen=True)
class ShellFacts:
    cwd: str
    variables: Mapping[str, str] = field(default_factory=dict)
    """All the shell's variables; a missing one counts as unset. `BASHOPTS` lists the `shopt` options."""
    functions: Mapping[str, str] = field(default_factory=dict)
    """Name to definition, as `declare -f` prints it."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    remote: bool = False
    """The paths are on another machine, so this disk says nothing about them."""
    active_variables: frozenset[str] = frozenset()
    """Declared with `-i` or `-n`, so that assigning to one evaluates text or sets another."""
    workspace: str = ""
    """The folder in which a confined command may write. `cwd` if not given."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "workspace", self.workspace or self.cwd)
