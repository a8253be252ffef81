"""Diffs on the screen: whole, or at a glance."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rich.text import Text

from bash_agent.ui.text import counted, exact, one_line

GLANCE_ROWS = 20
# Red is kept for what is lost.
_STYLES = {"+": "green", "-": "magenta", "@": "cyan"}
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_LEFT_OUT = re.compile(r"\.\.\. \d+ more lines \(\+(\d+) -(\d+)\)")
_UNCOUNTED = ("... and ", "(too large")


class _Line(NamedTuple):
    text: str
    """Starts with the diff's own +, - or space."""
    number: int | None = None


@dataclass
class FileDiff:
    name: str
    is_new: bool = False
    is_gone: bool = False
    lines: list[_Line] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """What stands for the parts that are not shown."""
    is_among_uncounted: bool = False
    """Its diff also names files that were not compared."""

    def count(self, sign: str) -> int:
        left_out = (int(found[1 + (sign == "-")]) for found in map(_LEFT_OUT.match, self.remarks) if found)
        return sum(line.text.startswith(sign) for line in self.lines) + sum(left_out)


def _read(diff: str) -> Iterator[tuple[_Line, bool]]:
    """Each line, and whether it is in a hunk. A removed "-- comment" looks just like a file's header."""
    old = new = old_left = new_left = 0
    for text in diff.removesuffix("\n").split("\n") if diff else ():
        sign = text[:1]
        if (old_left or new_left) and sign in (" ", "+", "-"):
            yield _Line(text, old if sign == "-" else new), True
            old, old_left = old + (sign != "+"), old_left - (sign != "+")
            new, new_left = new + (sign != "-"), new_left - (sign != "-")
            continue
        if hunk := _HUNK.match(text):
            old, old_left, new, new_left = (int(number or 1) for number in hunk.groups())
        elif sign != "\\":
            old_left = new_left = 0
        yield _Line(text), False


def files_of(diff: str) -> list[FileDiff]:
    files: list[FileDiff] = []
    for line, in_hunk in _read(diff):
        if not in_hunk and line.text.startswith("--- "):
            files.append(FileDiff(line.text[6:], is_new=line.text == "--- /dev/null"))
        elif not files:
            continue
        elif in_hunk or line.text.startswith("\\"):
            files[-1].lines.append(line)
        elif line.text == "+++ /dev/null":
            files[-1].is_gone = True
        elif line.text.startswith("+++ "):
            files[-1].name = line.text[6:]
        elif line.text.startswith(("...", "(")):
            files[-1].remarks.append(line.text)
    # Each file is marked, since a caller may pass on only some of them.
    if any(remark.startswith(_UNCOUNTED) for file in files for remark in file.remarks):
        for file in files:
            file.is_among_uncounted = True
    return files


def from_sketch(sketch: str) -> FileDiff:
    return FileDiff("", lines=[*map(_Line, sketch.split("\n"))] if sketch else [])


def coloured_diff(diff: str) -> Iterator[Text]:
    for (text, _), in_hunk in _read(diff):
        is_header = not in_hunk and text.startswith(("---", "+++"))
        yield Text(exact(text), "bold" if is_header else _STYLES.get(text[:1], ""))


def rows(file: FileDiff, context: int | None = None) -> Iterator[Text]:
    """With `context`, only so many unchanged lines beside each changed one."""
    lines = file.lines
    if context is not None:
        changed = [n for n, line in enumerate(lines) if line.text.startswith(("+", "-"))]
        near = {each for n in changed for each in range(n - context, n + context + 1)}
        lines = [line for n, line in enumerate(lines) if n in near]
    is_crlf = all(line.text.endswith("\r") for line in lines if not line.text.startswith("\\"))
    digits = max((len(str(line.number or "")) for line in lines), default=0)
    for text, number in lines:
        body = exact(text.removesuffix("\r") if is_crlf else text).expandtabs(4)
        margin = f"    {number or '':>{digits}}{' ' * bool(digits)}"
        row = Text.assemble((margin, "dim"), (body, _STYLES.get(text[:1], "dim")))
        if text.startswith(("+", "-")):  # or a change of trailing blanks would look like none
            row.stylize("reverse", len(margin) + len(body.rstrip(" ")))
        yield row


def at_a_glance(files: list[FileDiff], width: int, *, named: bool) -> list[Text] | None:
    """None if it takes too many rows."""
    if any(file.remarks for file in files):
        return None
    for context in (2, 1, 0):
        shown: list[Text] = []
        for file in files:
            shown += [*[Text(f"    {one_line(file.name)}", "bold")] * named, *rows(file, context)]
        if sum(max(line.cell_len - 1, 0) // width + 1 for line in shown) <= GLANCE_ROWS:
            return shown
    return None


def extent(files: list[FileDiff]) -> str:
    """Such as "40 lines added, 2 removed"."""
    added, removed = (sum(file.count(sign) for file in files) for sign in "+-")
    is_exact = not any(file.is_among_uncounted for file in files)
    if added:
        told = f"{counted(added, 'line')} added" + f", {removed:,} removed" * bool(removed)
    else:
        told = f"{counted(removed, 'line')} removed"
    return told if is_exact else f"at least {told}"
