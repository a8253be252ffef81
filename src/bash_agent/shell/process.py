"""One started command: its pipes, its terminal and its end."""

import contextlib
import os
import selectors
import signal
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from bash_agent.shell import keeper
from bash_agent.shell.interfaces import Listening, Stream, Wall
from bash_agent.shell.reports import Background, Report, Splitter
from bash_agent.shell.scripts import BOOTSTRAP, block
from bash_agent.shell.targets import Target

Sink = Callable[[Stream, bytes], None]
_GRACE_SECONDS = 1.0
_CLEANUP_SECONDS = 5.0
_LISTING_PAUSE_SECONDS = 0.03
# poll is preferred, as a batch can have more descriptors than select takes. On macOS it fails on terminals.
_Selector = selectors.SelectSelector if sys.platform == "darwin" else selectors.PollSelector


class Pty:
    """A terminal of the command's own, so that what it asks on /dev/tty stays out of its output."""

    is_far = False
    prelude = b""
    """What the target's bash must be sent before the payload."""

    def __init__(self) -> None:
        self.master, self._slave = os.openpty()
        self.name = os.ttyname(self._slave)
        os.set_blocking(self.master, False)
        os.set_blocking(self._slave, False)

    def listening(self) -> Listening:
        is_reading = False
        try:
            modes = termios.tcgetattr(self._slave)[3]
            os.read(self._slave, 0)
        except BlockingIOError:  # Linux lets one process at a time wait in `read`, even for no bytes
            is_reading = True
        except (OSError, termios.error):
            return Listening()
        return Listening(not modes & termios.ECHO, not modes & termios.ICANON, is_reading)

    def fit(self, terminal: int) -> None:
        with contextlib.suppress(termios.error):
            termios.tcsetwinsize(self.master, termios.tcgetwinsize(terminal))

    def close(self) -> None:
        os.close(self.master)
        os.close(self._slave)


# Plain enough for any login shell, as BOOTSTRAP is. $0 names the pipes' folder, and $1 is BOOTSTRAP.
_WITH_TERMINAL = (
    'd=${TMPDIR:-/tmp}/$0; [ -t 0 ] && hash cat rm mkfifo && mkdir -m 700 "$d" || exit; '
    'tidy() { rm -r "$d"; }; trap tidy EXIT; mkfifo "$d/0" "$d/1" "$d/2" && printf "<%s>" "$0" && '
    'exec 7<&0 <"$d/0" >"$d/1" 2>"$d/2" && tidy && exec "$BASH" --norc -c "$1"'
)
_CARRIER = """
d=${TMPDIR:-/tmp}/%s
exec 3>"$d/0" 4<"$d/1" 5<"$d/2" || exit
cat <&0 >&3 2>/dev/null 4<&- 5<&- &
exec 3>&-
cat <&5 >&2 &
cat <&4
wait $!
"""
_START_SECONDS = 30


class FarTerminal(Pty):
    """A terminal for a command on a machine that has only bash. The ssh or container client sits on this pty.

    `ssh -t` and `exec -t` would merge the command's streams with its terminal. So the supervisor starts in a
    session that has a terminal, and a second session, which has none, carries its three streams through named
    pipes.
    """

    is_far = True

    def __init__(self, target: Target, env: Mapping[str, str], keyboard: int) -> None:
        super().__init__()
        self.name = ""  # the supervisor finds it open already
        self._folder = f"bash-agent-{os.urandom(12).hex()}"
        self.prelude = block((_CARRIER % self._folder).encode("ascii"))
        super().fit(keyboard)
        os.set_blocking(self._slave, True)
        try:
            self._client = subprocess.Popen(
                target.argv_on_terminal(["bash", "--norc", "-c", _WITH_TERMINAL, self._folder, BOOTSTRAP]),
                stdin=self._slave,
                stdout=self._slave,
                stderr=subprocess.DEVNULL,
                env=env,
                cwd="/",
                start_new_session=True,
            )
        finally:
            os.close(self._slave)  # so that `master` reads end of file once the client exits

    @classmethod
    def open(cls, target: Target, env: Mapping[str, str], keyboard: int) -> "FarTerminal | None":
        """None where the server gives no terminal, or a program or a temporary folder is missing."""
        terminal = cls(target, env, keyboard)
        if terminal._has_started():
            return terminal
        terminal.close()
        return None

    def _has_started(self) -> bool:
        """What the far side's start-up files print is skipped."""
        mark, seen, deadline = f"<{self._folder}>".encode(), b"", time.monotonic() + _START_SECONDS
        with contextlib.suppress(OSError):
            while (left := deadline - time.monotonic()) > 0 and ready([self.master], None, left):
                if not (data := os.read(self.master, 2**16)):
                    break
                if mark in (seen := seen[-len(mark) :] + data):
                    return True
        return False

    def listening(self) -> Listening:
        """The far terminal's modes cannot be seen from here."""
        return Listening()

    def fit(self, terminal: int) -> None:
        with contextlib.suppress(termios.error):
            if termios.tcgetwinsize(terminal) != termios.tcgetwinsize(self.master):
                super().fit(terminal)
                self._client.send_signal(signal.SIGWINCH)

    def close(self) -> None:
        self._client.kill()
        self._client.wait()
        os.close(self.master)


class _Member(NamedTuple):
    """A process of a command, as the supervisor lists it."""

    parent: int
    ignores_interrupt: bool
    is_sleeping_shell: bool


_Members = dict[int, _Member]


def _read_members(listing: bytes) -> _Members:
    """Entries that are not numbers are skipped, since a command can write reports too."""
    members = {}
    for entry in listing.split(b";"):
        fields = entry.split()
        if len(fields) == 4 and all(field.isdigit() and len(field) <= 20 for field in fields):
            pid, parent, ignored, is_sleeping_shell = map(int, fields)
            members[pid] = _Member(parent, bool(ignored >> (signal.SIGINT - 1) & 1), bool(is_sleeping_shell))
    return members


def _is_cleaning_up(interrupted: _Members, now: _Members) -> bool:
    """`interrupted` were listed just before the signal: a handler often ignores further interrupts."""
    parents = {member.parent for member in now.values()}
    with_new_children = {member.parent for pid, member in now.items() if pid not in interrupted}
    for pid, member in now.items():
        # A shell acts on an interrupt only once its child has ended, so the child decides.
        only_waits = member.is_sleeping_shell and pid in parents and pid not in with_new_children
        if not (interrupted.get(pid, member).ignores_interrupt or only_waits):
            return True
    return False


class Process:
    """The supervisor of `scripts`, or the ssh or container client that leads to it."""

    def __init__(
        self, target: Target, env: Mapping[str, str], wall: Wall, nonce: str, pty: Pty | None
    ) -> None:
        self.pty, self.is_confined = pty, wall.is_sandbox
        self._nonce = nonce
        self._remote = target.remote
        self._splitters: dict[Stream, Splitter] = {"stdout": Splitter(nonce), "stderr": Splitter(nonce)}
        self.reports = self._splitters["stdout"].reports
        argv = target.argv()
        self._popen = wall.spawn(lambda: start_with_pipes(argv, env), pty.name if pty else None)
        assert self._popen.stdin and self._popen.stdout and self._popen.stderr
        self._stdin = self._popen.stdin
        self._pipes = [self._popen.stdout, self._popen.stderr]
        os.set_blocking(self._stdin.fileno(), False)
        self._unsent = pty.prelude if pty else target.prelude
        self._expects_echo = False
        self._keeper: subprocess.Popen[bytes] | None = None
        self._open: dict[int, Stream] = {self._pipes[0].fileno(): "stdout", self._pipes[1].fileno(): "stderr"}
        if pty:
            self._open[pty.master] = "tty"

    def send(self, data: bytes) -> None:
        self._unsent += data

    def type(self, keys: bytes) -> None:
        if self.pty:
            self._expects_echo = True
            with contextlib.suppress(OSError):
                os.write(self.pty.master, keys)
        elif keys:
            self.send(keys if keys.endswith(b"\n") else keys + b"\n")
        else:
            self._tell_supervisor("eof")

    def pump(self, seconds: float, sink: Sink, keyboard: int | None = None) -> bool:
        """Move whatever data is ready within `seconds`. Returns whether there was any."""
        sending = self._stdin.fileno() if self._unsent and not self._stdin.closed else None
        active = ready([*self._open, *([] if keyboard is None else [keyboard])], sending, seconds)
        if self._expects_echo:  # The echo of typed keys came before the command's reply, so read it first.
            active.sort(key=lambda descriptor: self._open.get(descriptor) != "tty")
            self._expects_echo = False
        for descriptor in active:
            if descriptor == keyboard:
                self.type(_read(descriptor))
            elif descriptor in self._open:
                self._receive(descriptor, sink)
            else:
                self._flush()
        return bool(active)

    def _receive(self, descriptor: int, sink: Sink) -> None:
        stream, data = self._open[descriptor], _read(descriptor)
        if not data:
            del self._open[descriptor]
        if output := data if stream == "tty" else self._splitters[stream].feed(data):
            sink(stream, output)

    def _flush(self) -> None:
        try:
            self._unsent = self._unsent[self._stdin.write(self._unsent) or 0 :]
        except (OSError, ValueError):
            self._unsent = b""

    def _tell_supervisor(self, word: str) -> None:
        """The nonce distinguishes the line from typed input."""
        self.send(f"{self._nonce} {word}\n".encode())
        self._flush()

    def _reported(self, report: Report) -> bool:
        """Whether it has arrived on each stream that is still open, and so all output before it has too."""
        streams = self._splitters.items()
        return all(
            report in splitter.reports or name not in self._open.values() for name, splitter in streams
        )

    @property
    def exited(self) -> bool:
        """The command itself has ended, and all it wrote has been read."""
        has_told = self._reported(Report.EXIT) or self._reported(Report.RETURNED)
        return has_told or (self._popen.poll() is not None and not self._readable())

    @property
    def background(self) -> Background:
        return Background.read(self.reports)

    @property
    def reported_status(self) -> int | None:
        if (status := self.background.status) is not None:
            return status
        return int(reported) if (reported := self.reports.get(Report.EXIT)) else None

    def exit_code(self) -> int:
        """The launcher's, if the supervisor was killed before it could report one."""
        if (status := self.reported_status) is None:
            status = self._popen.poll() or -signal.SIGKILL
        return 128 - status if status < 0 else status

    def _readable(self) -> bool:
        return bool(ready(self._open, None, 0))

    @property
    def finished(self) -> bool:
        """Its background jobs have ended too."""
        return self._reported(Report.JOBS_ENDED) and not self.descendants()

    def descendants(self) -> dict[int, int]:
        """The live processes that the command has started, each with its parent. Empty on another machine."""
        return {} if self._remote else _session_processes(self._popen.pid)

    def job_processes(self) -> dict[int, int]:
        """The same, less the bash that stays to wait for them, and the launcher that waits for that."""
        found, shell = self.descendants(), self.background.shell
        if shell not in found:
            return found
        return {
            pid: parent for pid, parent in found.items() if pid != shell and not self._is_stage(parent, found)
        }

    def _is_stage(self, pid: int, descendants: dict[int, int]) -> bool:
        with contextlib.suppress(OSError):
            return pid not in descendants and os.getsid(pid) == self._popen.pid
        return False

    @property
    def is_kept(self) -> bool:
        return self._keeper is not None

    def keep(self) -> None:
        """From now on it outlives the agent, unless it is stopped."""
        descriptors = [self._stdin.fileno(), *(pipe.fileno() for pipe in self._pipes)]
        descriptors += [self.pty.master] if self.pty else []
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", keeper.__file__, f"{self._nonce} leave", *map(str, descriptors)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=descriptors,
            cwd="/",
            start_new_session=True,
        )

    def _dismiss_keeper(self) -> None:
        if self._keeper:
            with self._keeper:
                self._keeper.kill()

    def pump_until(self, done: Callable[[], bool], seconds: float, sink: Sink) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            if time.monotonic() > deadline:
                return False
            self.pump(0.01, sink)
        return True

    def interrupt(self, sink: Sink) -> None:
        """Send SIGINT to all the command's processes, and wait a while for those that act on it."""
        if Report.STARTED not in self.reports:
            return
        deadline = time.monotonic() + _CLEANUP_SECONDS
        interrupted = self._members(_GRACE_SECONDS, sink)
        self._tell_supervisor("interrupt")
        if interrupted is None:
            self.pump_until(lambda: self.finished, deadline - time.monotonic(), sink)
            return
        # A listing is not atomic and can miss a shell between two commands, so two in a row must be idle.
        idle_listings = 0
        while interrupted and idle_listings < 2 and (left := deadline - time.monotonic()) > 0:
            self.pump_until(lambda: False, _LISTING_PAUSE_SECONDS, sink)
            idle_listings = (
                0 if _is_cleaning_up(interrupted, self._members(left, sink) or {}) else idle_listings + 1
            )

    def _members(self, seconds: float, sink: Sink) -> _Members | None:
        """None if the target cannot list processes, or has not done so in time."""
        listing = self.reports[Report.MEMBERS] = bytearray()
        self._tell_supervisor("list")
        self.pump_until(lambda: listing.endswith(b".") or self._popen.poll() is not None, seconds, sink)
        return _read_members(bytes(listing)) if listing.endswith(b".") and b"?" not in listing else None

    def stop(self, sink: Sink) -> bool:
        """End the command and all it started, by SIGTERM and then SIGKILL. False if something survived."""
        self._dismiss_keeper()
        self._stdin.close()  # The supervisor takes this as the order to end everything.
        if self.pump_until(lambda: self._reported(Report.JOBS_ENDED), _GRACE_SECONDS * 1.3, sink):
            return True
        self._kill()
        return self.pump_until(lambda: self._reported(Report.JOBS_ENDED), 0.3, sink)

    def _kill(self) -> None:
        for pid in [*self.descendants(), -self._popen.pid]:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)

    def close(self, sink: Sink) -> None:
        self._dismiss_keeper()
        # Output to the terminal can arrive after the last report.
        self.pump_until(lambda: not self._readable(), _GRACE_SECONDS / 5, sink)
        if self._stdin.closed:
            self._kill()
        else:
            self._tell_supervisor("leave")
        if self.pty and self.pty.is_far and not self._stdin.closed:  # on a channel of its own, it may lag
            self.pump_until(lambda: "tty" not in self._open.values(), _GRACE_SECONDS * 3, sink)
        if Report.STARTED not in self.reports:
            sink("stderr", self._splitters["stderr"].before_start)
        for pipe in [self._stdin, *self._pipes]:
            pipe.close()
        # The result is complete, and over ssh waiting for the exit would cost a round trip.
        threading.Thread(target=self._reap, daemon=True).start()

    def _reap(self) -> None:
        wait_or_kill(self._popen, _GRACE_SECONDS)
        if self.pty:
            self.pty.close()


def start_with_pipes(argv: list[str], env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    return subprocess.Popen(
        argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd="/", start_new_session=True
    )


def wait_or_kill(popen: subprocess.Popen[bytes], seconds: float) -> None:
    try:
        popen.wait(seconds)
    except subprocess.TimeoutExpired:
        popen.kill()
        popen.wait()


def ready(readers: Iterable[int], writer: int | None, seconds: float) -> list[int]:
    with _Selector() as selector:
        for descriptor in readers:
            selector.register(descriptor, selectors.EVENT_READ)
        if writer is not None:
            selector.register(writer, selectors.EVENT_WRITE)
        return [key.fd for key, _ in selector.select(seconds)]


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 2**16)
    except OSError:  # a terminal that has hung up
        return b""


def _session_processes(supervisor: int) -> dict[int, int]:
    """Live processes in the supervisor's session, except its own stages, with their parents. Needs /proc."""
    found = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ())):
        try:
            if pid != supervisor and os.getsid(pid) == supervisor:
                # The program's name comes first, in brackets, and may itself hold any character.
                state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()[:2]
                if state != b"Z" and int(parent) != supervisor:
                    found[pid] = int(parent)
        except (OSError, ValueError):  # it has just ended
            continue
    return found
