"""Showing a running command's output, and letting the user type into it."""

import codecs
import contextlib
import os
import re
import time
from collections.abc import Callable

from bash_agent.policy.secrets import Masker
from bash_agent.shell.interfaces import Listening, Stream, Watcher
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import Mode, Terminal
from bash_agent.ui.text import RUB_OUT, harmless_output, without_terminal_codes

# Nobody can read more than this, and drawing it would delay both the command and Ctrl-C.
_BURST_BYTES = 64_000
_BYTES_PER_SECOND = 16_000
_TAIL_BYTES = 1000
_UNFINISHED = re.compile(r"(\r|\x1b(\[[0-9;:]{0,30})?)\Z")


class _Channel:
    """Turns one stream into harmless text, also where a read splits a character or a sequence."""

    def __init__(self, masker: Masker | None) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._masks = masker.stream() if masker else None
        self._held = ""

    def text(self, data: bytes, *, final: bool = False) -> str:
        text = self._decoder.decode(data, final)
        if self._masks:
            text = self._masks.feed(text) + (self._masks.flush() if final else "")
        text, self._held = self._held + text, ""
        if not final and (unfinished := _UNFINISHED.search(text[-40:])):
            text, self._held = text[: -len(unfinished[0])], unfinished[0]
        return harmless_output(text)


class LiveOutput(Watcher):
    def __init__(self, screen: Screen, terminal: Terminal | None, masker: Masker) -> None:
        """`masker` is used where the screen is a file or a pipe, which may be kept."""
        self._mode: Mode = "keys"
        self._masker = masker
        self.keyboard = terminal.descriptor if terminal else None
        self._screen, self._terminal = screen, terminal

    def begin(self, listening: Callable[[], Listening] | None) -> int | None:
        # Without a terminal of its own, a command has nothing to echo and edit what is typed.
        self._mode = "keys" if listening else "line"
        return self.keyboard

    def __enter__(self) -> "LiveOutput":
        self._screen.settle()
        self._channels: dict[Stream, _Channel] = {}
        self._allowance, self._refilled = float(_BURST_BYTES), time.monotonic()
        self._skipped, self._tail = 0, b""
        self._tail_stream: Stream = "stdout"
        self._line = ""
        self._modes = contextlib.ExitStack()
        if self._terminal:
            self._modes.enter_context(self._terminal.mode(self._mode))
        return self

    def __exit__(self, *_: object) -> None:
        self._modes.close()
        self._catch_up()
        for channel in self._channels.values():
            self._write(channel.text(b"", final=True))
        self._end_line()

    def output(self, stream: Stream, data: bytes) -> None:
        if stream == "tty":
            # The echo of the user's own typing needs its backspaces.
            echo = without_terminal_codes(data.decode(errors="replace").replace("\b", RUB_OUT))
            self._write(echo.replace(RUB_OUT, "\b"))
            return
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._refilled) * _BYTES_PER_SECOND, _BURST_BYTES)
        self._refilled = now
        if self._allowance < (_BYTES_PER_SECOND if self._skipped else 0):
            self._skipped += len(data)
            self._tail, self._tail_stream = (self._tail + data)[-16 * _TAIL_BYTES :], stream
            return
        self._catch_up()
        self._allowance -= len(data)
        if stream not in self._channels:
            self._channels[stream] = _Channel(None if self._screen.console.is_terminal else self._masker)
        self._write(self._channels[stream].text(data))

    def silent(self) -> None:
        self._catch_up()
        if self._terminal:
            prompt = self._line
            self._end_line()
            self._screen.print(
                "  (still running: if it waits for input, type it here; Ctrl-C stops it)", "dim"
            )
            self._write(prompt[-200:])

    def _catch_up(self) -> None:
        if self._skipped:
            # Keep the masking channel: it may have seen the header of a table with a secret column.
            kept = None if self._screen.console.is_terminal else self._channels.get(self._tail_stream)
            whole_lines = b"\n" + (self._tail.partition(b"\n")[2] or self._tail)
            tail = (kept or _Channel(self._masker)).text(whole_lines, final=not kept)[-_TAIL_BYTES:]
            tail = tail.partition("\n")[2] or tail
            self._end_line()
            self._screen.print(f"[... {max(self._skipped - len(tail), 0):,} bytes not shown ...]", "dim")
            self._write(tail)
            self._channels = {self._tail_stream: kept} if kept else {}
            self._skipped, self._tail = 0, b""

    def _write(self, text: str) -> None:
        if text:
            self._line = (self._line + text).rpartition("\n")[2][-1000:]
            self._screen.console.file.write(text)
            self._screen.console.file.flush()

    def _end_line(self) -> None:
        if self._line:
            self._write("\n")


class PassThrough(LiveOutput):
    """For `bash-agent run`, whose output is the command's own wherever that is not a terminal."""

    def output(self, stream: Stream, data: bytes) -> None:
        descriptor = 1 if stream == "stdout" else 2
        if os.isatty(descriptor):
            super().output(stream, data)
        else:
            _write_all(descriptor, data)


class FullScreen(Watcher):
    """For the user's own command, which gets the terminal as it would in their shell."""

    full_screen = True

    def __init__(self, terminal: Terminal) -> None:
        self.keyboard = terminal.descriptor
        self._terminal = terminal

    def begin(self, listening: Callable[[], Listening] | None) -> int | None:
        self._raw = self._terminal.mode("raw" if listening else "line")
        return self.keyboard

    def __enter__(self) -> "FullScreen":
        self._line_open = False
        self._raw.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._raw.__exit__(None, None, None)
        if self._line_open:
            _write_all(1, b"\n")

    def output(self, stream: Stream, data: bytes) -> None:
        if text := without_terminal_codes(data[-200:].decode(errors="replace")):
            self._line_open = not text.endswith("\n") and b"\x1b[?1049l" not in data
        _write_all(1, data)

    def as_text(self, output: str) -> str:
        return without_terminal_codes(output)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
