"""The far end of the connection: taking calls and keys, and noticing that the near end has gone."""

import base64
import contextlib
import fcntl
import os
import queue
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from typing import Any

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.paths import data_dir
from bash_agent.remote import protocol
from bash_agent.remote.protocol import Broken, Console, Wire
from bash_agent.shell.interfaces import Listening, Stream, Watcher
from bash_agent.shell.stdio import take_stdio

_TICK_SECONDS = 0.1
_DOUBT_SECONDS = 2.5 * protocol.PING_SECONDS
_LOST_SECONDS = 10 * protocol.PING_SECONDS


class Line:
    """Takes over stdin and stdout, so that no child and no stray `print` gets at the frames."""

    def __init__(self, cancel: Cancel, tick: Callable[[], None]) -> None:
        """`tick` is called often, on the thread that listens."""
        self._wire = Wire(*take_stdio())
        self._cancel, self._tick = cancel, tick
        self._calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._doubt_lock = contextlib.ExitStack()
        self._is_in_doubt = self._is_gone = False
        self.is_busy = False
        """While set, a long silence counts as a lost connection, since a step of undo may be open."""
        self.keyboard: RelayedKeyboard | None = None
        self.is_let_go = False

    def calls(self) -> Iterator[Any]:
        """Until the near end has gone, or a signal ends this one."""
        self._wire.send_bytes(protocol.GREETING)
        threading.Thread(target=self._listen, daemon=True).start()
        while not self._cancel.exit_signal:
            with contextlib.suppress(queue.Empty):
                yield self._calls.get(timeout=_TICK_SECONDS)

    def post(self, kind: str, content: object) -> None:
        self._wire.send(kind, content)

    def send(self, kind: str, content: object) -> None:
        """Waits until it is on its way, so that a slow connection slows the command and fills no memory."""
        self.post(kind, content)
        while self._wire.unsent and not self._is_gone:
            select.select([], [self._wire.outgoing], [], POLL_SECONDS)
            self._wire.flush()

    def _listen(self) -> None:
        heard = time.monotonic()
        try:
            while (silence := time.monotonic() - heard if self.is_busy else 0) < _LOST_SECONDS:
                self._doubt(silence > _DOUBT_SECONDS)
                if select.select([self._wire.incoming], [], [], _TICK_SECONDS)[0]:
                    heard = time.monotonic()
                    for frame in self._wire.frames(self._wire.read()):
                        self._take(*frame)
                self._tick()
                self._wire.flush()
        except Broken:
            pass
        finally:
            self._doubt(True)
            self._wire.shut()
            self._is_gone, self._cancel.exit_signal = True, signal.SIGHUP
            self._cancel.request()
            self._calls.put(None)

    def _take(self, kind: str, content: Any) -> None:
        if kind == "call":
            # Set on this thread: the one that serves the call could overwrite a `cancel` that follows.
            self._cancel.requested = bool(protocol.Context(*content[2]).cancelled or self._cancel.exit_signal)
            self.is_let_go = False
            self._calls.put(content)
        elif kind == "cancel":
            self._cancel.exit_signal = self._cancel.exit_signal or content
            self._cancel.request()
        elif kind == "let_go":
            self.is_let_go = True
        elif kind == "keys" and self.keyboard:
            self.keyboard.type(base64.b64decode(content))
        elif kind == "size" and self.keyboard:
            self.keyboard.resize(tuple(content))

    def _doubt(self, is_in_doubt: bool) -> None:
        """While in doubt, hold the lock that `wait_for_disconnected_gates` waits for."""
        if is_in_doubt and not self._is_in_doubt:
            self._doubt_lock.enter_context(_locked(fcntl.LOCK_SH, 1))
        elif not is_in_doubt:
            self._doubt_lock.close()
        self._is_in_doubt = is_in_doubt


def wait_for_disconnected_gates() -> None:
    """A far end that has lost its connection must close its step first, or undo would take an older one."""
    with _locked(fcntl.LOCK_EX, _LOST_SECONDS + 10):
        pass


@contextlib.contextmanager
def _locked(kind: int, seconds: float) -> Iterator[None]:
    """If the data folder cannot be locked within `seconds`, it goes on without."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.callback(os.close, folder := os.open(data_dir(), os.O_RDONLY))
            for _ in range(int(seconds / POLL_SECONDS)):
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(folder, kind | fcntl.LOCK_NB)
                    break
                time.sleep(POLL_SECONDS)
        yield


class RelayedKeyboard:
    """A terminal on which the near user's keys arrive, and which has the size of theirs."""

    def __init__(self) -> None:
        self._master, self.descriptor = os.openpty()
        os.set_blocking(self._master, False)
        tty.setraw(self.descriptor)

    def type(self, keys: bytes) -> None:
        with contextlib.suppress(OSError):
            os.write(self._master, keys)

    def resize(self, size: tuple[int, int]) -> None:
        termios.tcsetwinsize(self._master, size)


class Relay(Watcher):
    """Stands in for the near end's watcher."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._listening: Callable[[], Listening] = Listening
        self._told = Listening()

    def imitate(self, console: Console) -> None:
        self.full_screen, self.keyboard = console.full_screen, None
        if console.size:
            with contextlib.suppress(OSError):  # a container may have no terminals to give
                keyboard = self._line.keyboard = self._line.keyboard or RelayedKeyboard()
                keyboard.resize(console.size)
                # What was typed at the last command is not for this one.
                termios.tcflush(keyboard.descriptor, termios.TCIFLUSH)
                self.keyboard = keyboard.descriptor

    def begin(self, listening: Callable[[], Listening] | None) -> int | None:
        self._listening, self._told = listening or Listening, Listening()
        return self.keyboard

    def wants_background(self) -> bool:
        """Polled while the command runs, so it is also the moment to tell whether that wants keys."""
        if (now := self._listening()) != self._told:
            self._told = now
            self._line.send("listening", now)
        return self._line.is_let_go

    def __enter__(self) -> "Relay":
        self._line.send("watch", "start")
        return self

    def __exit__(self, *_: object) -> None:
        self._line.send("watch", "end")

    def output(self, stream: Stream, data: bytes) -> None:
        self._line.send("output", [stream, base64.b64encode(data).decode()])

    def silent(self) -> None:
        self._line.send("watch", "silent")
