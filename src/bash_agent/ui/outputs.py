"""What commands have printed, kept in memory so that the screen can show just the end of it."""

import codecs
import re
from collections import deque
from collections.abc import Iterator

from rich.cells import chop_cells

from bash_agent.shell.interfaces import Stream
from bash_agent.ui.text import RUB_OUT, harmless_output, without_terminal_codes

KEPT_CHARS = 16_000_000
_TAIL_CHARS = 20_000


def _readable(text: str) -> str:
    shown, *rest = text.split(RUB_OUT)
    for piece in rest:
        shown = (shown if shown.endswith("\n") else shown[:-1]) + piece
    return harmless_output(shown)


class Output:
    """One command's streams as they arrived. Past `KEPT_CHARS` the start is dropped."""

    def __init__(self) -> None:
        self.size = self.dropped = self.newlines = 0
        self.is_redrawing = False
        """The last line came after a carriage return, as those of a progress bar do."""
        self._tail = ""
        self._pieces: deque[str] = deque()
        self._decoders: dict[Stream, codecs.IncrementalDecoder] = {}
        self._after_return = False

    def write(self, stream: Stream, data: bytes) -> None:
        if stream not in self._decoders:
            self._decoders[stream] = codecs.getincrementaldecoder("utf-8")("replace")
        text = self._decoders[stream].decode(data)
        if "\r" in text or "\n" in text:
            self.is_redrawing = text.rfind("\r") > text.rfind("\n")
        if self._after_return:  # a CRLF may be split between two reads
            text = text.removeprefix("\n")
        self._after_return = text.endswith("\r")
        if stream == "tty":
            text = without_terminal_codes(text.replace("\b", RUB_OUT))
        elif "\r" in text:
            text = re.sub(r"\r+\n?", "\n", text)
        self._pieces.append(text)
        self._tail = (self._tail + text)[-_TAIL_CHARS:]
        self.size += len(text)
        self.newlines += text.count("\n")
        while self.size > KEPT_CHARS:
            gone = len(self._pieces.popleft())
            self.size, self.dropped = self.size - gone, self.dropped + gone

    @property
    def open_line(self) -> str:
        return _readable(self._tail[-300:].rpartition("\n")[2])

    def _last_lines(self, count: int) -> str:
        return _readable("\n".join(self._tail.rsplit("\n", count)[-count:]))

    def last_rows(self, count: int, width: int) -> list[str]:
        """As the screen would wrap them. The last is the one with the cursor, and may be empty."""
        lines = self._last_lines(count).split("\n")
        return [row for line in lines for row in chop_cells(line.expandtabs(), width) or [""]][-count:]

    def ending(self, rows: int, width: int) -> tuple[str, bool]:
        """The last lines that fit in so many rows, and whether those are all."""
        lines = self._last_lines(rows + 2).removesuffix("\n").split("\n")
        kept: list[str] = []
        for line in reversed(lines):
            wrapped = chop_cells(line.expandtabs(), width) or [""]
            if len(wrapped) > rows:
                return "\n".join(reversed(kept)) if kept else "".join(wrapped[-rows:]), False
            kept.append(line)
            rows -= len(wrapped)
        return "\n".join(reversed(kept)), len(self._tail) == self.size

    def whole(self) -> Iterator[str]:
        """In parts of whole lines, without their last newline."""
        text, at = "".join(self._pieces).removesuffix("\n") + "\n", 0
        while at < len(text):
            end = text.find("\n", min(at + _TAIL_CHARS, len(text) - 1))
            yield _readable(text[at:end])
            at = end + 1


class Folded:
    """The outputs that were not shown whole, by number. Past a size limit the oldest are dropped."""

    def __init__(self) -> None:
        self.outputs: dict[int, Output] = {}
        self.latest = 0

    def add(self, output: Output) -> int:
        self.latest += 1
        self.outputs[self.latest] = output
        while sum(each.size for each in self.outputs.values()) > 2 * KEPT_CHARS:
            del self.outputs[min(self.outputs)]
        return self.latest
