"""A rehearsal: build its mounts, start the command, hold it to its caps, and log how it ended."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import _socket
import _thread
import os
import resource
import time

from bash_agent.sandbox.jail import landlock, libc, monitor, namespaces, overlays, processes, seccomp, view
from bash_agent.sandbox.jail.monitor import Interceptor, Log
from bash_agent.sandbox.jail.preview_monitor import KEYBOARD_FLAGS, PreviewMonitor, watched
from bash_agent.sandbox.jail.secrets import Secrets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from bash_agent.sandbox.jail.broker_client import BrokerClient

MEMORY_BYTES = 1 << 30
MAX_PROCESSES = 512
_POLL_SECONDS = 0.02
_JOB_GRACE_SECONDS = 0.05  # process substitutions end just after the shell does
_SCRIPT = 9
_READ_ONLY_AND_INERT = 0b1111  # the flags of mount(2): no writes, setuid, devices or programs


def _exceeded_cap() -> str:
    running = processes.numbers()
    if len(running) > MAX_PROCESSES:
        return "processes"
    pages = 0
    for process in running:
        try:
            with open(f"/proc/{process}/statm", "rb", buffering=0) as file:
                _, resident, shared, *_ = file.read().split()
            pages += int(resident) - int(shared)
        except (OSError, ValueError):
            continue
    return "memory" if pages * resource.getpagesize() > MEMORY_BYTES else ""


def _daemon() -> str:
    """The name of a running process that has left the command's session, or an empty string."""
    for process in processes.numbers():
        try:
            name, (state, _, _, session, *_) = processes.name_and_status(process)
        except (OSError, ValueError):
            continue
        if session != b"1" and state != b"Z":
            return os.fsdecode(name) or "?"
    return ""


def _hold_to_caps(log: Log, quota: overlays.Quota) -> None:
    """On a thread of its own, since the monitor may be in the middle of a long copy."""
    while True:
        time.sleep(_POLL_SECONDS)
        quota.count()
        if cap := "disk" if quota.left() <= 0 else _exceeded_cap():
            log.write(cap)
            os._exit(0)


def _wait(interceptor: Interceptor, shell: int, seconds: float) -> tuple[str, str]:
    deadline, status = time.monotonic() + seconds, None
    while True:
        now = time.monotonic()
        try:
            child, raw_status = interceptor.reap()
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
    monitor.restrict(channel, [*writable, *view.WRITABLE_DEVICES], seccomp.EVERY_WALL + table)
    for source, target in ((keyboard, 0), (screen, 1), (screen, 2), (script, _SCRIPT)):
        os.dup2(source, target)
    processes.restore_signals()
    _signal.pthread_sigmask(_signal.SIG_SETMASK, [])
    os.execve(bash, ["bash", "--norc", "-c", f'builtin eval -- "$(</dev/fd/{_SCRIPT})"', "bash"], {})


def _build_mounts(
    bwrap: int, folders: tuple[str, ...], on_disk: str, size: str, names_only: str, log: Log
) -> tuple[int, overlays.Layers, set[str]]:
    """Returns the overlays' store, their layers, and the real entries that show read-only in `names_only`."""
    modes = {folder: overlays.top_mode(folder) for folder in folders}
    namespaces.enter(bwrap, follow=landlock.can_confine())
    store, made = overlays.make(modes, on_disk, size, names_only)
    view.seal()
    layers = overlays.Layers(folders, store)
    shown: set[str] = set()
    for folder in folders:
        if folder not in made:
            log.write("no overlay", folder)
            raise SystemExit(1)
        real = os.open(folder, os.O_PATH)
        libc.attach(made[folder], folder)
        if folder == names_only:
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


def _join_stage(channel: str = "", *addresses: str) -> "tuple[BrokerClient | None, tuple[str, ...]]":
    """Give the stand-ins a name server at each address. `channel` is the descriptor that leads to them."""
    if not channel:
        return None, ()
    # A plain rehearsal should not wait for these.
    from bash_agent.sandbox.jail.broker_client import BrokerClient  # noqa: PLC0415
    from bash_agent.sandbox.jail.holder import name_server  # noqa: PLC0415

    stage = _socket.socket(fileno=int(channel))
    os.set_inheritable(stage.fileno(), False)
    for number, address in enumerate(addresses, 1):
        try:
            processes.send_descriptor(stage, server := name_server(address, number))
            os.close(server)
        except OSError:  # as without IPv6
            continue
    return BrokerClient(stage), addresses


def main(
    bwrap: str,
    report: str,
    script: str,
    hiding: str,
    stand_ins: str,
    seconds: str,
    size: str,
    on_disk: str,
    bash: str,
    workspace: str,
    names_only: str,
    *folders: str,
) -> None:
    """`folders` get overlays. `names_only` is the one among them that holds a mount point, or empty.

    `report`, `script` and `hiding` are descriptors. The last holds the `SandboxSpec` whose secrets are
    hidden, or nothing. `stand_ins` has the words for `_join_stage`. Its stdin is a socket to the agent.
    """
    agent = _socket.socket(fileno=0)
    log = Log(int(report))
    with open(int(hiding), "rb") as file:
        spec = view.load_spec(content) if (content := file.read()) else None
    store, layers, shown = _build_mounts(int(bwrap), folders, on_disk, size, names_only, log)
    stage = _join_stage(*stand_ins.split())
    if spec:
        view.hide(spec.hidden)
    libc.die_with_parent()
    _become_first_process(agent)
    processes.send_descriptor(agent, store)
    os.set_inheritable(int(report), False)
    ours, theirs = _socket.socketpair()
    quota = overlays.Quota(store, int(size), on_disk=bool(on_disk))
    if not (shell := os.fork()):
        ours.close()
        _become_shell(bash, int(script), theirs, folders, watched(with_secrets=bool(spec)))
    theirs.close()
    secrets = Secrets(spec, layers) if spec else None
    interceptor = Interceptor(
        ours, PreviewMonitor(log, workspace, shell, layers, quota, shown, secrets, stage).answer
    )
    libc.forbid_tracing()
    interceptor.let_start()
    _thread.start_new_thread(_hold_to_caps, (log, quota))
    ending = _wait(interceptor, shell, float(seconds))
    if quota.left() <= 0:
        log.write("disk")
    if daemon := _daemon():
        log.write("daemon", daemon)
    log.write(*ending)
    os._exit(0)
