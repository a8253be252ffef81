"""Making any text harmless on a terminal, so that what the user reads is what is there."""

import re
import shlex
import sys
import unicodedata

from bash_agent.wording.text import near

RUB_OUT = "\ue000"
"""Stands for a backspace in the echo of the user's typing. One in ordinary output is spelled out."""
_NOT_PLAIN = re.compile(r"[^\n\t -~]")
_COLOURS = re.compile(r"\x1b\[[0-9;:]*[mK]")
_SEQUENCES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
# Emoji and several scripts need the joiners, and prose may use any kind of space.
_JOINERS = "\u200c\u200d"
_BLANK_LETTERS = "\u115f\u1160\u2800\u3164\uffa0"


def _escaped(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # a byte of a file name that is not UTF-8
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def _hides(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")


def exact(text: str) -> str:
    """For commands: every character that cannot be told from another, or from none, is spelled out."""

    def spell(match: re.Match[str]) -> str:
        unseen = _hides(match[0]) or match[0].isspace() or match[0] in _BLANK_LETTERS
        return _escaped(match[0]) if unseen else match[0]

    return _NOT_PLAIN.sub(spell, text)


def one_line(text: str) -> str:
    """For file names."""
    return exact(text).replace("\n", "\\n").replace("\t", "\\t")


def harmless(text: str) -> str:
    """For prose and output: only what could steer the terminal or reorder a line is spelled out."""
    return _NOT_PLAIN.sub(lambda m: _escaped(m[0]) if _hides(m[0]) and m[0] not in _JOINERS else m[0], text)


def tell(text: str) -> None:
    """A line on stderr, for code that has no `Screen` or should not load one."""
    print(harmless(text), file=sys.stderr, flush=True)


def harmless_output(text: str) -> str:
    """Colours are dropped. A carriage return starts a new line, and so cannot overwrite one."""
    return harmless(re.sub(r"\r+\n?", "\n", _COLOURS.sub("", text)))


def without_terminal_codes(text: str) -> str:
    if re.search(r"\x1b\[\?(1049|1047|47)[hl]", text):
        return "(a full-screen program)"
    return harmless_output(_SEQUENCES.sub("", text))


def short_path(path: str, base: str = "") -> str:
    return one_line(near(path, base))


def flags_to_reach(workspace: str, target: str, here: str | None) -> str:
    """What a suggested command needs when it is typed in `here`. Step numbers are each workspace's own."""
    flags = [] if target == "local" else ["--target", target]
    if flags or workspace != here:
        flags += ["--workspace", workspace]
    return "".join(f" {one_line(shlex.quote(word))}" for word in flags)


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: max(width - 3, 1)] + "..."
