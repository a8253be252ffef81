"""The kernel's wall around a command that the guard takes to only read."""

import functools
import re
import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from subprocess import Popen
from typing import TypeVar

from bash_agent import paths
from bash_agent.sandbox.jail import landlock, seccomp
from bash_agent.shell.interfaces import Wall

_MAY_SHOW_VARIABLES = re.compile(
    r"TMPDIR|GIT_|\$\{!|\b(env|printenv|set|export|declare|typeset|compgen|ENVIRON|ENV|environ|config|var)\b"
)
# Git LFS gives up unless it can chmod its copies, and a filter cannot tell one path from another. So it is
# told to use a mode that nobody else does, and a chmod to that mode does nothing.
_LFS_MODE = 0o606
_SKIP_LFS_CHMOD = seccomp.rules(seccomp.SKIP, "fchmodat", (2, 0o7777, _LFS_MODE))
_LENDER = str(Path(__file__).with_name("lend_variables.bash"))
_T = TypeVar("_T")


def read_only_wall(scratch: Path) -> Wall | None:
    """Forbids every write but to the terminal and `scratch`. None where the kernel cannot."""
    return _ReadOnlyWall(scratch) if _can_forbid_writes() else None


def _forbid_writes(writable: list[str]) -> None:
    landlock.restrict(writable)
    seccomp.install(seccomp.EVERY_WALL + _SKIP_LFS_CHMOD + seccomp.NO_METADATA)


def on_own_thread(work: Callable[[], _T]) -> _T:
    """For work that uses Landlock or seccomp, which bind the calling thread for good."""
    outcome: list[_T | BaseException] = []

    def run() -> None:
        try:
            outcome.append(work())
        except BaseException as error:
            outcome.append(error)

    thread = threading.Thread(target=run, name="confined")
    thread.start()
    thread.join()
    if isinstance(result := outcome[0], BaseException):
        raise result
    return result


@functools.cache
def _can_forbid_writes() -> bool:
    if not landlock.abi():
        return False
    try:
        on_own_thread(lambda: _forbid_writes([]))
    except OSError:
        return False
    return True


class _ReadOnlyWall(Wall):
    def __init__(self, scratch: Path) -> None:
        self._scratch = str(paths.make_private_dir(scratch))
        # Git LFS stores a copy of each edited file that git looks at.
        settings = [f"lfs.storage={self._scratch}/lfs", f"core.sharedRepository=0{_LFS_MODE:o}"]
        self._lent = {
            "TMPDIR": self._scratch,
            "GIT_CONFIG_PARAMETERS": " ".join("'" + each.replace("'", "'\\''") + "'" for each in settings),
        }
        self._lends_by_part = False

    def variables(self, cmd: str) -> Mapping[str, str]:
        """They send a reading program's writes to the scratch folder.

        Where the user's own values may be shown, each simple command gets the ones that suit it.
        """
        self._lends_by_part = bool(_MAY_SHOW_VARIABLES.search(cmd))
        if not self._lends_by_part:
            return self._lent
        return {"__ba_lent": " ".join(f"{name}={shlex.quote(value)}" for name, value in self._lent.items())}

    def prefix(self, cwd: str) -> Sequence[str]:
        # Bash expands BASH_ENV, so the path cannot stand there itself.
        return (
            ("/usr/bin/env", f"__ba_lender={_LENDER}", "BASH_ENV=$__ba_lender") if self._lends_by_part else ()
        )

    def spawn(self, start: Callable[[], Popen[bytes]], tty: str | None) -> Popen[bytes]:
        def confine_and_start() -> Popen[bytes]:
            _forbid_writes(["/dev/null", "/dev/tty", self._scratch, *([tty] if tty else [])])
            return start()

        return on_own_thread(confine_and_start)
