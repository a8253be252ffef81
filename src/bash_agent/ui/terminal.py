"""The keyboard outside the line editor: its modes, and reading an answer."""

import contextlib
import os
import select
import sys
import termios
from collections.abc import Iterator
from typing import Any, Literal, Protocol

from bash_agent.cancel import POLL_SECONDS, Cancel

ESCAPE_SECONDS = 0.1
"""An escape that nothing follows for this long is the Esc key, not the start of a sequence."""
Mode = Literal["line", "quiet", "keys", "raw"]
_INPUT, _OUTPUT, _LOCAL, _SPECIAL = 0, 1, 3, 6


class Resumed(Exception):
    """The program was suspended and resumed, so the screen and the terminal's mode may have changed."""


class Listener(Protocol):
    """Reads the keys in the background during a REPL turn."""

    def paused(self) -> contextlib.AbstractContextManager[None]:
        """Stop reading for the block, so that someone else can."""

    def wait_for_a_pause(self) -> None:
        """Wait until the user stops typing."""

    def words(self) -> list[str]:
        """The lines that were entered for the model and not yet sent."""


class Terminal:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._normal = termios.tcgetattr(descriptor)
        self.listener: Listener | None = None
        self._pushed_back = ""

    @classmethod
    def find(cls) -> "Terminal | None":
        """The user's terminal, if they could see a question and answer it."""
        if not os.isatty(2):
            return None
        try:
            descriptor = 0 if os.isatty(0) else os.open("/dev/tty", os.O_RDWR)
            with contextlib.suppress(OSError):
                if os.tcgetpgrp(descriptor) != os.getpgrp():
                    return None  # started in the background, where reading would stop the process
            return cls(descriptor)
        except (OSError, termios.error):
            return None

    @property
    def is_dumb(self) -> bool:
        return os.environ.get("TERM", "").lower() in ("dumb", "unknown")

    @property
    def width(self) -> int:
        with contextlib.suppress(OSError):
            return os.get_terminal_size(self.descriptor).columns or 80
        return 80

    @contextlib.contextmanager
    def read_by(self, listener: Listener) -> Iterator[None]:
        """Within the block, `mode` and `as_found` pause `listener`."""
        self.listener = listener
        try:
            yield
        finally:
            self.listener = None

    def restore(self) -> None:
        self._apply(self._normal)

    def _apply(self, attributes: list[Any]) -> None:
        with contextlib.suppress(termios.error):  # it may have hung up
            termios.tcsetattr(self.descriptor, termios.TCSANOW, attributes)

    @contextlib.contextmanager
    def mode(self, mode: Mode) -> Iterator[None]:
        """`quiet` hides typing, `keys` also passes it on key by key, and `raw` even Ctrl-C."""
        wanted: list[Any] = [*self._normal[:_SPECIAL], list(self._normal[_SPECIAL])]
        if mode == "line" and not self.is_dumb:
            wanted[_SPECIAL][termios.VEOL] = b"\x1b"  # so that `read_line` gets Esc without Enter
        if mode != "line":
            wanted[_LOCAL] &= ~termios.ECHO
        if mode in ("keys", "raw"):
            wanted[_LOCAL] &= ~(termios.ICANON | termios.IEXTEN)
            wanted[_SPECIAL][termios.VMIN], wanted[_SPECIAL][termios.VTIME] = 1, 0
            # Ctrl-Z would stop the agent, and leave the command running unwatched.
            wanted[_SPECIAL][termios.VSUSP] = b"\xff" if sys.platform == "darwin" else b"\0"
        if mode == "raw":
            wanted[_LOCAL] &= ~termios.ISIG
            wanted[_INPUT] &= ~(termios.ICRNL | termios.IXON)
            wanted[_OUTPUT] &= ~termios.OPOST
        if mode == "keys":
            wanted[_SPECIAL][termios.VMIN] = 0  # another reader may take a key between `select` and `read`
            # Ctrl-C would drop unread output, and Linux would never wake a thread that waits to write more.
            wanted[_LOCAL] |= termios.NOFLSH
        with self._listener_paused(), self._applied(wanted):
            yield

    @contextlib.contextmanager
    def as_found(self) -> Iterator[None]:
        """Hand the terminal to another program, in its original mode."""
        with self._listener_paused(), self._applied(self._normal):
            yield

    def _listener_paused(self) -> contextlib.AbstractContextManager[None]:
        return self.listener.paused() if self.listener else contextlib.nullcontext()

    @contextlib.contextmanager
    def _applied(self, wanted: list[Any]) -> Iterator[None]:
        before = self._normal
        with contextlib.suppress(termios.error):
            before = termios.tcgetattr(self.descriptor)
        self._apply(wanted)
        try:
            yield
        finally:
            self._apply(before)

    def push_back(self, text: str) -> None:
        """Keep input that was read but not used, for the next prompt or listener."""
        self._pushed_back += text

    def take_pushed_back(self) -> str:
        text, self._pushed_back = self._pushed_back, ""
        return text

    def discard_typed_ahead(self) -> None:
        self._pushed_back = ""
        with contextlib.suppress(termios.error):
            termios.tcflush(self.descriptor, termios.TCIFLUSH)

    def read_line(self, cancel: Cancel, resumptions: int | None = None) -> str | None:
        """None at end of file. Esc does what Ctrl-C does.

        Raises `Resumed` once `cancel` has counted more than `resumptions`.
        """
        line = b""
        while not line.endswith(b"\n"):
            cancel.check()
            is_ready = select.select([self.descriptor], [], [], POLL_SECONDS)[0]
            if resumptions not in (None, cancel.resumptions):
                raise Resumed
            if is_ready:
                try:
                    piece = os.read(self.descriptor, 4096)
                except OSError:
                    piece = b""
                if not piece:
                    return None
                line += piece
                if piece.endswith(b"\x1b"):
                    line += self._rest_of_key(cancel)
        return line.decode(sys.stdout.encoding, errors="replace").strip()

    def _rest_of_key(self, cancel: Cancel) -> bytes:
        with self.mode("keys"):
            is_more = select.select([self.descriptor], [], [], ESCAPE_SECONDS)[0]
            rest = os.read(self.descriptor, 4096) if is_more else b""
        if not rest.strip(b"\x1b"):
            cancel.request()
        return rest
