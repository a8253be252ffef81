"""Enter a conversation's sandbox, start a warden, and become the command."""

import _socket
import _thread
import fcntl
import marshal
import os
import select
import stat

from bash_agent.effects.jail import calls, keep, landlock, libc, seccomp, view, warden
from bash_agent.effects.jail.start import WRITABLE_DEVICES, restore_signals


def _output_files() -> list[str]:
    """What `> /dev/stdout` and `> /dev/stderr` open, if it is something that Landlock guards."""
    return [
        f"/proc/self/fd/{descriptor}"
        for descriptor in (1, 2)
        if stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFREG, stat.S_IFCHR)
        and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    ]


def _start_warden(orders: view.Orders, log: int, network: int) -> _socket.socket:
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
            for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {log, theirs.fileno()}:
                os.closerange(descriptor, descriptor + 1)
            watcher, listener = warden.Warden(log, orders), keep.receive_descriptor(theirs)
            _thread.start_new_thread(_end_with_command, (listener,))
            calls.serve(listener, watcher.answer)
    finally:
        os._exit(0)


def _end_with_command(listener: int) -> None:
    (poller := select.poll()).register(listener, select.POLLHUP)
    poller.poll()
    os._exit(0)


def main(orders_file: str, log_file: str, *command: str) -> None:
    # Python adds LC_CTYPE to its own environment when it starts in the C locale.
    with open("/proc/self/environ", "rb") as file:
        environment = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0") if entry)
    with open(orders_file, "rb") as file:
        orders: view.Orders = marshal.load(file)
    os.unlink(orders_file)
    log, (keeper, sandbox) = os.open(log_file, os.O_WRONLY | os.O_APPEND), orders["keeper"]
    spaces = {
        name: os.open(f"/proc/{keeper}/ns/{name}", os.O_RDONLY) for name in ("user", "mnt", "net", "ipc")
    }
    if not keep.is_inside(keeper, sandbox):
        raise SystemExit("bash-agent: the sandbox has ended")
    if not os.path.samestat(os.fstat(spaces["user"]), os.stat("/proc/self/ns/user")):
        libc.call("setns", spaces["user"], 0)
    libc.call("setns", spaces["mnt"], 0)
    view.build(orders)
    channel = _start_warden(orders, log, spaces["net"])
    for name in ("ipc",) if orders["network"] else ("ipc", "net"):
        libc.call("setns", spaces[name], 0)
    libc.demote_root()
    writable = [*orders["writable"], *orders["private"], "/tmp", "/dev/tty", *WRITABLE_DEVICES]
    landlock.restrict([*writable, *_output_files()])
    rules = seccomp.EVERY_WALL + seccomp.NO_KEYS + seccomp.OWN_LIMITS_ONLY + warden.WATCHED
    keep.send_descriptor(
        channel, seccomp.install(rules + warden.READS_WATCHED * bool(orders["secret_patterns"]))
    )
    restore_signals()
    os.execvpe(command[0], command, environment)
