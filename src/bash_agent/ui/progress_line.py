"""The hotkey's one-line spinner. It is shown while the rest loads, so it does without rich."""

import contextlib
import itertools
import os
import select
import sys
import termios
import threading
import tty
from collections.abc import Iterator

from bash_agent import events
from bash_agent.cancel import Cancel
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.text import harmless, one_line

_ERASE = "\r\x1b[K"


class ProgressLine:
    def __init__(self, terminal: Terminal | None, label: str) -> None:
        self._terminal, self._label = terminal, label
        self._ended, self._drawing = threading.Event(), threading.Lock()
        self._erase = _ERASE if terminal and not terminal.is_dumb else ""
        self._thread = threading.Thread(target=self._spin, daemon=True)

    def __enter__(self) -> "ProgressLine":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        self._write("")

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.Waiting):
            share = f" {100 * event.done // event.total}%" if event.done and event.total else ""
            self._label = event.label + share
        elif isinstance(event, events.Notice) and event.warning:
            self._write(f"{harmless(event.text)}\n")

    def _spin(self) -> None:
        if not self._terminal:
            return
        if not self._erase:
            self._write(f"{self._label}\n")
            return
        for mark in itertools.cycle("-\\|/"):
            self._write(f"{mark} {one_line(self._label)} (Esc stops it)"[: self._terminal.width - 1])
            if self._ended.wait(0.1):
                return

    def _write(self, text: str) -> None:
        with self._drawing:
            print(self._erase + text, end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def keys_dropped(terminal: Terminal, cancel: Cancel) -> Iterator[None]:
    """Drop all keys but Ctrl-C and Esc, which cancel. As a signal, Ctrl-C would clear the shell's line."""
    ended = threading.Event()

    def listen() -> None:
        with contextlib.suppress(OSError):
            while not ended.is_set():
                if select.select([terminal.descriptor], [], [], 0.02)[0]:
                    keys = os.read(terminal.descriptor, 4096)
                    if b"\x03" in keys or keys == b"\x1b":
                        cancel.request()

    listener = threading.Thread(target=listen, daemon=True)
    with terminal.mode("keys"):
        attributes = termios.tcgetattr(terminal.descriptor)
        attributes[tty.LFLAG] &= ~termios.ISIG
        termios.tcsetattr(terminal.descriptor, termios.TCSANOW, attributes)
        listener.start()
        try:
            yield
        finally:
            ended.set()
            listener.join()
            terminal.discard_typed_ahead()
