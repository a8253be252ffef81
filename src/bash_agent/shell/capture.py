"""Keeping a command's output within bounds, and its secrets off the disk."""

import codecs
import contextlib
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

FILE_BYTES = 4 * 2**20
# A secret is recognised by the text around it, so the masker is given far more than will be shown.
_CONTEXT_BYTES = 64 * 2**10
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class MaskStream(Protocol):
    def feed(self, text: str) -> str: ...
    def flush(self) -> str: ...


class Masks(Protocol):
    def mask(self, text: str) -> str: ...
    def stream(self) -> MaskStream: ...


class _NoMasks:
    def mask(self, text: str) -> str:
        return text

    feed = mask

    def stream(self) -> "_NoMasks":
        return self

    def flush(self) -> str:
        return ""


NO_MASKS = _NoMasks()


class OutputFile:
    """A masked text file that starts afresh when it outgrows `limit`. A full disk only ends the logging."""

    def __init__(self, path: Path, masks: Masks, limit: int = FILE_BYTES) -> None:
        self.path = path
        self.complete = True
        self._limit = limit
        self._size = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._stream = masks.stream()
        self._store("")

    def write(self, data: bytes) -> None:
        self._store(self._stream.feed(self._decoder.decode(data)))

    def close(self) -> None:
        self._store(self._stream.feed(self._decoder.decode(b"", final=True)) + self._stream.flush())

    def _store(self, text: str) -> None:
        if restart := self._size > self._limit:
            self._size, text = 0, "[earlier output dropped]\n" + text
        try:
            with self.path.open("wb" if restart else "ab") as file:
                self._size += file.write(text.encode())
        except OSError:
            self.complete = False


def _ends(text: bytes, size: int) -> tuple[bytes, bytes]:
    """Its head and its tail, of whole lines. Only a line that is longer than `size` is cut in two."""
    head_end = text.rfind(b"\n", 0, size) + 1
    tail_start = text.find(b"\n", len(text) - size - 1) + 1 or len(text)
    if text.find(b"\n", head_end, head_end + size) < 0:
        head_end = size
    if text.rfind(b"\n", max(tail_start - size - 1, 0), tail_start - 1) < 0:
        tail_start = len(text) - size
    return text[:head_end], text[tail_start:]


class Capture:
    """One output stream, in constant memory."""

    def __init__(self, masks: Masks, shown_bytes: int) -> None:
        self._masks, self._shown_bytes = masks, shown_bytes
        self._start = bytearray()
        self._end = bytearray()
        self._total = self._newlines = 0

    def write(self, data: bytes) -> None:
        self._total += len(data)
        self._newlines += data.count(b"\n")
        self._start += data[: FILE_BYTES - len(self._start)]
        self._end += data
        del self._end[: -(_CONTEXT_BYTES + self._shown_bytes // 2)]

    def text(self, new_file: Callable[[], Path] | None) -> str:
        """All of a short output. Of a long one the head and tail, with more in a file from `new_file`."""
        kept = self._kept()
        text = self._masked(kept)
        if self._total <= self._shown_bytes or len(masked := text.encode()) <= self._shown_bytes:
            return text
        head, tail = _ends(masked, self._shown_bytes // 2)
        newlines = masked.count(b"\n") + self._newlines - kept.count(b"\n")
        total = newlines if masked.endswith(b"\n") else newlines + 1
        first = head.count(b"\n") + 1
        last = newlines - tail.count(b"\n") + (0 if masked.endswith(b"\n" + tail) else 1)
        lines = f"line {first}" if first == last else f"lines {first}-{last}"
        part = "" if head.endswith(b"\n") and masked.endswith(b"\n" + tail) else "part of "
        notice = (
            f"{part}{lines} of {total}, "
            f"{max(self._total - len(head) - len(tail), 0)} of {self._total} bytes cut"
        )
        select = f"sed -n '{first},{last}p'"
        how = f"to see them, pipe the command through {select}"
        with contextlib.suppress(OSError):
            if new_file and (log := self._spill(new_file())).complete:
                held = "the whole output" if self._total <= FILE_BYTES else f"the first {FILE_BYTES} bytes"
                how = f"read them with {select} {shlex.quote(str(log.path))} or search {held} in {log.path}"
        opening = head.decode(errors="ignore").removesuffix("\n")
        return f"{opening}\n[... {notice}; {how} ...]\n{tail.decode(errors='ignore')}"

    @property
    def is_utf8(self) -> bool:
        """Judged by the parts that are kept. A character that was cut in two at an end does not count."""
        cut = self._total > len(self._start)
        try:
            text, used = codecs.utf_8_decode(self._start, "strict", False)
            if cut:
                codecs.utf_8_decode(self._end.lstrip(_CONTINUATION_BYTES), "strict", False)
        except UnicodeDecodeError:
            return False
        # A single odd byte after pure ASCII is more likely Latin-1 than the start of a cut character.
        return cut or len(self._start) - used != 1 or not text.isascii()

    def _kept(self) -> bytes | bytearray:
        """The start and the end joined, to be masked together: the start may hold a table's header."""
        if (missing := self._total - len(self._start)) <= len(self._end):
            return self._start + self._end[len(self._end) - missing :]
        whole_lines = self._start[: self._start.rfind(b"\n", -_CONTEXT_BYTES) + 1] or self._start + b"\n"
        return whole_lines + self._end[self._end.find(b"\n", 0, _CONTEXT_BYTES // 2) + 1 :]

    def _masked(self, data: bytes | bytearray) -> str:
        return self._masks.mask(data.decode(errors="replace"))

    def _spill(self, path: Path) -> OutputFile:
        # Replacement characters can triple the size.
        log = OutputFile(path, self._masks, limit=4 * FILE_BYTES)
        for at in range(0, len(self._start), _CONTEXT_BYTES):
            log.write(bytes(self._start[at : at + _CONTEXT_BYTES]))
        log.close()
        return log
