"""Noticing that a reply has got stuck, and writes the same words over and over."""

import re

from bash_agent.model.text_calls import OPENER

_TIMES = 6
_LONGEST_UNIT = 600
_LEAST_LETTERS = 6
"""Different ones, so that a ruler or a row of zeros does not count."""
_CHECK_EVERY = 50
_CALL = re.compile(OPENER.pattern + r'|\{\s*"(tool|name)"')
_FENCE = re.compile(r"(?m)^ {0,3}```+(.*)$")


class Repetition:
    """Follows one text as it arrives."""

    def __init__(self, least_chars: int) -> None:
        """A run of repeats counts once it is `least_chars` long."""
        self._least_chars = least_chars
        self._pieces: list[str] = []
        self._tail, self._unchecked = "", 0
        self._check_every = _CHECK_EVERY

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def is_stuck_after(self, piece: str) -> bool:
        self._pieces.append(piece)
        self._tail = (self._tail + piece)[-max(_TIMES * _LONGEST_UNIT, self._least_chars) :]
        self._unchecked += len(piece)
        if self._unchecked < self._check_every:
            return False
        self._unchecked = 0
        if not self._ends_in_repeats():
            return False
        text = self.text
        self._check_every = max(_CHECK_EVERY, len(text) // 20)  # the next test reads the whole text
        return not _ends_in_data(text)

    def _ends_in_repeats(self) -> bool:
        tail = self._tail
        # The unit's length is the distance to an earlier copy of the last few characters.
        ending, before = tail[-12:], len(tail) - 1
        while (start := tail.rfind(ending, max(len(tail) - _LONGEST_UNIT - len(ending), 0), before)) >= 0:
            unit = len(tail) - len(ending) - start
            length = max(_TIMES * unit, self._least_chars)
            if len(tail) >= length and tail[-length:-unit] == tail[unit - length :]:
                return len(set(filter(str.isalpha, tail[-unit:]))) >= _LEAST_LETTERS
            before = start + len(ending) - 1
        return False


def _ends_in_data(text: str) -> bool:
    """A file that is being written, or output that is quoted, may well repeat a line."""
    fences = list(_FENCE.finditer(text))
    if len(fences) % 2:
        return fences[-1][1].strip() not in ("bash", "sh", "shell") or "<<" in text[fences[-1].end() :]
    return bool(_CALL.search(text))
