"""Ending a turn from a signal handler or any thread, whichever thread is doing the work.

A request only sets a flag, which every long job and wait polls, so that no exception lands in the middle
of saving a file.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bash_agent.errors import Interrupted

POLL_SECONDS = 0.05


class Cancel:
    def __init__(self) -> None:
        self.requested = False
        self.exit_signal: int | None = None
        """Set by SIGTERM or SIGHUP, which end the program as well as the turn."""
        self.resumptions = 0
        """How often the process has gone on after Ctrl-Z."""

    @property
    def exit_code(self) -> int:
        """What a shell would report for `exit_signal`; 0 without one."""
        return 128 + self.exit_signal if self.exit_signal else 0

    def request(self) -> None:
        """End the turn. Any thread may call this."""
        self.requested = True

    def check(self) -> None:
        if self.requested:
            raise Interrupted

    def reset(self) -> None:
        self.requested = self.exit_signal is not None

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.check()
            time.sleep(min(left, POLL_SECONDS))

    @contextmanager
    def holding(self, lock: "threading.Lock | threading.Semaphore") -> Iterator[None]:
        """Like `with lock`, but the wait for it can be cancelled."""
        self.check()
        while not lock.acquire(timeout=POLL_SECONDS):
            self.check()
        try:
            yield
        finally:
            lock.release()

    def listen_for_signals(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            # Under nohup the user has asked for hang-ups to be ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        # Not SIGCONT: any thread may get that, and Python would run its handler only once the main one woke.
        if signal.getsignal(signal.SIGTSTP) != signal.SIG_IGN:
            signal.signal(signal.SIGTSTP, self._stop_until_resumed)

    def _stop_until_resumed(self, _number: int, _frame: object) -> None:
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, self._stop_until_resumed)
        self.resumptions += 1

    def _on_signal(self, number: int, _frame: object) -> None:
        self.requested = True
        if number != signal.SIGINT:
            self.exit_signal = number
