"""A rehearsal: build its world, start the command, hold it to its caps, and report how it ended.

The report is a run of records of three NUL-terminated fields, the first of which names the kind.
"""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import _socket
import _thread
import marshal
import os
import resource
import time

from bash_agent.sandbox.jail import keep, landlock, libc, namespaces, overlays, proc, seccomp, view, watch
from bash_agent.sandbox.jail.secrets import SecretOrders, Secrets
from bash_agent.sandbox.jail.start import WRITABLE_DEVICES, restore_signals
from bash_agent.sandbox.jail.witness import KEYBOARD_FLAGS, Witness, watched

MEMORY_BYTES = 1 << 30
MAX_PROCESSES = 512
_POLL_SECONDS = 0.02
_JOB_GRACE_SECONDS = 0.05  # process substitutions end just after the shell does
_SCRIPT = 9
_READ_ONLY_AND_INERT = 0b1111  # the flags of mount(2): no writes, setuid, devices or programs


def _exceeded_cap() -> str:
    processes = [name for name in os.listdir("/proc") if name.isdigit()]
    if len(processes) > MAX_PROCESSES:
        return "processes"
    pages = 0
    for process in processes:
        try:
            with open(f"/proc/{process}/statm", "rb", buffering=0) as file:
                _, resident, shared, *_ = file.read().split()
            pages += int(resident) - int(shared)
        except (OSError, ValueError):
            continue
    return "memory" if pages * resource.getpagesize() > MEMORY_BYTES else ""


def _daemon() -> str:
    """The name of a running process that has left the command's session, or an empty string."""
    for process in filter(str.isdigit, os.listdir("/proc")):
        try:
            name, (state, _, _, session, *_) = proc.name_and_status(process)
        except (OSError, ValueError):
            continue
        if session != b"1" and state != b"Z":
            return os.fsdecode(name) or "?"
    return ""


def _hold_to_caps(witness: Witness, room: overlays.Room) -> None:
    """On a thread of its own, since the witness may be in the middle of a long copy."""
    while True:
        time.sleep(_POLL_SECONDS)
        room.count()
        if cap := "disk" if room.left() <= 0 else _exceeded_cap():
            witness.report(cap)
            os._exit(0)


def _wait(watcher: watch.CallWatcher, shell: int, seconds: float) -> tuple[str, str]:
    deadline, status = time.monotonic() + seconds, None
    while True:
        now = time.monotonic()
        try:
            child, raw_status = watcher.reap()
        except ChildProcessError:
            return "exit", str(status)
        if child == shell:
            status = os.waitstatus_to_exitcode(raw_status)
            deadline = time.monotonic() + _JOB_GRACE_SECONDS
        elif now >= deadline:  # only after a look at the children: this thread may have been kept waiting
            return "time" if status is None else "jobs", ""
        elif not child:
            _signal.sigtimedwait([_signal.SIGCHLD], _POLL_SECONDS)


def _become_shell(
    bash: str,
    script: int,
    channel: _socket.socket,
    writable: tuple[str, ...],
    table: list[seccomp.SyscallRule],
) -> None:
    # Polling enforces the caps. These stop what would outrun it.
    for limit, value in (
        (resource.RLIMIT_DATA, 4 * MEMORY_BYTES),
        (resource.RLIMIT_NPROC, 4 * MAX_PROCESSES),
        (resource.RLIMIT_CORE, 1),  # unlike 0, this also keeps a crash from the system's crash handler
    ):
        hard = resource.getrlimit(limit)[1]
        lowest = value if hard == resource.RLIM_INFINITY else min(value, hard)
        resource.setrlimit(limit, (lowest, lowest))
    keyboard, screen = os.open("/dev/null", KEYBOARD_FLAGS), os.open("/dev/null", os.O_WRONLY)
    watch.submit(channel, [*writable, *WRITABLE_DEVICES], seccomp.EVERY_WALL + table)
    for source, target in ((keyboard, 0), (screen, 1), (screen, 2), (script, _SCRIPT)):
        os.dup2(source, target)
    restore_signals()
    _signal.pthread_sigmask(_signal.SIG_SETMASK, [])
    os.execve(bash, ["bash", "--norc", "-c", f'builtin eval -- "$(</dev/fd/{_SCRIPT})"', "bash"], {})


def _build_world(
    holder: int, folders: tuple[str, ...], on_disk: str, size: str, bare: str
) -> tuple[int, overlays.Layers, set[str]]:
    """Returns the overlays' store, their layers, and the real entries that show read-only in `bare`."""
    modes = {folder: overlays.top_mode(folder) for folder in folders}
    namespaces.enter(holder, follow=landlock.can_confine())
    store, made = overlays.make(modes, on_disk, size, bare)
    view.seal()
    layers = overlays.Layers(folders, store)
    shown: set[str] = set()
    for folder in folders:
        if folder not in made:
            raise SystemExit(f"can be no overlay on {folder!r}")
        real = os.open(folder, os.O_PATH)
        libc.attach(made[folder], folder)
        if folder == bare:
            shown = {f"{folder}/{name}" for name in os.listdir(folder)}
            view.show(os.listdir(folder), real, folder)
    return store, layers, shown


def _number_processes_after(last: int) -> None:
    """So that the command does not take one of its own for the process that a PID file names."""
    try:
        mount = libc.new_mount("proc")
        try:
            with open(f"/proc/self/fd/{mount}/sys/kernel/ns_last_pid", "wb", buffering=0) as file:
                file.write(b"%d" % last)
        finally:
            os.close(mount)
    except OSError:  # not every kernel has that file
        pass


def _become_first_process(agent: _socket.socket) -> None:
    """Returns in a child, whose end ends all that it starts. The parent then hangs up on the agent."""
    outer_number = os.getpid()
    libc.call("unshare", namespaces.PROCESSES)
    _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGCHLD, _signal.SIGTERM])
    if first := os.fork():
        _signal.sigwait([_signal.SIGCHLD, _signal.SIGTERM])
        os.kill(first, _signal.SIGKILL)
        os.waitpid(first, 0)
        agent.shutdown(_socket.SHUT_RDWR)  # now, because taking the mounts down is slow
        os._exit(0)
    libc.die_with_parent()
    os.setsid()
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # process 1 gets only the signals that it handles
    libc.call("mount", b"proc", b"/proc", b"proc", _READ_ONLY_AND_INERT, None)
    _number_processes_after(outer_number)
    libc.drop_capabilities()


def main(
    holder: str,
    report: str,
    script: str,
    hiding: str,
    seconds: str,
    size: str,
    on_disk: str,
    bash: str,
    *places: str,
) -> None:
    """`places` are the workspace, a folder that holds a mount point or "", and the folders to overlay.

    `hiding` is a file that holds `SecretOrders` or None. Its stdin is a socket to the agent.
    """
    agent, workspace, bare, folders = _socket.socket(fileno=0), places[0], places[1], places[2:]
    with open(int(hiding), "rb") as file:
        orders: SecretOrders | None = marshal.load(file)
    store, layers, shown = _build_world(int(holder), folders, on_disk, size, bare)
    if orders:
        view.hide(orders[0])
    libc.die_with_parent()
    _become_first_process(agent)
    keep.send_descriptor(agent, store)
    os.set_inheritable(int(report), False)
    ours, theirs = _socket.socketpair()
    room = overlays.Room(store, int(size), on_disk=bool(on_disk))
    if not (shell := os.fork()):
        ours.close()
        _become_shell(bash, int(script), theirs, folders, watched(with_secrets=bool(orders)))
    theirs.close()
    secrets = Secrets(orders, layers) if orders else None
    witness = Witness(int(report), workspace, shell, layers, room, shown, secrets)
    watcher = watch.CallWatcher(ours, witness.answer)
    libc.forbid_tracing()
    watcher.let_start()
    _thread.start_new_thread(_hold_to_caps, (witness, room))
    ending = _wait(watcher, shell, float(seconds))
    if room.left() <= 0:
        witness.report("disk")
    if daemon := _daemon():
        witness.report("daemon", daemon)
    witness.report(*ending)
    os._exit(0)
