"""Running a command over overlays, so that all it writes lands in a store that is thrown away."""

import contextlib
import itertools
import os
import select
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.changes import places
from bash_agent.core import SandboxSpec
from bash_agent.programs import find_program
from bash_agent.sandbox import bubblewrap, resolver_files
from bash_agent.sandbox.jail import libc, processes, supervise
from bash_agent.sandbox.jail.calls import status_of
from bash_agent.sandbox.jail.monitor import Record, read_log
from bash_agent.sandbox.jail.overlay_repairs import identity
from bash_agent.sandbox.layer_store import layer_store
from bash_agent.sandbox.spec import dump_spec, upper_layers
from bash_agent.shell.state import ShellState

DISK_BYTES = 1 << 30
_TMP, _MOST_IN_TMP = "/tmp", 500
"""/tmp must take new files even if it holds a mount point, as on WSL2. Each entry then costs a mount."""
_START_SECONDS = 10
_OVERRUN_SECONDS = 1
_MAX_HIDDEN_FILES = 2000


@dataclass(frozen=True)
class Rehearsal:
    uppers: dict[str, str]
    """For each real folder, where its changes can be read."""
    report: list[Record]
    """What the supervisor and the monitor logged, in order."""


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


def _stop(jail: bubblewrap.Jail) -> None:
    """The channel closes when every process inside is gone, and so none still writes to the layers."""
    jail.process.terminate()
    _readable(jail.channel.fileno(), _OVERRUN_SECONDS, Cancel())


def _failure_to_start(jail: bubblewrap.Jail, report: int) -> bubblewrap.SandboxUnavailable:
    records, _ = read_log(bubblewrap.contents(report))
    for kind, folder, _detail in records:
        if kind == "no overlay":
            return bubblewrap.SandboxUnavailable(
                f"There can be no overlay on {folder!r}. Use a folder on a local disk, such as ext4.",
                "overlay",
            )
    return jail.failure()


@contextlib.contextmanager
def rehearsal(
    cmd: str,
    state: ShellState,
    workspace: str,
    folders: Sequence[str],
    seconds: float,
    cancel: Cancel,
    meanwhile: Callable[[], object] = tuple,
    secrets: SandboxSpec | None = None,
    stage: int | None = None,
) -> Iterator[Rehearsal]:
    """Overlay `folders`, parents first, and run `cmd`. The layers last until the block ends.

    With the channel of a `stage`, its connections end there.
    """
    bubblewrap.find()
    with contextlib.ExitStack() as cleanup:

        def hold(descriptor: int) -> int:
            cleanup.callback(os.close, descriptor)
            return descriptor

        script, report, hiding = (hold(libc.memory_file()) for _ in range(3))
        if secrets:
            os.pwrite(hiding, dump_spec(_with_linked_secrets(secrets)), 0)
        os.pwrite(script, _script(cmd, state), 0)
        on_disk = cleanup.enter_context(layer_store(folders))
        size = min(DISK_BYTES, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4)
        bash = find_program("bash") or "/bin/bash"
        names_only = _TMP if _TMP in folders and places.mount_inside(_TMP, places.mounts()) else ""
        arguments = [
            *map(str, (report, script, hiding)),
            " ".join([str(stage), *resolver_files.name_servers()]) if stage else "",
            *map(str, (seconds, size)),
            on_disk,
            bash,
            workspace,
            names_only,
            *folders,
        ]
        jail = bubblewrap.Jail(supervise, arguments, (script, report, hiding, *([stage] if stage else [])))
        cleanup.callback(jail.close)
        try:
            meanwhile()
            if not _readable(jail.channel.fileno(), _START_SECONDS, cancel):
                raise jail.failure(b"no answer in %d s" % _START_SECONDS)
            store = hold(processes.receive_descriptor(jail.channel))
            ended = _readable(jail.channel.fileno(), seconds + _OVERRUN_SECONDS, cancel)
        except ConnectionError:
            raise _failure_to_start(jail, report) from None
        finally:
            _stop(jail)
        records, _ = read_log(bubblewrap.contents(report))
        if not ended:
            records.append(("time", "", ""))
        # The command itself cannot write there.
        if (stderr := jail.stderr()) and (not records or b"Traceback" in stderr):
            raise bubblewrap.explain(stderr)
        yield Rehearsal(upper_layers(f"/proc/self/fd/{store}", folders), records)


def overlay_folders(wanted: Sequence[str]) -> list[str]:
    """Those of `wanted` that need an overlay of their own and can have one, parents first."""
    points = places.mounts()
    privileged = bubblewrap.is_privileged()
    names_only: list[str] = []
    chosen: list[str] = []
    for folder in sorted(set(wanted)):
        if not os.path.isdir(folder) or not os.access(folder, os.R_OK | os.X_OK):
            continue
        # Under an overlay, a read-only mount would seem writable and a mount point empty.
        if os.statvfs(folder).f_flag & os.ST_RDONLY:
            continue
        if places.mount_inside(folder, points):
            if folder == _TMP and len(os.listdir(folder)) <= _MOST_IN_TMP:
                names_only.append(folder)
            continue
        if places.within_any(folder, places.NOT_FILES) and not places.within(folder, "/dev/shm"):
            continue
        outer = next((other for other in reversed(chosen) if places.within(folder, other)), None)
        if outer is None or not (privileged or _is_ours_below(outer, folder)):
            chosen.append(folder)
    return names_only + chosen


def _is_ours_below(outer: str, folder: str) -> bool:
    """In a user namespace, an overlay cannot write below a folder of another user or group."""
    between = [path for path in (folder, *places.ancestors(folder)) if len(path) > len(outer)]
    return all(
        (status.st_uid, status.st_gid) == (os.getuid(), os.getgid()) for status in map(os.stat, between)
    )


def _with_linked_secrets(spec: SandboxSpec) -> SandboxSpec:
    hidden = sorted(set(map(os.path.realpath, spec.hidden)))
    linked = set()
    for top in hidden:
        inside = (f"{folder}/{name}" for folder, _, names in os.walk(top) for name in names)
        for status in map(status_of, [top, *itertools.islice(inside, _MAX_HIDDEN_FILES)]):
            if status and status.st_nlink > 1:
                linked.add(identity(status))
    return replace(spec, hidden=tuple(hidden), linked_secrets=tuple(linked))
