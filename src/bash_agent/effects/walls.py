"""Confinements for commands that run for real."""

import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from subprocess import Popen

from bash_agent import paths
from bash_agent.effects import bubblewrap, places
from bash_agent.effects.bubblewrap import SandboxUnavailable
from bash_agent.effects.jail import confine, landlock, seccomp
from bash_agent.shell.wall import Wall

__all__ = ["SandboxUnavailable", "read_only_wall", "sandbox_wall"]

_PRIVATE_FOLDERS = ("/tmp", "/dev/shm")
_SHOWS_TMPDIR = re.compile(r"TMPDIR|\b(env|printenv|set|export|declare|typeset|compgen|ENVIRON)\b")


def read_only_wall(scratch: Path) -> Wall | None:
    """Forbids every write but to the terminal and `scratch`. None where the kernel cannot."""
    return _ReadOnlyWall(scratch) if _can_forbid_writes() else None


def sandbox_wall(workspace: Path) -> Wall:
    """Allows writes in the workspace alone, and no network. Raises `SandboxUnavailable`."""
    wall = _SandboxWall(bubblewrap.find(), os.path.realpath(workspace))
    if wall.workspace == "/":
        raise SandboxUnavailable(
            "A sandbox around / would confine nothing. Choose a folder with --workspace."
        )
    if link := _symlink_to_own_folders(wall.workspace):
        raise SandboxUnavailable(
            f"The sandbox cannot guard {link}, a symlink on the way to bash-agent's settings or data. "
            "Choose a smaller folder with --workspace."
        )
    if failure := _sandbox_failure(wall.bwrap, wall.workspace):
        raise SandboxUnavailable(failure)
    return wall


def _symlink_to_own_folders(workspace: str) -> str | None:
    """No mount can stop a command from pointing such a link somewhere else."""
    for folder in (paths.config_dir(), paths.data_dir(), paths.cache_dir()):
        for step in (folder, *folder.parents):
            if step.is_symlink() and places.within(os.path.realpath(step.parent), workspace):
                return str(step)
    return None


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


@functools.cache
def _sandbox_failure(bwrap: str, workspace: str) -> str | None:
    return bubblewrap.failure_of([*_SandboxWall(bwrap, workspace).prefix(workspace), "/bin/sh", "-c", ":"])


@functools.cache
def _can_overlay_tmp(bwrap: str) -> bool:
    overlay = ["--overlay-src", "/tmp", "--tmp-overlay", "/tmp"]
    return not bubblewrap.failure_of([bwrap, *bubblewrap.isolation_options(), *overlay, "/bin/sh", "-c", ":"])


class _SandboxWall(Wall):
    def __init__(self, bwrap: str, workspace: str) -> None:
        self.bwrap = bwrap
        self.workspace = workspace

    def variables(self, cmd: str) -> Mapping[str, str]:
        return {"TMPDIR": "/tmp"} if os.environ.get("TMPDIR") else {}

    def prefix(self, cwd: str) -> Sequence[str]:
        # Where Landlock can keep signals inside, the command shares the process table, so `ps` is true.
        processes = [] if landlock.abi() >= landlock.SCOPES_ABI else ["--unshare-pid", "--proc", "/proc"]
        return [
            self.bwrap,
            *bubblewrap.isolation_options(),
            *processes,
            *self._private_folders(cwd),
            *("--bind", self.workspace, self.workspace),
            *self._own_folders(),
            *("--chdir", "/", "--"),
            *bubblewrap.jail_program(confine),
            self.workspace,
        ]

    def _private_folders(self, cwd: str) -> list[str]:
        options = ["--tmpfs", "/tmp"]
        if not places.mount_inside("/tmp", places.mounts()) and _can_overlay_tmp(self.bwrap):
            options = ["--overlay-src", "/tmp", "--tmp-overlay", "/tmp"]
        # What merely lives under /tmp is not scratch: it must be there, and a write to it must fail.
        needed = [self.workspace, cwd, places.home(), sys.base_prefix, bubblewrap.PACKAGE_PARENT]
        tops = {
            folder
            for path in map(os.path.realpath, [*needed, *places.own_folders(), str(paths.config_dir())])
            for folder in (path, *places.ancestors(path))
            if os.path.dirname(folder) in _PRIVATE_FOLDERS
        }
        return [*options, *(word for top in sorted(tops) for word in ("--ro-bind-try", top, top))]

    def _own_folders(self) -> list[str]:
        """Keep the settings and the undo store read-only, or a command could loosen its own guard."""
        guarded = {*places.own_folders(), os.path.realpath(paths.config_dir())}
        for folder in guarded:
            if places.within(folder, self.workspace):
                with contextlib.suppress(OSError):  # bwrap then fails to bind it, and nothing runs
                    paths.make_private_dir(Path(folder))
        with contextlib.suppress(OSError):  # a dotfile manager leaves symlinks here
            guarded.update(str(file.resolve()) for file in paths.config_dir().iterdir() if file.exists())
        if places.within_any(self.workspace, guarded):
            return ["--remount-ro", self.workspace]
        inside = sorted(path for path in guarded if places.within(path, self.workspace))
        # A mount point cannot be renamed, so the folders on the way cannot be swapped for others.
        pinned = {
            folder
            for path in inside
            for folder in places.ancestors(path)
            if folder != self.workspace and places.within(folder, self.workspace)
        }
        return [
            *(word for folder in sorted(pinned) for word in ("--bind", folder, folder)),
            *(word for path in inside for word in ("--ro-bind", path, path)),
        ]
