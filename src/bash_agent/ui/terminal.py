"""The keyboard outside the line editor: its modes, and reading an answer."""

import contextlib
import os
import select
import sys
import termios
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from bash_agent.cancel import POLL_SECONDS, Cancel

if TYPE_CHECKING:
    from bash_agent.ui.keyboard import Keyboard

ESCAPE_SECONDS = 0.1
"""An escape that nothing follows for so long was the Esc key, and not the start of an arrow's sequence."""
Mode = Literal["line", "quiet", "keys", "raw"]
_INPUT, _OUTPUT, _LOCAL, _SPECIAL = 0, 1, 3, 6


class Resumed(Exception):
    """The program was stopped, and the shell has had the screen and set the terminal's mode since."""


class Terminal:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._normal = termios.tcgetattr(descriptor)
        self.listener: Keyboard | None = None
        """Reads the keys meanwhile, except while someone has set a mode to read them in."""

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
            wanted[_SPECIAL][termios.VEOL] = b"\x1b"  # so that `read_line` hears of Esc at once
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
        with self._borrowed(), self._applied(wanted):
            yield

    @contextlib.contextmanager
    def as_found(self) -> Iterator[None]:
        """For another program."""
        with self._borrowed(), self._applied(self._normal):
            yield

    def _borrowed(self) -> contextlib.AbstractContextManager[None]:
        return self.listener.lent() if self.listener else contextlib.nullcontext()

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

    def discard_typed_ahead(self) -> None:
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
