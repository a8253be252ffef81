"""Writing to the terminal: sentences, rows and a spinner.

One thread at a time writes. Other threads only `interject`, or redraw the live region
(spinner, progress, the reply so far, the input line), which is taken down before anything is printed.
"""

import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from bash_agent import events
from bash_agent.ui.live_region import LiveRegion
from bash_agent.ui.text import harmless, one_line
from bash_agent.wording.changes import result_rows
from bash_agent.wording.text import Row, Tone, format_size

_LABEL_WIDTH = 20
_REMARKS = ("quiet", "caution")
_STYLES: dict[Tone, str] = {
    "plain": "",
    "quiet": "dim",
    "new": "green",
    "move": "cyan",
    "caution": "yellow",
    "steering": "bold yellow",
    "danger": "red",
    "loss": "bold red",
}


def console_for(file: TextIO) -> Console:
    # An exported size is that at the start, and rich would keep to it when the window changes.
    stale = ("COLUMNS", "LINES") if file.isatty() else ()
    environ = {name: value for name, value in os.environ.items() if name not in stale}
    return Console(file=file, markup=False, emoji=False, highlight=False, soft_wrap=True, _environ=environ)


def rows_taken(text: str, width: int) -> int:
    return sum(max(cell_len(line) - 1, 0) // width + 1 for line in text.expandtabs().split("\n"))


def _margin(row: Row) -> str:
    return "  " * (1 + row.depth)


class Screen:
    def __init__(self, to: TextIO | Console | None = None) -> None:
        self.console = to if isinstance(to, Console) else console_for(to or sys.stdout)
        self.live_region = LiveRegion(self.console)
        self.rows_written = 0
        """At least so many, since the screen may last have been cleared."""
        self._waiting = events.Waiting("")

    def print(self, text: str | Text, style: str = "", end: str = "\n") -> None:
        text = Text(harmless(text), style) if isinstance(text, str) else text
        self.rows_written += rows_taken(text.plain, self.console.width) - 1 + end.count("\n")
        with self.live_region.aside():
            self.console.print(text, end=end)

    def write(self, lines: str) -> None:
        """Text that is harmless already, however long, for the terminal to wrap."""
        self.rows_written += max(lines.count("\n") + 1, len(lines) // self.console.width)
        with self.live_region.aside():
            print(lines, file=self.console.file, flush=True)

    def lines(self, styled: Iterable[tuple[str, str]]) -> None:
        """The same with a style for each line. `print` would take seconds over thousands."""
        segments = [Segment(text, Style.parse(style)) for text, style in styled]
        self.rows_written += len(segments)
        with self.live_region.aside():
            self.console.print(Segments(segments, new_lines=True), crop=False)

    def ring(self) -> None:
        if self.console.is_terminal:
            self.live_region.send("\a")

    def encodable(self, text: str) -> str:
        """As it will be written, so that its width is known."""
        return text.encode(self.console.encoding, "backslashreplace").decode(self.console.encoding)

    def say(self, text: str, style: str = "dim", indent: int = 0) -> None:
        """A sentence, wrapped between words on a terminal.

        What follows a colon and a line break is a command, and is left for the terminal to wrap: copied with
        a break in it, it would run without its last options, such as the target.
        """
        words, colon, command = harmless(text).partition(":\n")
        whole, width = Text(words + colon.strip(), style), max(self.console.width - indent, 10)
        is_wrapped = self.console.is_terminal
        lines = [*(whole.wrap(self.console, width, overflow="fold") if is_wrapped else whole.split())]
        for line in lines:
            line.rstrip()
        if command and is_wrapped and lines[-1].cell_len + cell_len(command) >= width:
            lines.append(Text(f"  {command}", style))
        elif command:
            lines[-1].append(f" {command}")
        for line in lines:
            self.print(Text(" " * indent) + line)

    def interject(self, notices: Sequence[events.Notice]) -> None:
        """From any thread, above what is going on."""
        for notice in notices:
            with self.live_region.above():
                self(notice)

    def error(self, text: str) -> None:
        self.print(text, "red")

    def rows(self, rows: Iterable[Row | Text]) -> None:
        """Indented, as they belong to the line above."""
        for row in rows:
            if isinstance(row, Text):
                self.print(row)
            elif row.is_list:
                self.print(Text.assemble(_margin(row), (one_line(row.text), _STYLES[row.tone])))
                items = "\n".join(f"{_margin(row)}  {one_line(item)}" for item in row.items)
                self.print(Text(items, "dim" if row.tone == "quiet" else ""))
            elif row.items:
                self.print(self._in_one_line(row))
            else:
                self.say(one_line(row.text), _STYLES[row.tone], indent=len(_margin(row)))

    def packed(self, rows: Iterable[Row]) -> list[Row | Text]:
        """Short remarks that follow each other share a line."""
        packed: list[Row | Text] = []
        for row in rows:
            is_remark = row.tone == "quiet" and row.text.endswith(":") if row.items else row.tone in _REMARKS
            if not is_remark or row.depth or row.is_list:
                packed.append(row)
                continue
            part = Text(" ".join(filter(None, [one_line(row.text), ", ".join(map(one_line, row.items))])))
            part.stylize(_STYLES[row.tone])
            last = packed[-1] if packed else None
            if part.cell_len + 2 > self.console.width:
                packed.append(row)
            elif isinstance(last, Text) and last.cell_len + 2 + part.cell_len <= self.console.width:
                last.append("; ", "dim").append(part)
            else:
                packed.append(Text("  ") + part)
        return packed

    def _in_one_line(self, row: Row) -> Text:
        """As many of its items as fit, but always the first."""
        line = Text.assemble(
            _margin(row), (one_line(row.text), _STYLES[row.tone]), style="dim" if row.tone == "quiet" else ""
        )
        gap = _LABEL_WIDTH + 2 - line.cell_len
        line.append(" " * (gap if gap > 0 else 1 if row.text.endswith(":") else 2) + one_line(row.items[0]))
        for number, item in enumerate(map(one_line, row.items[1:]), 2):
            ending = ", , ..." if number < len(row.items) else ", "
            if line.cell_len + cell_len(item) + len(ending) > self.console.width:
                return line.append(", ...")
            line.append(f", {item}")
        return line

    def settle(self) -> None:
        """End the spinner."""
        with self.live_region.aside():
            pass

    def __call__(self, event: events.Event) -> None:
        """Draws the events that need no earlier ones to be understood."""
        match event:
            case events.Waiting():
                self.wait(event, self.waiting_line)
            case events.Result():
                self._result(event)
            case events.Notice(text, warning):
                self.say(text, "yellow" if warning else "dim")
            case _:
                self.settle()

    def _result(self, result: events.Result) -> None:
        self.settle()
        for row in result_rows(result):
            self.say(row.text, _STYLES[row.tone], indent=2)

    def wait(self, waiting: events.Waiting, body: Callable[[], RenderableType]) -> None:
        """`body` is redrawn until something is printed."""
        self._waiting = waiting
        if self.live_region.body != body:
            self.live_region.show(body)

    def waiting_line(self) -> Text:
        return self.spinner(self._progress())

    def spinner(self, label: str) -> Text:
        frames = "-\\|/" if self.console.options.ascii_only else "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
        frame = frames[int(time.monotonic() * 10) % len(frames)]
        return Text(f"{frame} {label}", "dim", no_wrap=True, overflow="crop")

    def _progress(self) -> str:
        label, done, total = harmless(self._waiting.label), self._waiting.done, self._waiting.total
        if done is None or not total:
            return label
        filled = 20 * min(done, total) // total
        size = format_size if total > 100_000 else str
        return f"[{'#' * filled:-<20}] {size(done)} of {size(total)}  {label}"
