"""A running command in the REPL: its last rows while it runs, and what stays on the screen afterwards."""

import time
from collections.abc import Callable

from rich.console import Group, RenderableType
from rich.text import Text

from bash_agent import events
from bash_agent.shell.interfaces import Listening, Stream, Watcher
from bash_agent.ui.keyboard import CommandInput, Keyboard
from bash_agent.ui.outputs import Folded, Output
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import Terminal
from bash_agent.wording.text import counted

_UNFOLDED_ROWS = 30
_FOLDED_ROWS = 12
_ROWS_FOR_MODEL = 3
_PRINT_FILES = ("cat ", "sed ", "nl ", "head ", "grep ", "rg ")
_RING_AFTER_SECONDS = 1
_DROPPED = "What you entered may be a password, so it was neither sent nor kept."


class CommandWindow(Watcher):
    def __init__(self, screen: Screen, terminal: Terminal, keys: Keyboard, folded: Folded) -> None:
        self.keyboard = terminal.descriptor
        self._screen, self._keys, self._folded = screen, keys, folded
        self._is_unasked = self._is_for_model = False

    def hear(self, event: events.Event) -> None:
        """What the model reads unasked, or reads of files, is how it finds its way. The user needs none."""
        if isinstance(event, events.Decision):
            self._is_unasked = event.by != "user"
        elif isinstance(event, events.Running):
            prints_files = event.cmd.lstrip().startswith(_PRINT_FILES)
            self._is_for_model = event.read_only and (self._is_unasked or prints_files)

    def begin(self, listening: Callable[[], Listening] | None) -> int:
        self._output = Output()
        self._input = CommandInput(self._output, listening)
        self._started = self._last_output = time.monotonic()
        self._has_rung = False
        self._reported_lines = 0
        self._screen.settle()
        self._screen.live_region.show(self._body)
        self._keys.set_command(self._input)
        return self._input.reader.fileno()

    def output(self, stream: Stream, data: bytes) -> None:
        self._last_output = time.monotonic()
        self._output.write(stream, data)
        self._is_for_model &= stream == "stdout"

    def tick(self) -> None:
        self._keys.drop_early_passwords()
        if self._report_dropped_lines():
            self._screen.live_region.show(self._body)

    def _report_dropped_lines(self) -> bool:
        before, self._reported_lines = self._reported_lines, self._input.dropped_lines
        if self._reported_lines > before:
            self._screen.say(_DROPPED, "yellow")
        return self._reported_lines > before

    def wants_background(self) -> bool:
        return self._input.goes_to_background

    def __exit__(self, *_: object) -> None:
        self._keys.set_command(None)
        self._screen.settle()
        self._report_dropped_lines()
        self._input.close()
        output, width = self._output, self._screen.console.width
        if not output.size:
            return
        text, is_whole = output.ending(_ROWS_FOR_MODEL if self._is_for_model else _UNFOLDED_ROWS, width)
        if not is_whole:
            lines, number = output.newlines + bool(output.open_line), self._folded.add(output)
            how = f"/output {number}" if number > 1 else "/output"
            if self._is_for_model:
                self._screen.print(f"  [{counted(lines, 'line')} for the model: {how} shows it all]", "dim")
                return
            text = output.ending(_FOLDED_ROWS, width)[0]
            lines -= text.count("\n") + 1
            what = counted(lines, "earlier line") if lines > 0 else "the start is folded"
            self._screen.print(f"[... {what}: {how} shows it all]", "dim")
        self._screen.write(text)

    def _body(self) -> RenderableType:
        console, command = self._screen.console, self._input
        has_keys, now = self._keys.keys_go_to(command), time.monotonic()
        asks = command.has_focus is None and command.asks
        if asks and not self._has_rung and now - self._last_output > _RING_AFTER_SECONDS:
            self._has_rung = True
            self._screen.ring()
        # What a command asks about may be far above its question.
        rows = self._output.last_rows(console.height if has_keys else _FOLDED_ROWS + 1, console.width)
        command.cursor_row = rows[-1]
        if not (rows[-1] or (has_keys and not command.line)):
            rows.pop()
        shown = [Text(self._screen.encodable(row), no_wrap=True, overflow="crop") for row in rows]
        if has_keys:
            return Group(*shown)
        state = "It may be waiting for input" if asks else f"Running for {now - self._started:.0f} s"
        return Group(*shown, self._screen.spinner(f"{state}. Ctrl-T types to it, Ctrl-B backgrounds it"))
