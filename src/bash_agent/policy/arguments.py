"""Words after expansion, as far as they can be known without running anything.

One of three marker characters stands for a part that is not known: `a$x` may become `a` + `UNKNOWN`.
They are lone surrogates, which no command can hold and no file name decodes to.
"""

import re
from dataclasses import dataclass

UNKNOWN = "\ud800"
"""Any text."""
PLAIN = "\ud801"
"""Any text that does not start with a dash."""
NUMBER = "\ud802"
"""Digits, or nothing."""

ORDINARY_FILE = f"./{PLAIN}{NUMBER}"
"""One of many matches of a glob, none of which is a secret file or looks like an option."""
PIPE = "/dev/fd/63"
"""What a process substitution expands to."""

_MARKS = re.compile(f"[{UNKNOWN}{PLAIN}{NUMBER}]+")
_NUMERIC = re.compile(rf"\s*+[-+]?[0-9{NUMBER}]*\s*")


@dataclass(frozen=True)
class Arg:
    text: str
    many: bool = False
    """Stands for any number of words of this form."""
    pattern: str = ""
    """The glob that it came from."""
    covers: str = ""
    """A folder whose whole content this word and its siblings name, as `dir/*` does."""

    @property
    def known(self) -> bool:
        return is_known(self.text)

    @property
    def may_be_option(self) -> bool:
        return may_start_with_dash(self.text)

    def __str__(self) -> str:
        return shown(self.pattern or self.text)


ANY_WORDS = Arg(UNKNOWN, many=True)


def is_known(text: str) -> bool:
    return not _MARKS.search(text)


def is_numeric(text: str) -> bool:
    return bool(_NUMERIC.fullmatch(text))


def may_start_with_dash(text: str) -> bool:
    return text.lstrip(PLAIN + NUMBER).startswith(("-", UNKNOWN))


def with_marks_as(text: str, replacement: str) -> str:
    return _MARKS.sub(replacement, text)


def known_start(text: str) -> str:
    """The text before the first marker."""
    return _MARKS.split(text)[0]


def either(first: str, second: str) -> str:
    """The most specific text, with markers, that covers both values."""
    if first == second:
        return first
    if is_numeric(first) and is_numeric(second):
        return NUMBER
    return UNKNOWN if may_start_with_dash(first) or may_start_with_dash(second) else PLAIN


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def shown(text: str) -> str:
    """`text` made short and printable, to be quoted in a verdict's reason."""
    text = printable(with_marks_as(text[-200:], "..."))
    return text if len(text) <= 50 else "..." + text[-47:]
