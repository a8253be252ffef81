"""Whether keys are meant for a running command, and getting them there."""

import contextlib
import re
import socket
from collections.abc import Callable

from bash_agent.shell.process import Listening
from bash_agent.ui.keys import ENTER, TypedLine, pasted
from bash_agent.ui.outputs import Output

_LOOKS_LIKE_A_PROMPT = re.compile(r"(?:[:?>：？] ?|[\])$#] )\Z")
_ASKS_FOR_A_PASSWORD = re.compile(r"(?i)pass(?:word|phrase)[^\n]{0,200}: ?\Z")
_DATAGRAM_BYTES = 1024


class CommandInput:
    def __init__(self, output: Output, listening: Callable[[], Listening] | None) -> None:
        self.listening = listening or Listening
        self.line = None if listening else TypedLine()
        """For a command with no terminal of its own to echo and edit what is typed."""
        self.cursor_row = ""
        self.is_chosen: bool | None = None
        """True once the user has typed to the command, False if they turned away from it while it asks."""
        self.is_let_go = False
        self.expects_password = False
        """From when it hides typing until the user turns to the agent on purpose."""
        self.dropped_lines = 0
        self._was_hiding = False
        self._output = output
        # Datagrams, because an empty one is read as the end of input that Ctrl-D stands for.
        self._near, self.far = socket.socketpair(type=socket.SOCK_DGRAM)
        self._near.setblocking(False)

    def close(self) -> None:
        self._near.close()
        self.far.close()

    @property
    def asks(self) -> bool:
        if any(self.listening()):
            return True
        return not self._output.is_redrawing and bool(_LOOKS_LIKE_A_PROMPT.search(self._output.open_line))

    def has_begun_to_hide_typing(self) -> bool:
        """Since the last call. A far terminal's modes cannot be seen, so its prompt counts too."""
        is_hiding = self.listening().hides_typing or bool(_ASKS_FOR_A_PASSWORD.search(self._output.open_line))
        was_hiding, self._was_hiding = self._was_hiding, is_hiding
        return is_hiding and not was_hiding

    def press(self, key: str) -> None:
        # From here on keys stay with it: a password may be typed again before it is asked for again.
        self.is_chosen = True
        if not self.line:
            data = (key if (text := pasted(key)) is None else text).encode(errors="replace")
            for at in range(0, len(data), _DATAGRAM_BYTES):
                self._send(data[at : at + _DATAGRAM_BYTES])
        elif key in ENTER:
            self._send(data := f"{self.line.take()}\n".encode(errors="replace"))
            self._output.write("tty", data)
        elif key == "\x04" and not self.line.text:
            self._send(b"")
        else:
            self.line.press(key)

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # as a terminal drops what nobody reads
            self._near.send(data)
