"""Splitting terminal input into keys, and editing a line with them while the prompt is not shown.

prompt-toolkit's `Vt100Parser` only knows a table of sequences. It reports any other, such as a keypad key or
a focus event, as Escape followed by text, which here would stop the turn and type that text. It also does not
tell whether it is in the middle of a key or a paste. `KeyReader` therefore goes by the sequences' grammar.
"""

import re

from prompt_toolkit.document import Document
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.keys import Keys

ESCAPE, ENTER = "\x1b", ("\r", "\n")
SHIFT_ENTER = ("\x1b[27;2;13~", "\x1b[13;2u")
SHIFT_TAB = "\x1b[Z"
PASTE_ON, PASTE_OFF = "\x1b[?2004h", "\x1b[?2004l"
_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_KEY = re.compile(
    r"""(?sx) \x1b\[200~ .*? \x1b\[201~
    | (?!\x1b\[200~) \x1b{1,2} (?: \[\[?+ [0-?]* [ -/]* [@-~] | O. | [^\[O\x1b] )
    | [^\x1b]"""
)


class KeyReader:
    """Cuts what arrives into characters, escape sequences and pastes."""

    def __init__(self) -> None:
        self._held = ""

    @property
    def is_pending(self) -> bool:
        return bool(self._held)

    @property
    def is_ambiguous(self) -> bool:
        """Whether it holds an escape that is either the Esc key or the start of a sequence."""
        return self.is_pending and not self._held.startswith(_PASTE_START)

    def feed(self, text: str) -> list[str]:
        # Only the new part is searched, or a long paste would take quadratic time.
        searched = max(len(self._held) - len(_PASTE_END), 0)
        text = self._held + text
        if text.startswith(_PASTE_START) and _PASTE_END not in text[searched:]:
            self._held = text
            return []
        keys, at = [], 0
        while match := _KEY.match(text, at):
            keys.append(match[0])
            at = match.end()
        self._held = text[at:]
        return keys

    def flush(self) -> list[str]:
        """Call after a timeout. Bare escapes are the Esc key, and an unfinished sequence is dropped."""
        held, self._held = self._held, ""
        if held.startswith(_PASTE_START):
            return [held + _PASTE_END]
        return [ESCAPE] if held == ESCAPE or held.startswith(2 * ESCAPE) else []


def as_paste(text: str) -> str:
    return _PASTE_START + text + _PASTE_END


def pasted(key: str) -> str | None:
    if not key.startswith(_PASTE_START):
        return None
    return re.sub(r"\r\n?", "\n", key[len(_PASTE_START) : -len(_PASTE_END)])


class TypedLine:
    """A line with the most common of the prompt's editing keys."""

    def __init__(self) -> None:
        self.text, self.cursor = "", 0

    def take(self) -> str:
        text, self.text, self.cursor = self.text, "", 0
        return text

    def insert(self, text: str) -> None:
        self.text = self.text[: self.cursor] + text + self.text[self.cursor :]
        self.cursor += len(text)

    def press(self, key: str) -> None:
        if len(key) == 1 and key >= " " and key != "\x7f":
            self.insert(key)
        elif (text := pasted(key)) is not None:
            self.insert(text)
        elif key in (*SHIFT_ENTER, *(ESCAPE + each for each in ENTER)):
            self.insert("\n")
        else:
            self._edit(ANSI_SEQUENCES.get(key, key))

    def _edit(self, name: object) -> None:
        here = Document(self.text, self.cursor)
        match name:
            case Keys.Left:
                self.cursor = max(self.cursor - 1, 0)
            case Keys.Right:
                self.cursor = min(self.cursor + 1, len(self.text))
            case Keys.ControlLeft | "\x1bb":
                self.cursor += here.find_previous_word_beginning() or 0
            case Keys.ControlRight | "\x1bf":
                self.cursor += here.find_next_word_ending() or 0
            case Keys.Home | Keys.ControlA:
                self.cursor = 0
            case Keys.End | Keys.ControlE:
                self.cursor = len(self.text)
            case Keys.Backspace:
                self._delete(-1)
            case Keys.Delete | Keys.ControlD:
                self._delete(1)
            case Keys.ControlW | "\x1b\x7f":
                self._delete(here.find_start_of_previous_word(WORD=True) or -self.cursor)
            case Keys.ControlU:
                self._delete(-self.cursor)
            case Keys.ControlK:
                self._delete(len(self.text))

    def _delete(self, count: int) -> None:
        start, end = sorted((self.cursor, max(self.cursor + count, 0)))
        self.text, self.cursor = self.text[:start] + self.text[end:], start
