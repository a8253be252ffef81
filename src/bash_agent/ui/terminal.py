"""The keyboard outside the line editor: its modes, and reading an answer."""

import contextlib
import os
import select
import sys
import termios
from collections.abc import Iterator
from typing import Any, Literal

from bash_agent.cancel import POLL_SECONDS, Cancel

Mode = Literal["line", "quiet", "keys", "raw"]
_INPUT, _OUTPUT, _LOCAL, _SPECIAL = 0, 1, 3, 6


class Terminal:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._normal = termios.tcgetattr(descriptor)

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

    def read_line(self, cancel: Cancel) -> str | None:
        """None at end of file."""
        line = b""
        while not line.endswith(b"\n"):
            cancel.check()
            if select.select([self.descriptor], [], [], POLL_SECONDS)[0]:
                try:
                    piece = os.read(self.descriptor, 4096)
                except OSError:
                    piece = b""
                if not piece:
                    return None
                line += piece
        return line.decode(sys.stdout.encoding, errors="replace").strip()
