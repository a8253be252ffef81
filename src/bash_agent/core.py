"""The types that state the design."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal


@dataclass(frozen=True)
class Grant:
    sort: Literal["words", "kind", "program"]
    """`words` lets commands that start so run unasked, and `kind` a use such as creating files.
    `program`, which only version 1 made, just adds a program to the allowlist."""
    subject: str
    """The words as bash would quote them, the name of the kind, or a program's name or resolved path."""
    folder: str = ""
    """For a grant that allows writing, the folder in and below which it holds. Otherwise empty."""
    label: str = field(default="", compare=False)
    project: str = ""
    """For a kept grant, the one workspace in which it holds. Empty if it holds in all."""

    def covers(self, wanted: "Grant") -> bool:
        if (self.sort, self.subject) != (wanted.sort, wanted.subject):
            return False
        return self.folder == wanted.folder or (
            bool(self.folder) and wanted.folder.startswith(self.folder + "/")
        )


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
