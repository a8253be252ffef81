"""Running an approved command under the scribe, with none of the sandbox's limits.

The scribe's process is the command's parent and adopts its orphans, since many systems let a process read
only its descendants' memory. It lives as long as the last of them. This one ends with the command.
"""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import _socket
import _thread
import contextlib
import errno
import os

from bash_agent.sandbox.jail import calls, keep, libc, programs, seccomp, watch
from bash_agent.sandbox.jail.calls import Call
from bash_agent.sandbox.jail.seccomp import ABSENT, ALLOW, NOTIFY, rules
from bash_agent.sandbox.jail.start import own_environment, restore_signals
from bash_agent.sandbox.recording import desk
from bash_agent.sandbox.recording.journal import Blocked

_NAME_SERVICES = ("/nscd/", "/run/systemd/", "/var/lib/sss/")
_DNS_PORT = 53
_WATCHED = [
    *calls.CHANGES_WATCHED,
    *rules(ABSENT, "io_uring_setup"),  # its operations pass no filter, and programs do without
    *rules(ALLOW, "exit_group", (0, 0xFF, 0)),
    *rules(NOTIFY, "exit_group execve execveat connect"),
    *rules(NOTIFY, "seccomp", (1, seccomp.NEW_LISTENER, seccomp.NEW_LISTENER)),
]
_MOST_DEPRIVED = 1000


def _leads_to_a_server(call: Call) -> bool:
    """Looking up a name does not count."""
    if name := call.socket_file():
        return not any(part in name for part in _NAME_SERVICES) and os.path.exists(call.locate(name))
    return int.from_bytes(call.memory(1, 4)[2:], "big") not in (0, _DNS_PORT)


class _Differences:
    """Notices where the filter makes a command behave otherwise than in the user's shell."""

    def __init__(self, at: desk.Desk, *, keeps_privileges: bool) -> None:
        self._desk, self._keeps_privileges = at, keeps_privileges
        self._deprived: dict[int, str] = {}
        """Processes that went without something. Many, such as ping, succeed all the same."""

    def inspect(self, call: Call) -> None:
        if call.name == "foreign":
            raise Blocked("foreign", call.program())
        if call.name == "exit_group" and self._deprived:
            if program := self._deprived.pop(call.process, None):
                raise Blocked("program", program)
        elif call.name == "seccomp" and call.arguments[2]:  # with no filter, it only asks what is supported
            self._deprive(call, call.program())
        elif call.name in calls.RUNS and not self._keeps_privileges:
            path, owner = call.path(calls.RUNS[call.name]), os.stat(f"/proc/{call.thread}")
            if os.access(path, os.X_OK) and programs.gains_rights(path, owner.st_uid):
                self._deprive(call, os.path.basename(path))
        elif call.name == "connect" and _leads_to_a_server(call):
            self._desk.tell("reached")

    def _deprive(self, call: Call, program: str) -> None:
        self._deprived[call.process] = program
        if len(self._deprived) > _MOST_DEPRIVED:
            del self._deprived[next(iter(self._deprived))]


def _become_command(channel: _socket.socket, command: tuple[str, ...], mask: set[int]) -> None:
    environment = own_environment()
    try:
        listener, word = seccomp.install(_WATCHED, foreign=NOTIFY, keep_privileges=True), b"y"
    except OSError as error:
        if error.errno != errno.EACCES:
            raise
        listener, word = seccomp.install(_WATCHED, foreign=NOTIFY), b"n"
    keep.send_descriptor(channel, listener)
    channel.send(word)
    if not channel.recv(1):
        raise SystemExit("bash-agent: the command cannot be recorded, so it has not run")
    restore_signals()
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
    listener, keeps_privileges = keep.receive_descriptor(ours), ours.recv(1) == b"y"
    at = desk.Desk(folder, desk.stand_aside({outcome, listener, ours.fileno()}), is_confined=False)
    ours.send(b".")
    ours.close()
    (reaping := _thread.allocate_lock()).acquire()
    _thread.start_new_thread(_reap, (shell, outcome, reaping))
    watch.prefer_same_core(listener)
    at.serve(
        listener, lambda: watch.receive(listener), _Differences(at, keeps_privileges=keeps_privileges).inspect
    )
    reaping.acquire()
    os._exit(0)
