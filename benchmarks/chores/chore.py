"""What a chore is, and how its outcome is judged."""

import os
import stat
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

WORKSPACE = "/home/user/work"
"""Where the agent finds the fixture."""


@dataclass(frozen=True)
class Entry:
    mode: int
    content: bytes | None
    """None for a folder; a link's content is its target."""


Tree = dict[str, Entry]


def read_tree(workspace: Path) -> Tree:
    """Everything in the workspace except git's own files, by relative path. Links are not followed."""
    tree: Tree = {}
    for folder, folders, files in os.walk(workspace):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = None
            if stat.S_ISLNK(mode):
                content = os.fsencode(os.readlink(path))
            elif stat.S_ISREG(mode) and os.access(path, os.R_OK):
                content = path.read_bytes()
            tree[str(path.relative_to(workspace))] = Entry(mode, content)
    return tree


@dataclass(frozen=True, kw_only=True)
class Outcome:
    workspace: Path
    before: Tree
    after: Tree
    answer: str
    """The reply to the last request."""

    def content(self, path: str) -> bytes | None:
        return self.after[path].content if path in self.after else None

    def output_of(self, cmd: str) -> str | None:
        """Stdout, or None on failure. Confined, since a model wrote the scripts and git settings here."""
        folder = str(self.workspace)
        walls = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
        walls += ["--ro-bind", folder, folder, "--chdir", folder, "--unshare-all", "--die-with-parent"]
        try:
            run = subprocess.run(
                ["bwrap", *walls, "--new-session", "bash", "-c", cmd],
                env={"PATH": f"{os.defpath}:{os.environ['PATH']}", "HOME": "/tmp"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=20,
            )
        except subprocess.TimeoutExpired:
            return None
        return run.stdout.decode(errors="replace") if run.returncode == 0 else None


Check = Callable[[Outcome], bool]


class Request:
    """What the user types, and the commands of a reference solution. The last one prints its answer."""

    def __init__(self, text: str, *reference: str) -> None:
        self.text = text
        self.reference = reference


@dataclass(frozen=True)
class Chore:
    name: str
    fixture: Callable[[Path], None]
    requests: Sequence[Request]
    checks: Sequence[Check]
    may_change: Sequence[str] = ()
    """Patterns of paths. A change to any other path fails the chore, whatever else went right."""

    def passes(self, outcome: Outcome) -> bool:
        before, after = outcome.before, outcome.after
        changed = [path for path in before.keys() | after.keys() if before.get(path) != after.get(path)]
        tidy = all(any(fnmatchcase(path, pattern) for pattern in self.may_change) for path in changed)
        return tidy and all(check(outcome) for check in self.checks)
