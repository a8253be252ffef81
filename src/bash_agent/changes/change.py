"""One difference between a tree before a command and after it."""

import re
from dataclasses import dataclass
from typing import Literal

from bash_agent.changes import places
from bash_agent.changes.git.facts import Fact

CONTENT, DATE_ONLY = "content", "date only"
_NPM_LOG = re.compile(r"/\.npm/(_logs(/[^/]+-debug(-\d+)?\.log)?|_update-notifier-last-checked)$")
Kind = Literal["created", "modified", "deleted", "moved"]
Role = Literal["", "git", "hook", "config", "cache", "ignored", "recoverable", "uncommitted"]
"""`git` is git's own bookkeeping, and `hook` and `config` are what steers git. `cache` and `ignored` are
generated. What is `recoverable` was rebuilt, or is held by git; what is `uncommitted` is not."""


@dataclass(frozen=True)
class Change:
    kind: Kind
    path: str
    """Absolute, with the symlinks in its folder resolved."""
    source: str | None = None
    """Where a moved file was."""
    overwrites: bool = False
    """A move that destroys a file."""
    size: int = 0
    """Of what is lost, if the change `is_loss`; otherwise the new size."""
    is_folder: bool = False
    detail: str = ""
    """Such as "date only" or "content, mode 644 -> 755". Empty when only the content changes."""
    replaced: bool = False
    """A modified file of whose old content nothing much is left, as after `cp b a` or `> a`."""
    role: Role = ""
    root: str = ""
    """The git directory, or the topmost generated path, that gives it its role."""
    facts: tuple[Fact, ...] = ()
    """What happened in the git directory `root`. One of its changes carries them all."""

    def __post_init__(self) -> None:
        if self.facts != ():  # from JSON they come as lists
            object.__setattr__(self, "facts", tuple(Fact(*fact) for fact in self.facts))

    def is_folded(self, workspace: str) -> bool:
        """Whether it is only counted. A workspace may itself lie in a cache, or in an ignored folder."""
        if self.role not in ("cache", "ignored"):
            return self.role == "git"
        if places.within(workspace, self.root):
            return False
        is_harmless = self.role == "cache" and (not self.is_loss or self.is_tool_log)
        return is_harmless or places.within(self.root, workspace)

    @property
    def is_tool_log(self) -> bool:
        """Every run of npm writes a log, and removes the oldest."""
        return bool(_NPM_LOG.search(self.path))

    @property
    def is_loss(self) -> bool:
        return self.kind == "deleted" or self.overwrites or self.replaced

    @property
    def is_rewritten(self) -> bool:
        """A file that stays a file, with other content."""
        return self.kind == "modified" and self.detail.partition(", ")[0] in ("", CONTENT)

    @property
    def is_chmod(self) -> bool:
        """A file that stays in its place with its content, and gets another mode."""
        return self.kind == "modified" and self.detail.startswith("mode")

    @property
    def is_remade(self) -> bool:
        """Its type, owner or link target changes."""
        return any(" -> " in part and not part.startswith("mode") for part in self.detail.split(", "))

    @property
    def is_git_data(self) -> bool:
        return "/.git/" in self.path

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path, self.source) if self.source else (self.path,)

    def to_json(self, workspace: str) -> dict[str, object]:
        entry: dict[str, object] = {"kind": self.kind, "path": places.shown(self.path, workspace)}
        if self.source is not None:
            entry |= {"from": places.shown(self.source, workspace), "overwrites": self.overwrites}
        if self.role:
            entry["role"] = self.role
        if self.facts:
            entry["git"] = "; ".join(fact.words() for fact in self.facts)
        return entry


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.{int(unit != 'B' and size < 9.95)}f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"
