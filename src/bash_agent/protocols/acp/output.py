"""A running command's latest output, for its tool call."""

import codecs
import time
from collections import defaultdict
from collections.abc import Callable

from bash_agent.policy.secrets import Masker
from bash_agent.shell.interfaces import Stream, Watcher
from bash_agent.ui.text import harmless_output

_SHOWN_CHARS = 4000
_SECONDS_BETWEEN = 0.25
# Masking all of a flood would slow the command. A secret is known by the text around it, so far more is
# masked than is shown.
_MASKED_BYTES = 2**17


class _Channel:
    def __init__(self, masker: Masker) -> None:
        self._decoder, self._masks = codecs.getincrementaldecoder("utf-8")("replace"), masker.stream()
        self._unread = bytearray()

    def write(self, data: bytes) -> None:
        self._unread += data
        if len(self._unread) > _MASKED_BYTES:
            del self._unread[:-_MASKED_BYTES]
            self._masks.feed("\n")  # drops a line whose end is lost, as it may hold half a secret

    def read(self) -> str:
        """An unfinished line waits for its end."""
        data, self._unread = self._unread, bytearray()
        return self._masks.feed(self._decoder.decode(data))


class OutputTail(Watcher):
    """Each update replaces the last, and the result replaces them all."""

    def __init__(self, masker: Masker, show: Callable[[str], None]) -> None:
        self._masker, self._show = masker, show
        self.clear()

    def clear(self) -> None:
        """Not in `begin`, which is called again when a command goes on after a question."""
        self._channels: dict[Stream, _Channel] = defaultdict(lambda: _Channel(self._masker))
        self._text, self._due = "", time.monotonic() + _SECONDS_BETWEEN

    def output(self, stream: Stream, data: bytes) -> None:
        self._channels[stream].write(data)

    def tick(self) -> None:
        if time.monotonic() < self._due:
            return
        if new := "".join(channel.read() for channel in self._channels.values()):
            self._text = (self._text + new)[-_SHOWN_CHARS - 1 :]
            text = self._text
            if len(text) > _SHOWN_CHARS:
                text = "[...]\n" + (text.partition("\n")[2] or text)
            self._show(harmless_output(text).rstrip())
        self._due = time.monotonic() + _SECONDS_BETWEEN
