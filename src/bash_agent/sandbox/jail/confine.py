"""Enter a conversation's sandbox, start a monitor, and become the command."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import _socket
import fcntl
import os
import stat
from collections.abc import Callable
from functools import partial

from bash_agent.sandbox.jail import (
    landlock,
    libc,
    monitor,
    namespaces,
    processes,
    sandbox_monitor,
    seccomp,
    view,
)
from bash_agent.sandbox.jail.broker_client import BrokerClient
from bash_agent.sandbox.jail.draft_monitor import DraftMonitor, OpenDraft
from bash_agent.sandbox.jail.sandbox_monitor import SandboxMonitor
from bash_agent.sandbox.recording import undo_monitor

LOG, BROKER = "log", "broker"


def spec_file(control: str, number: int | str) -> str:
    return f"{control}/spec-{number}"


def judged_file(control: str, number: int | str) -> str:
    """It is there for as long as what the command does to git's hooks and config is yet to be judged."""
    return f"{control}/judged-{number}"


def _output_files() -> list[str]:
    """What `> /dev/stdout` and `> /dev/stderr` open, if it is something that Landlock guards."""
    return [
        f"/proc/self/fd/{descriptor}"
        for descriptor in (1, 2)
        if stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFREG, stat.S_IFCHR)
        and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    ]


def _start_monitor(make: Callable[[], SandboxMonitor], network: int, descriptors: set[int]) -> _socket.socket:
    """It is no child of the command, nor in its session, so the command neither waits for it nor ends it."""
    ours, theirs = _socket.socketpair()
    if child := os.fork():
        theirs.close()
        os.waitpid(child, 0)
        return ours
    try:
        os.setsid()
        if not os.fork():
            libc.call("setns", network, 0)
            processes.close_all_but({theirs.fileno(), *descriptors})
            _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGCHLD])
            interceptor = monitor.Interceptor(theirs, make().answer)
            interceptor.let_start()
            interceptor.wait_for_all()
    finally:
        os._exit(0)


def _isolate_without_landlock(proc: int, *, must_nest: bool) -> list[seccomp.SyscallRule]:
    """Without Landlock, a command could act through another process of its user namespace.

    For root, that is the machine's. For others it has only the holder, the monitors and other commands.
    """
    if namespaces.own_users(proc):
        return []
    if must_nest or os.geteuid() == 0:
        raise SystemExit("bash-agent: without Landlock, the command needs a user namespace of its own")
    return seccomp.NO_TRACING


def main(control: str, number: str, holder: str, sandbox: str, watch: str, *command: str) -> None:
    """`control` is a folder with the log and with the spec of the command that has this `number`.

    `holder` is the process with the namespaces, and `sandbox` names their IPC namespace. `watch` is the
    folder for the undo monitor, or empty if the command is not recorded.
    """
    environment = processes.own_environment()
    with open(spec_file(control, number), "rb") as file:
        spec = view.load_spec(file.read())
    os.unlink(file.name)
    undo = undo_monitor.start_outside(watch) if watch else None
    log = os.open(f"{control}/{LOG}", os.O_WRONLY | os.O_APPEND)
    folder = os.open(control, os.O_PATH)  # its name will be covered
    # Before this process has mounts of its own, which will be read-only.
    draft_folder = os.open(spec.draft, os.O_PATH) if spec.draft else None
    spaces = {name: os.open(f"/proc/{holder}/ns/{name}", os.O_RDONLY) for name in ("mnt", "net", "ipc")}
    if not processes.is_inside(holder, sandbox):
        raise SystemExit("bash-agent: the sandbox has ended")
    proc = os.open("/proc", os.O_PATH)
    namespaces.join_owner(spaces["mnt"])
    libc.call("setns", spaces["mnt"], 0)
    namespaces.own_mounts(follow=landlock.can_confine())
    draft = OpenDraft(spec, draft_folder) if draft_folder else None
    view.build(spec, control)
    control = f"/proc/self/fd/{folder}"
    broker, judged = BrokerClient(f"{control}/{BROKER}", number), judged_file(control, number)
    # It is made in its own process, which compiles its patterns while this one goes on.
    kind = partial(DraftMonitor, draft) if draft else SandboxMonitor
    make = partial(kind, spec, monitor.Log(log), number, int(holder), sandbox, undo, broker, judged)
    kept = {log, folder, *([undo.fileno()] if undo else []), *(draft.descriptors if draft else ())}
    channel = _start_monitor(make, spaces["net"], kept)
    for name in ("ipc",) if spec.network else ("ipc", "net"):
        libc.call("setns", spaces[name], 0)
    rules = [] if landlock.can_confine() else _isolate_without_landlock(proc, must_nest=spec.must_nest)
    libc.drop_capabilities()
    writable = [*spec.writable, *dict(spec.layers), "/tmp", "/dev/tty", *view.WRITABLE_DEVICES]
    rules = rules + seccomp.EVERY_WALL + seccomp.NO_KEYS + seccomp.OWN_LIMITS_ONLY + sandbox_monitor.WATCHED
    if spec.secret_patterns:
        rules += sandbox_monitor.READS_WATCHED
    monitor.restrict(channel, [*writable, *_output_files()], rules)
    processes.restore_signals()
    os.execvpe(command[0], command, environment)
