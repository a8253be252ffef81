"""Running an approved command under the undo monitor, with none of the sandbox's limits.

The monitor's process is the command's parent and adopts its orphans, since many systems let a process read
only its descendants' memory. It lives as long as the last of them. This one ends with the command.
"""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import _socket
import _thread
import contextlib
import errno
import os

from bash_agent.sandbox.jail import calls, libc, monitor, processes, programs, seccomp
from bash_agent.sandbox.jail.calls import Call
from bash_agent.sandbox.jail.seccomp import ABSENT, ALLOW, NOTIFY, rules
from bash_agent.sandbox.recording import undo_monitor
from bash_agent.sandbox.recording.journal import Blocked

_NAME_SERVICES = ("/nscd/", "/run/systemd/", "/var/lib/sss/")
_DNS_PORT = 53
_WATCHED = [
    *calls.CHANGES_WATCHED,
    *rules(ABSENT, "io_uring_setup"),  # its operations pass no filter, and programs have a fallback
    *rules(ALLOW, "exit_group", (0, 0xFF, 0)),
    *rules(NOTIFY, "exit_group execve execveat connect"),
    *rules(NOTIFY, "seccomp", (1, seccomp.NEW_LISTENER, seccomp.NEW_LISTENER)),
]
_MOST_HINDERED = 1000


def _leads_to_a_server(call: Call) -> bool:
    """Looking up a name does not count."""
    if name := call.socket_file():
        return not any(part in name for part in _NAME_SERVICES) and os.path.exists(call.locate(name))
    return int.from_bytes(call.memory(1, 4)[2:], "big") not in (0, _DNS_PORT)


class _SideEffects:
    """Notices where the filter makes a command behave otherwise than in the user's shell."""

    def __init__(self, undo: undo_monitor.UndoMonitor, *, keeps_privileges: bool) -> None:
        self._undo, self._keeps_privileges = undo, keeps_privileges
        self._hindered: dict[int, str] = {}
        """Processes that the filter has denied something. Many, such as ping, succeed all the same."""

    def inspect(self, call: Call) -> None:
        if call.name == "foreign":
            raise Blocked("foreign", call.program())
        if call.name == "exit_group" and self._hindered:
            if program := self._hindered.pop(call.process, None):
                raise Blocked("program", program)
        elif call.name == "seccomp" and call.arguments[2]:  # with no filter, it only asks what is supported
            self._hinder(call, call.program())
        elif call.action == "run" and not self._keeps_privileges:
            path, owner = call.target.path(), os.stat(f"/proc/{call.thread}")
            if os.access(path, os.X_OK) and programs.gains_rights(path, owner.st_uid):
                self._hinder(call, os.path.basename(path))
        elif call.name == "connect" and _leads_to_a_server(call):
            self._undo.report("reached")

    def _hinder(self, call: Call, program: str) -> None:
        self._hindered[call.process] = program
        if len(self._hindered) > _MOST_HINDERED:
            del self._hindered[next(iter(self._hindered))]


def _become_command(channel: _socket.socket, command: tuple[str, ...], mask: set[int]) -> None:
    environment = processes.own_environment()
    try:
        listener, privileges = seccomp.install(_WATCHED, foreign=NOTIFY, keep_privileges=True), b"y"
    except OSError as error:
        if error.errno != errno.EACCES:
            raise
        listener, privileges = seccomp.install(_WATCHED, foreign=NOTIFY), b"n"
    processes.send_descriptor(channel, listener)
    channel.send(privileges)
    if not channel.recv(1):
        raise SystemExit("bash-agent: the command cannot be recorded, so it has not run")
    processes.restore_signals()
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    os.execvpe(command[0], command, environment)


def _reap(shell: int, outcome: int, reaping: _thread.LockType) -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            child, status = os.wait()
            if child == shell:
                code = os.waitstatus_to_exitcode(status)
                with contextlib.suppress(BrokenPipeError):
                    os.write(outcome, bytes([128 - code if code < 0 else code]))
    reaping.release()


def main(folder: str, *command: str) -> None:
    # A signal for the command must not end this process first, whose end is taken for the command's.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    awaited, outcome = os.pipe()
    if os.fork():
        os.close(outcome)
        os._exit((os.read(awaited, 1) or bytes([128 + _signal.SIGKILL]))[0])
    libc.adopt_orphans()
    ours, theirs = _socket.socketpair()
    if not (shell := os.fork()):
        ours.close()
        _become_command(theirs, command, mask)
    theirs.close()
    listener, keeps_privileges = processes.receive_descriptor(ours), ours.recv(1) == b"y"
    undo = undo_monitor.UndoMonitor(
        folder, undo_monitor.detach({outcome, listener, ours.fileno()}), is_confined=False
    )
    ours.send(b".")
    ours.close()
    (reaping := _thread.allocate_lock()).acquire()
    _thread.start_new_thread(_reap, (shell, outcome, reaping))
    monitor.prefer_same_core(listener)
    undo.serve(
        listener,
        lambda: monitor.receive(listener),
        _SideEffects(undo, keeps_privileges=keeps_privileges).inspect,
    )
    reaping.acquire()
    os._exit(0)
