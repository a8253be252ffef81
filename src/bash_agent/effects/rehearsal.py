"""Running a command over overlays, so that all it writes lands in memory.

There are two bubblewraps. The outer one only mounts a tmpfs of fixed size for the upper layers: that caps
the disk, and leaves nothing behind even after a kill -9. The inner one builds the command's world.
"""

import contextlib
import json
import os
import select
import shlex
import shutil
import stat
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.effects import bubblewrap, places
from bash_agent.effects.bubblewrap import SandboxUnavailable
from bash_agent.effects.jail import supervise
from bash_agent.shell.state import ShellState

DISK_BYTES = 1 << 30
_SCRATCH = "/dev/.rehearsal"
_START_SECONDS = 10
_OVERRUN_SECONDS = 1


@dataclass(frozen=True)
class Layer:
    folder: str
    """The real folder."""
    upper: str
    """Where its changes can be read."""


@dataclass(frozen=True)
class Rehearsal:
    layers: list[Layer]
    report: list[tuple[str, str, str]]
    """What the supervisor and the witness saw, in order."""


def top_mode(folder: str) -> int:
    """The top of an overlay is ours whoever owns the folder, so it gets the rights that we really have."""
    status = os.stat(folder)
    if os.geteuid() in (0, status.st_uid):
        return stat.S_IMODE(status.st_mode)
    rights = sum(right for right in (os.R_OK, os.W_OK, os.X_OK) if os.access(folder, right))
    return stat.S_IMODE(status.st_mode) & ~0o700 | rights << 6


def _command_line(bwrap: str, folders: Sequence[str], info: int) -> list[str]:
    disk = min(DISK_BYTES, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4)
    outer = [bwrap, *bubblewrap.user_options(), "--die-with-parent", "--info-fd", str(info)]
    if os.geteuid() == 0:
        outer += ["--cap-add", "ALL"]
    outer += ["--dev-bind", "/", "/", "--dev", "/dev", "--bind-try", "/dev/shm", "/dev/shm"]
    outer += ["--size", str(disk), "--tmpfs", _SCRATCH]
    inner = [bwrap, *bubblewrap.namespace_options(), "--die-with-parent", "--new-session"]
    inner += ["--ro-bind", "/", "/", "--dev", "/dev"]
    inner += ["--unshare-pid", "--as-pid-1", "--proc", "/proc", "--ro-bind-try", "/dev/shm", "/dev/shm"]
    for number, folder in enumerate(folders):
        upper, work = f"{_SCRATCH}/upper{number}", f"{_SCRATCH}/work{number}"
        outer += ["--dir", work, "--dir", upper, "--chmod", f"{top_mode(folder):04o}", upper]
        inner += ["--overlay-src", folder, "--overlay", upper, work, folder]
    return [*outer, "--", *inner, "--chdir", "/", "--", *bubblewrap.jail_program(supervise)]


def _script(cmd: str, state: ShellState) -> bytes:
    return (
        f"exec 9<&-; eval {shlex.quote(state.script())} || exit\n"
        f"builtin shopt -s expand_aliases; builtin eval -- {shlex.quote(cmd)}"
    ).encode(errors="surrogateescape")


def _readable(descriptor: int, seconds: float, cancel: Cancel) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        cancel.check()
        if poller.poll(POLL_SECONDS * 1000):
            return True
    return False


def _contents(descriptor: int) -> bytes:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)


@contextlib.contextmanager
def rehearsal(
    cmd: str, state: ShellState, workspace: str, folders: Sequence[str], seconds: float, cancel: Cancel
) -> Iterator[Rehearsal]:
    """Overlay `folders`, parents first, and run `cmd`. The layers last until the block ends."""
    bwrap = bubblewrap.find()
    with contextlib.ExitStack() as cleanup:

        def keep(descriptor: int) -> int:
            cleanup.callback(os.close, descriptor)
            return descriptor

        script, report, info, errors = (keep(os.memfd_create("rehearsal")) for _ in range(4))
        os.pwrite(script, _script(cmd, state), 0)
        arguments = [str(report), str(script), str(seconds), shutil.which("bash") or "/bin/bash", workspace]
        with subprocess.Popen(
            [*_command_line(bwrap, folders, info), *arguments, *folders],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            pass_fds=(script, report, info),
            cwd="/",
            env={"PATH": os.environ.get("PATH", os.defpath)},
            start_new_session=True,
        ) as process:
            assert process.stdin and process.stdout
            output = process.stdout.fileno()
            try:
                if not _readable(output, _START_SECONDS, cancel) or os.read(output, 5) != b"ready":
                    raise SandboxUnavailable(bubblewrap.explain(_contents(errors)))
                outer = json.loads(_contents(info))["child-pid"]
                scratch = keep(os.open(f"/proc/{outer}/root{_SCRATCH}", os.O_DIRECTORY))
                process.stdin.close()
                # The pipe closes when the outer bwrap exits, which is after every process inside is gone.
                ended = _readable(output, seconds + _OVERRUN_SECONDS, cancel)
            finally:
                process.kill()
        fields = iter(os.fsdecode(_contents(report)).split("\0"))
        records = list(zip(fields, fields, fields, strict=False))
        if not ended:
            records.append(("time", "", ""))
        elif not records and (complaint := _contents(errors)):
            raise SandboxUnavailable(bubblewrap.explain(complaint))
        if not os.statvfs(scratch).f_bavail:
            records.append(("disk", "", ""))
        layers = [Layer(folder, f"/proc/self/fd/{scratch}/upper{n}") for n, folder in enumerate(folders)]
        yield Rehearsal(layers, records)


def overlay_folders(wanted: Sequence[str]) -> list[str]:
    """Those of `wanted` that need an overlay of their own and can have one, parents first."""
    points = places.mounts()
    privileged = bubblewrap.is_privileged()
    chosen: list[str] = []
    for folder in sorted(set(wanted)):
        if not os.path.isdir(folder) or not os.access(folder, os.R_OK | os.X_OK):
            continue
        # Under an overlay, a read-only mount would seem writable and a mount point empty.
        if places.mount_inside(folder, points) or os.statvfs(folder).f_flag & os.ST_RDONLY:
            continue
        if places.within_any(folder, ("/proc", "/sys", "/dev")) and not places.within(folder, "/dev/shm"):
            continue
        outer = next((other for other in reversed(chosen) if places.within(folder, other)), None)
        if outer is None or not (privileged or _is_ours_below(outer, folder)):
            chosen.append(folder)
    return chosen


def _is_ours_below(outer: str, folder: str) -> bool:
    """In a user namespace, an overlay cannot write below a folder of another user or group."""
    between = [path for path in (folder, *places.ancestors(folder)) if len(path) > len(outer)]
    return all(
        (status.st_uid, status.st_gid) == (os.getuid(), os.getgid()) for status in map(os.stat, between)
    )
