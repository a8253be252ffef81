"""The keyboard while the REPL is busy: a thread reads it, and the footer says where the keys go."""

import codecs
import contextlib
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator

from rich.cells import cell_len, chop_cells
from rich.text import Text

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.shell import own_terminal
from bash_agent.ui.command_input import CommandInput
from bash_agent.ui.editor import take_typed_ahead
from bash_agent.ui.keys import ENTER, ESCAPE, PASTE_OFF, PASTE_ON, KeyReader, TypedLine
from bash_agent.ui.passing import Footer
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import ESCAPE_SECONDS, Terminal
from bash_agent.ui.text import harmless, one_line

_CTRL_B, _CTRL_T, _CTRL_Z = "\x02", "\x14", "\x1a"
_PAUSE_SECONDS = 1.5
"""Someone who has not typed for so long has had time to see what is new on the screen."""
_INPUT_ROWS = _LISTED = 4


def _row(*parts: str | tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="crop")


class Keyboard:
    def __init__(
        self, screen: Screen, terminal: Terminal, cancel: Cancel, is_for_model: Callable[[str], bool]
    ) -> None:
        self.entered: list[str] = []
        """Lines that nothing has acted on yet."""
        self.line = TypedLine()
        self._screen, self._terminal, self._cancel = screen, terminal, cancel
        self._is_for_model = is_for_model
        self._command: CommandInput | None = None
        self._before_command: list[str] | None = None
        """The entered lines that are older than the command, or than its question if it had one."""
        self._keys = KeyReader()
        self._decoder = codecs.getincrementaldecoder(sys.stdout.encoding)("replace")
        self._reading = threading.RLock()
        self._last_key = 0.0
        self._question_waits = self._is_lent = False

    def words(self) -> list[str]:
        """Those of the entered lines that are for the model. The others wait for the turn's end."""
        return [line for line in self.entered if self._is_for_model(line)]

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        stop, stopper = os.pipe()
        reader = threading.Thread(target=self._listen, args=(stop,), name="keyboard", daemon=True)
        # A dumb terminal has no footer, so it echoes and edits the line itself.
        with self._terminal.mode("line" if self._terminal.is_dumb else "keys"):
            self._press(self._keys.feed(take_typed_ahead()))
            self._terminal.listener = self
            self._show(True)
            reader.start()
            try:
                with own_terminal.lent_by(self._terminal.as_found):
                    yield
            finally:
                os.close(stopper)
                reader.join()
                os.close(stop)
                self._read_paste_to_its_end()
                self._terminal.listener = None
                self._show(False)

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        with self._reading, contextlib.ExitStack() as back:
            if not self._is_lent:
                self._is_lent = True
                self._read_paste_to_its_end()
                self._before_command = self._not_words()
                if body := self._screen.passing.body:
                    back.callback(self._screen.passing.show, body)
                self._screen.settle()
                self._show(False)
                back.callback(self._show, True)
                back.callback(setattr, self, "_is_lent", False)
            yield

    def wait_for_a_pause(self) -> None:
        """Wait until typing stops, or the rest of a sentence would be taken for a question's answer."""
        try:
            while self._is_typing:
                self._question_waits = True
                self._cancel.sleep(POLL_SECONDS)
        finally:
            self._question_waits = False

    def share_with(self, command: CommandInput | None) -> None:
        with self._reading:
            self._command = command
            if not command:
                self._before_command = None
            elif self._before_command is None:
                self._before_command = self._not_words()

    def _not_words(self) -> list[str]:
        """Words that were entered any earlier would have held the command back."""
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

    def is_with(self, command: CommandInput) -> bool:
        if command.is_chosen is not None:
            return command.is_chosen
        # A half-typed line keeps the keys, but not at the risk of a password joining it.
        return command.listening().hides_typing and not self._is_typing if self.line.text else command.asks

    def _show(self, shown: bool) -> None:
        if (passing := self._screen.passing).is_possible:
            passing.set_footer(self._footer if shown else None)
            passing.send(PASTE_ON if shown else PASTE_OFF)

    def _listen(self, stop: int) -> None:
        while True:
            patience = ESCAPE_SECONDS if self._keys.is_unsure else None
            ready = select.select([self._terminal.descriptor, stop], [], [], patience)[0]
            if stop in ready:
                return
            with self._reading:
                if not (has_read := self._read()) and not ready:
                    self._press(self._keys.give_up())
                self._screen.passing.redraw_footer()
            if ready and not has_read:  # it has hung up, or whoever borrowed it has read the keys
                time.sleep(POLL_SECONDS / 5)

    def _read(self, seconds: float = 0) -> bool:
        data = b""
        with contextlib.suppress(OSError):
            if select.select([self._terminal.descriptor], [], [], seconds)[0]:
                data = os.read(self._terminal.descriptor, 2**16)
        if data:
            self._press(self._keys.feed(self._decoder.decode(data)))
        return bool(data)

    def _read_paste_to_its_end(self) -> None:
        """So that no part of a paste or of a key reaches the next reader."""
        while self._read(ESCAPE_SECONDS * self._keys.is_midway):
            pass
        self._press(self._keys.give_up())

    def _press(self, keys: list[str]) -> None:
        self.drop_early_passwords()
        last_enter = max((at for at, key in enumerate(keys) if key in ENTER), default=-1)
        for at, key in enumerate(keys):
            command = self._command
            receiver = command if command and self.is_with(command) else None
            if key == ESCAPE and not (receiver and receiver.listening().takes_every_key):
                self._cancel.request()
            elif command and key in (_CTRL_B, _CTRL_Z):
                command.is_let_go = True
            elif command and key == _CTRL_T:
                command.is_chosen = (False if command.asks else None) if receiver else True
                command.expects_password &= not receiver
            elif receiver:
                receiver.press(key)
            elif key == _CTRL_Z:
                self._suspend()
            else:
                self._last_key = time.monotonic()
                self._type(key, is_pasted=at < last_enter)

    def _type(self, key: str, *, is_pasted: bool) -> None:
        """Lines that arrive together were pasted, and a later one must not be taken for a command."""
        command = self._command
        if key not in ENTER:
            self.line.press(key)
        elif command and command.expects_password:
            command.dropped_lines += bool(self.line.take().strip())
        elif is_pasted and self.line.text and self._is_for_model(self.line.text):
            self.line.insert("\n")
        elif line := self.line.take().strip():
            self.entered.append(line)
            if command:
                command.is_chosen = None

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
        if not (command and self.is_with(command)):
            return self._input(above, ("to the agent: ", "bold"), self.line, "type to steer, Esc to stop")
        label = ("keys go to the command", "bold yellow")
        keys = "Ctrl-T to the agent, Ctrl-B background, Ctrl-C stop"
        if command.line:
            return self._input(above, (f"{label[0]}: ", label[1]), command.line, keys)
        column = min(cell_len(command.cursor_row), width - 1)
        return Footer([*above, _row(label, (f"  {keys}", "dim"))], (-1, column))

    def _input(self, above: list[Text], label: tuple[str, str], line: TypedLine, hint: str) -> Footer:
        width = max(self._screen.console.width, 2)
        near, text, cursor = _INPUT_ROWS * width, line.text, line.cursor

        def rows_of(typed: str) -> list[str]:
            lines = (label[0] + self._screen.encodable(harmless(typed))).replace("\t", " ").split("\n")
            return [row for each in lines for row in chop_cells(each, width - 1) or [""]]

        start = max(cursor - near, 0)
        before = rows_of(text[start:cursor])
        rows = [_row(row) for row in rows_of(text[start : cursor + near])]
        rows[0].stylize(label[1], 0, len(label[0]))
        rows[-1].append("" if text else f" {hint}", "dim")
        first = max(len(before) - _INPUT_ROWS, 0)
        row = len(above) + len(before) - 1 - first
        return Footer([*above, *rows[first : first + _INPUT_ROWS]], (row, cell_len(before[-1])))
