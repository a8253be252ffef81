"""Enter a conversation's sandbox, start a warden, and become the command."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import _socket
import fcntl
import marshal
import os
import stat

from bash_agent.sandbox.jail import keep, landlock, libc, namespaces, seccomp, view, warden, watch
from bash_agent.sandbox.jail.start import WRITABLE_DEVICES, close_all_but, own_environment, restore_signals
from bash_agent.sandbox.recording import relay


def _output_files() -> list[str]:
    """What `> /dev/stdout` and `> /dev/stderr` open, if it is something that Landlock guards."""
    return [
        f"/proc/self/fd/{descriptor}"
        for descriptor in (1, 2)
        if stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFREG, stat.S_IFCHR)
        and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    ]


def _start_warden(
    orders: view.Orders, log: int, network: int, scribe: _socket.socket | None
) -> _socket.socket:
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
            close_all_but({log, *(each.fileno() for each in (theirs, scribe) if each)})
            _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGCHLD])
            watcher = watch.CallWatcher(theirs, warden.Warden(log, orders, scribe).answer)
            watcher.let_start()
            watcher.wait_for_all()
    finally:
        os._exit(0)


def _stand_apart(proc: int, orders: view.Orders) -> list[seccomp.SyscallRule]:
    """Without Landlock, a command could act through another process of its user namespace.

    For root, that is the machine's. For others it holds only the keeper, the wardens and other commands.
    """
    if namespaces.own_users(proc):
        return []
    if orders["nested"] or os.geteuid() == 0:
        raise SystemExit("bash-agent: without Landlock, the command needs a user namespace of its own")
    return seccomp.NO_TRACING


def main(orders_file: str, log_file: str, *command: str) -> None:
    environment = own_environment()
    with open(orders_file, "rb") as file:
        orders: view.Orders = marshal.load(file)
    os.unlink(orders_file)
    scribe = relay.start(*orders["watch"]) if orders["watch"] else None
    log, (keeper, sandbox) = os.open(log_file, os.O_WRONLY | os.O_APPEND), orders["keeper"]
    spaces = {name: os.open(f"/proc/{keeper}/ns/{name}", os.O_RDONLY) for name in ("mnt", "net", "ipc")}
    if not keep.is_inside(keeper, sandbox):
        raise SystemExit("bash-agent: the sandbox has ended")
    proc = os.open("/proc", os.O_PATH)
    namespaces.join_owner(spaces["mnt"])
    libc.call("setns", spaces["mnt"], 0)
    namespaces.own_mounts(follow=landlock.can_confine())
    view.build(orders)
    channel = _start_warden(orders, log, spaces["net"], scribe)
    for name in ("ipc",) if orders["network"] else ("ipc", "net"):
        libc.call("setns", spaces[name], 0)
    rules = [] if landlock.can_confine() else _stand_apart(proc, orders)
    libc.drop_capabilities()
    writable = [*orders["writable"], *orders["private"], "/tmp", "/dev/tty", *WRITABLE_DEVICES]
    rules = rules + seccomp.EVERY_WALL + seccomp.NO_KEYS + seccomp.OWN_LIMITS_ONLY + warden.WATCHED
    rules += warden.READS_WATCHED * bool(orders["secret_patterns"])
    watch.submit(channel, [*writable, *_output_files()], rules)
    restore_signals()
    os.execvpe(command[0], command, environment)
