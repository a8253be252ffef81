"""The kernel's wall around a command that the guard takes to only read."""

import functools
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from subprocess import Popen

from bash_agent import paths
from bash_agent.effects.jail import landlock, seccomp
from bash_agent.quick import regex
from bash_agent.shell.wall import Wall

_SHOWS_TMPDIR = regex(r"TMPDIR|\b(env|printenv|set|export|declare|typeset|compgen|ENVIRON)\b")


def read_only_wall(scratch: Path) -> Wall | None:
    """Forbids every write but to the terminal and `scratch`. None where the kernel cannot."""
    return _ReadOnlyWall(scratch) if _can_forbid_writes() else None


def _behind_read_only_wall(
    writable: list[str], start: Callable[[], Popen[bytes] | None]
) -> Popen[bytes] | None:
    """Landlock and seccomp bind the calling thread for good, so `start` gets a thread of its own."""
    outcome: list[Popen[bytes] | BaseException | None] = []

    def confine_and_start() -> None:
        try:
            landlock.restrict(writable)
            seccomp.install(seccomp.EVERY_WALL + seccomp.NO_METADATA)
            outcome.append(start())
        except BaseException as error:
            outcome.append(error)

    thread = threading.Thread(target=confine_and_start, name="read-only wall")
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
        _behind_read_only_wall([], lambda: None)
    except OSError:
        return False
    return True


class _ReadOnlyWall(Wall):
    def __init__(self, scratch: Path) -> None:
        self._scratch = str(paths.make_private_dir(scratch))

    def variables(self, cmd: str) -> Mapping[str, str]:
        return {} if _SHOWS_TMPDIR.search(cmd) else {"TMPDIR": self._scratch}

    def spawn(self, start: Callable[[], Popen[bytes]], tty: str | None) -> Popen[bytes]:
        process = _behind_read_only_wall(
            ["/dev/null", "/dev/tty", self._scratch, *([tty] if tty else [])], start
        )
        assert process is not None
        return process
