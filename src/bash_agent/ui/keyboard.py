"""The keyboard while the REPL is busy.

A thread reads it, and passes each key to the input line or to the running command. The footer shows which.
"""

import codecs
import contextlib
import os
import re
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator

from rich.cells import cell_len, chop_cells
from rich.text import Text

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.events import Notice
from bash_agent.shell import stdio
from bash_agent.shell.interfaces import Listening
from bash_agent.ui.keys import ENTER, ESCAPE, PASTE_OFF, PASTE_ON, SHIFT_TAB, KeyReader, TypedLine, pasted
from bash_agent.ui.live_region import Footer
from bash_agent.ui.outputs import Output
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import ESCAPE_SECONDS, Terminal
from bash_agent.ui.text import harmless, one_line

_LOOKS_LIKE_A_PROMPT = re.compile(r"(?:[:?>：？] ?|[\])$#] )\Z")
_ASKS_FOR_A_PASSWORD = re.compile(r"(?i)pass(?:word|phrase)[^\n]{0,200}: ?\Z")
_DATAGRAM_BYTES = 1024

_CTRL_B, _CTRL_T, _CTRL_Z = "\x02", "\x14", "\x1a"
_NEWS_SECONDS = 0.25
_PAUSE_SECONDS = 1.5
"""After this long without a key, the user has probably seen what is new on the screen."""
_INPUT_ROWS = _LISTED = 4


def _row(*parts: str | tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="crop")


class CommandInput:
    """Tells whether a running command wants keys, and sends them to it."""

    def __init__(self, output: Output, listening: Callable[[], Listening] | None) -> None:
        self.listening = listening or Listening
        self.line = None if listening else TypedLine()
        """For a command with no terminal of its own to echo and edit what is typed."""
        self.cursor_row = ""
        self.has_focus: bool | None = None
        """True once the user has typed to it, False if they switched away while it asks, None until then."""
        self.goes_to_background = False
        self.expects_password = False
        """From when it hides typing until the user switches to the agent with Ctrl-T."""
        self.dropped_lines = 0
        self._was_hiding = False
        self._output = output
        # Datagrams, because an empty one is read as the end of input that Ctrl-D stands for.
        self._writer, self.reader = socket.socketpair(type=socket.SOCK_DGRAM)
        self._writer.setblocking(False)

    def close(self) -> None:
        self._writer.close()
        self.reader.close()

    @property
    def asks(self) -> bool:
        if any(self.listening()):
            return True
        return not self._output.is_redrawing and bool(_LOOKS_LIKE_A_PROMPT.search(self._output.open_line))

    def has_begun_to_hide_typing(self) -> bool:
        """Since the last call. A remote terminal's modes cannot be seen, so its prompt counts too."""
        is_hiding = self.listening().hides_typing or bool(_ASKS_FOR_A_PASSWORD.search(self._output.open_line))
        was_hiding, self._was_hiding = self._was_hiding, is_hiding
        return is_hiding and not was_hiding

    def press(self, key: str) -> None:
        # From here on keys stay with it: a password may be typed again before it is asked for again.
        self.has_focus = True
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
            self._writer.send(data)


class Keyboard:
    """The terminal's `Listener`."""

    def __init__(
        self,
        screen: Screen,
        terminal: Terminal,
        cancel: Cancel,
        is_for_model: Callable[[str], bool],
        take_news: Callable[[], list[Notice]],
        on_shift_tab: Callable[[], None],
    ) -> None:
        """Its thread also shows the ends of jobs, so that none is printed over a question."""
        self.entered: list[str] = []
        """Lines that nothing has acted on yet."""
        self.line = TypedLine()
        self._screen, self._terminal, self._cancel = screen, terminal, cancel
        self._is_for_model, self._take_news = is_for_model, take_news
        self._on_shift_tab = on_shift_tab
        self._command: CommandInput | None = None
        self._before_command: list[str] | None = None
        """The entered lines that are older than the command, or than its question if it had one."""
        self._keys = KeyReader()
        self._decoder = codecs.getincrementaldecoder(sys.stdout.encoding)("replace")
        self._reading = threading.RLock()
        self._last_key = 0.0
        self._question_waits = self._is_paused = False

    def words(self) -> list[str]:
        """The entered lines that are for the model. The others wait for the turn's end."""
        return [line for line in self.entered if self._is_for_model(line)]

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        stop, stopper = os.pipe()
        reader = threading.Thread(target=self._listen, args=(stop,), name="keyboard", daemon=True)
        # A dumb terminal has no footer, so it echoes and edits the line itself.
        with self._terminal.mode("line" if self._terminal.is_dumb else "keys"), self._terminal.read_by(self):
            self._press(self._keys.feed(self._terminal.take_pushed_back()))
            self._show(True)
            reader.start()
            try:
                with stdio.lend_terminal(self._terminal.as_found):
                    yield
            finally:
                os.close(stopper)
                reader.join()
                os.close(stop)
                self._finish_pending_key()
                self._show(False)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        with self._reading:
            if self._is_paused:
                yield
                return
            self._is_paused = True  # first, because a pending Ctrl-Z pauses too
            self._finish_pending_key()
            self._before_command = self._lines_not_for_model()
            body = self._screen.live_region.body
            self._screen.settle()
            self._show(False)
            try:
                yield
            finally:
                self._is_paused = False
                self._show(True)
                if body:
                    self._screen.live_region.show(body)

    def wait_for_a_pause(self) -> None:
        """Wait until typing stops, or the rest of a sentence would be taken for a question's answer."""
        try:
            while self._is_typing:
                self._question_waits = True
                self._cancel.sleep(POLL_SECONDS)
        finally:
            self._question_waits = False

    def set_command(self, command: CommandInput | None) -> None:
        with self._reading:
            self._command = command
            if not command:
                self._before_command = None
            elif self._before_command is None:
                self._before_command = self._lines_not_for_model()

    def _lines_not_for_model(self) -> list[str]:
        """A line for the model that predates the command would have kept it from starting."""
        return [line for line in self.entered if not self._is_for_model(line)]

    def drop_early_passwords(self) -> None:
        """Once the command hides typing, any line entered during it may be a password that came too early."""
        with self._reading:
            if (command := self._command) and command.has_begun_to_hide_typing():
                kept = [line for line in self.entered if line in (self._before_command or ())]
                command.expects_password = True
                command.dropped_lines += len(self.entered) - len(kept)
                self.entered[:] = kept

    @property
    def _is_typing(self) -> bool:
        return bool(self.line.text) and time.monotonic() - self._last_key < _PAUSE_SECONDS

    def keys_go_to(self, command: CommandInput) -> bool:
        if command.has_focus is not None:
            return command.has_focus
        # A half-typed line keeps the keys, but not at the risk of a password joining it.
        if self.line.text:
            return command.listening().hides_typing and not self._is_typing
        return command.asks

    def _show(self, shown: bool) -> None:
        if (live_region := self._screen.live_region).is_possible:
            live_region.set_footer(self._footer if shown else None)
            live_region.send(PASTE_ON if shown else PASTE_OFF)

    def _listen(self, stop: int) -> None:
        while True:
            timeout = ESCAPE_SECONDS if self._keys.is_ambiguous else _NEWS_SECONDS
            ready = select.select([self._terminal.descriptor, stop], [], [], timeout)[0]
            if stop in ready:
                return
            with self._reading:
                self._screen.interject(self._take_news())
                if not (has_read := self._read()) and not ready and timeout == ESCAPE_SECONDS:
                    self._press(self._keys.flush())
                self._screen.live_region.redraw_footer()
            if ready and not has_read:  # it has hung up, or another reader has taken the keys
                time.sleep(POLL_SECONDS / 5)

    def _read(self, seconds: float = 0) -> bool:
        data = b""
        with contextlib.suppress(OSError):
            if select.select([self._terminal.descriptor], [], [], seconds)[0]:
                data = os.read(self._terminal.descriptor, 2**16)
        if data:
            self._press(self._keys.feed(self._decoder.decode(data)))
        return bool(data)

    def _finish_pending_key(self) -> None:
        """So that no part of a paste or of a key reaches the next reader."""
        while self._read(ESCAPE_SECONDS if self._keys.is_pending else 0):
            pass
        self._press(self._keys.flush())

    def _press(self, keys: list[str]) -> None:
        self.drop_early_passwords()
        last_enter = max((at for at, key in enumerate(keys) if key in ENTER), default=-1)
        for at, key in enumerate(keys):
            command = self._command
            receiver = command if command and self.keys_go_to(command) else None
            if key == ESCAPE and not (receiver and receiver.listening().takes_every_key):
                self._cancel.request()
            elif command and key in (_CTRL_B, _CTRL_Z):
                command.goes_to_background = True
            elif receiver and key == _CTRL_T:
                receiver.has_focus = False if receiver.asks else None
                receiver.expects_password = False
            elif command and key == _CTRL_T:
                command.has_focus = True
            elif receiver:
                receiver.press(key)
            elif key == _CTRL_Z:
                self._suspend()
            elif key == SHIFT_TAB:
                self._on_shift_tab()
            else:
                self._last_key = time.monotonic()
                self._type(key, is_pasted=at < last_enter)

    def _type(self, key: str, *, is_pasted: bool) -> None:
        """Lines that arrive together were pasted, and a later one must not be taken for a command."""
        command = self._command
        if key not in ENTER:
            self.line.press(key)
        elif command and command.expects_password:
            if self.line.take().strip():
                command.dropped_lines += 1
        elif is_pasted and self.line.text and self._is_for_model(self.line.text):
            self.line.insert("\n")
        elif line := self.line.take().strip():
            self.entered.append(line)
            if command:
                command.has_focus = None

    def _suspend(self) -> None:
        with self._terminal.as_found():
            before, deadline = self._cancel.resumptions, time.monotonic() + _PAUSE_SECONDS
            os.kill(0, signal.SIGTSTP)
            # It is the main thread that stops the process.
            while self._cancel.resumptions == before and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS / 5)

    def _footer(self) -> Footer:
        command, width = self._command, self._screen.console.width
        above = []
        for line in self.entered[-_LISTED:]:
            when = "for the next step: " if self._is_for_model(line) else "after this turn: "
            above.append(_row((when, "dim"), self._screen.encodable(one_line(line[:width]))))
        if self._question_waits:
            above.append(
                _row(("A question waits until you pause. Enter sends your words instead.", "yellow"))
            )
        if not (command and self.keys_go_to(command)):
            return self._input_footer(
                above, ("to the agent: ", "bold"), self.line, "type to steer, Esc to stop"
            )
        label = ("keys go to the command", "bold yellow")
        keys = "Ctrl-T to the agent, Ctrl-B background, Ctrl-C stop"
        if command.line:
            return self._input_footer(above, (f"{label[0]}: ", label[1]), command.line, keys)
        column = min(cell_len(command.cursor_row), width - 1)
        return Footer([*above, _row(label, (f"  {keys}", "dim"))], (-1, column))

    def _input_footer(self, above: list[Text], label: tuple[str, str], line: TypedLine, hint: str) -> Footer:
        width = max(self._screen.console.width, 2)
        near, text, cursor = _INPUT_ROWS * width, line.text, line.cursor

        def rows_of(typed: str) -> list[str]:
            lines = (label[0] + self._screen.encodable(harmless(typed))).replace("\t", " ").split("\n")
            return [row for each in lines for row in chop_cells(each, width - 1) or [""]]

        start = max(cursor - near, 0)
        before = rows_of(text[start:cursor])
        rows = [_row(row) for row in rows_of(text[start : cursor + near])]
        rows[0].stylize(label[1], 0, len(label[0]))
        if not text:
            rows[-1].append(f" {hint}", "dim")
        first = max(len(before) - _INPUT_ROWS, 0)
        row = len(above) + len(before) - 1 - first
        return Footer([*above, *rows[first : first + _INPUT_ROWS]], (row, cell_len(before[-1])))
