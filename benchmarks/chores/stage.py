"""Where a chore is carried out: a view of the system and the fixture, and of nothing else."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.chores.chore import WORKSPACE, Chore, Outcome, Tree, read_tree

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/run/systemd/resolve")
HOME = os.path.dirname(WORKSPACE)


@dataclass(frozen=True)
class Stage:
    chore: Chore
    home: Path
    before: Tree

    def walls(self, *programs: str | Path) -> list[str]:
        """The start of a command line. `programs` are folders that hold what is to run there."""
        visible = [*_SYSTEM, sys.base_prefix, *map(str, programs)]
        return [
            *("bwrap", "--die-with-parent", "--new-session", "--unshare-pid", "--clearenv"),
            *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
            *(word for folder in visible for word in ("--ro-bind-try", folder, folder)),
            *("--bind", str(self.home), HOME, "--chdir", WORKSPACE),
            *("--setenv", "HOME", HOME, "--setenv", "LANG", "C.UTF-8"),
            *("--setenv", "PATH", "/usr/local/bin:/usr/bin:/bin"),
        ]

    def passed(self, answer: str) -> bool:
        work = self.home / os.path.basename(WORKSPACE)
        return self.chore.passes(
            Outcome(workspace=work, before=self.before, after=read_tree(work), answer=answer)
        )


@contextmanager
def staged(chore: Chore) -> Iterator[Stage]:
    with tempfile.TemporaryDirectory(prefix="chore-") as home:
        work = Path(home, os.path.basename(WORKSPACE))
        work.mkdir()
        chore.fixture(work)
        yield Stage(chore, Path(home), read_tree(work))
