"""The live region: the rows at the bottom of the screen that are redrawn, and never kept.

A thread paints it a moment after a change, so a quick step pays for no drawing.
"""

import contextlib
import errno
import math
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console, RenderableType

_FRAME_SECONDS = 0.1
_GATHER_SECONDS = 0.04
_STYLES = re.compile(r"\x1b\[[\d;]*m")
_UP, _DOWN, _ERASE = "\x1b[A", "\x1b[B", "\x1b[2K"


class Footer(NamedTuple):
    rows: Sequence[RenderableType]
    """One screen row each."""
    cursor: tuple[int, int]
    """Row and column. Row -1 is the last one above the footer."""


class _Frame(NamedTuple):
    rows: list[str]
    row: int
    column: int | None

    def extent(self, width: int) -> tuple[int, int]:
        """The screen rows of the cursor and of the end. A window that has narrowed wraps the rows anew."""
        heights = [math.ceil(cell_len(_STYLES.sub("", row)) / width) or 1 for row in self.rows]
        within = heights[self.row] - 1
        if self.column is not None:
            within = min(self.column // width, within)
        return sum(heights[: self.row]) + within, sum(heights) - 1

    def without_top(self, rows: int) -> "_Frame":
        return _Frame(self.rows[rows:], self.row - rows, self.column)


class LiveRegion:
    """A body, which says what is going on, above a footer, which shows what is being typed."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self.is_possible = console.is_terminal and not console.is_dumb_terminal
        self.body: Callable[[], RenderableType] | None = None
        self._footer: Callable[[], Footer] | None = None
        self._body_rows: list[str] = []
        self._drawn: _Frame | None = None
        self._lock, self._changed = threading.RLock(), threading.Event()
        self._painter: threading.Thread | None = None

    def show(self, body: Callable[[], RenderableType]) -> None:
        """Show `body` until something is printed."""
        with self._lock:
            self.body = body
        self._wake()

    def set_footer(self, footer: Callable[[], Footer] | None) -> None:
        with self._lock:
            self._footer = footer
            self._put(None)
        self._wake()

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Erase the region so that the block can print. The body is dropped, and the footer comes back."""
        with self._lock:
            self.body, self._body_rows = None, []
            self._put(None)
            try:
                yield
            except OSError as error:
                # The terminal has hung up, and what has happened must still be recorded.
                if error.errno != errno.EIO or not self.is_possible:
                    raise
        self._wake()

    @contextlib.contextmanager
    def above(self) -> Iterator[None]:
        """The same, but the body comes back too."""
        with self._lock:
            body = self.body
            yield
            if body:
                self.show(body)

    def send(self, code: str) -> None:
        """Write a control code straight to the terminal."""
        with self._lock, contextlib.suppress(OSError):  # it may have hung up
            self._console.file.write(code)
            self._console.file.flush()

    def redraw_footer(self) -> None:
        with self._lock:
            footer = self._footer() if self._footer and self.is_possible else None
            below = [row for each in footer.rows for row in self._rows(each)] if footer else []
            rows = [*self._body_rows, *below][-max(self._console.height - 1, 1) :]
            if not rows:
                self._put(None)
            elif footer:
                row, column = footer.cursor
                self._put(_Frame(rows, max(len(rows) - len(below) + row, 0), column))
            else:
                self._put(_Frame(rows, len(rows) - 1, None))

    def _wake(self) -> None:
        if self.is_possible and (self.body or self._footer):
            if not self._painter:
                self._painter = threading.Thread(target=self._paint, name="painter", daemon=True)
                self._painter.start()
            self._changed.set()

    def _paint(self) -> None:
        while True:
            if self._changed.wait(_FRAME_SECONDS if self.body or self._footer else None):
                time.sleep(_GATHER_SECONDS)
                self._changed.clear()
            # Outside the lock, because rendering Markdown is slow.
            rows = self._rows(body()) if (body := self.body) else []
            with self._lock:
                if body is self.body:
                    self._body_rows = rows
                    self.redraw_footer()

    def _rows(self, renderable: RenderableType) -> list[str]:
        with self._console.capture() as capture:
            self._console.print(renderable, soft_wrap=False)
        return capture.get().split("\n")[:-1]

    def _put(self, frame: _Frame | None) -> None:
        old, self._drawn = self._drawn, frame
        if old == frame:
            return
        if old and frame:
            # Rows that stay are left alone: the window may have narrowed before its new size is known here.
            above = min(old.row, frame.row)
            same = next((at for at in range(above) if old.rows[at] != frame.rows[at]), above)
            old, frame = old.without_top(same), frame.without_top(same)
        codes = ""
        if old:
            row, last = old.extent(self._console.width)
            # Row by row: an "erase below" from the top row makes tmux save the page to its scrollback.
            codes = "\r" + _DOWN * (last - row) + _ERASE + (_UP + _ERASE) * last
        if frame:
            codes += "\r\n".join(frame.rows)
        if frame and frame.column is not None:
            codes += _UP * (len(frame.rows) - 1 - frame.row) + f"\x1b[{frame.column + 1}G"
        self.send(codes)
