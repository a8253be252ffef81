"""Diffs on the screen: whole, or at a glance."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from bash_agent.core import Change, Diff
from bash_agent.ui.screen import Screen
from bash_agent.ui.text import exact, one_line
from bash_agent.wording.effects import diff_lines, unified_diff

GLANCE_ROWS = 20
# Red is kept for what is lost.
_STYLES = {"+": "green", "-": "magenta", "@": "cyan"}


class Line(NamedTuple):
    text: str
    """Starts with the diff's own +, - or space."""
    number: int | None = None


def numbered(diff: Diff) -> Iterator[Line]:
    """A removed line has its old number, and any other its new one."""
    for hunk in diff.hunks:
        old, new = hunk.old_start, hunk.new_start
        for text in hunk.lines:
            if text.startswith((" ", "-")):
                old += 1
            if text.startswith((" ", "+")):
                new += 1
            yield Line(text, None if text.startswith("\\") else old if text.startswith("-") else new)


def coloured_diff(changes: Sequence[Change], workspace: str) -> Iterator[Text]:
    for text, is_header in diff_lines(changes, workspace):
        yield Text(exact(text), "bold" if is_header else _STYLES.get(text[:1], ""))


def show_diff(screen: Screen, changes: Sequence[Change], workspace: str) -> None:
    if screen.console.is_terminal:
        screen.rows(coloured_diff(changes, workspace))
    else:  # as it is, so that `patch` can apply it
        screen.console.file.write(unified_diff(changes, workspace))


def diff_rows(lines: Sequence[Line], context: int | None = None) -> Iterator[Text]:
    """With `context`, only so many unchanged lines beside each changed one."""
    if context is not None:
        changed = [n for n, line in enumerate(lines) if line.text.startswith(("+", "-"))]
        near = {each for n in changed for each in range(n - context, n + context + 1)}
        lines = [line for n, line in enumerate(lines) if n in near]
    is_crlf = all(line.text.endswith("\r") for line in lines if not line.text.startswith("\\"))
    digits = max((len(str(line.number or "")) for line in lines), default=0)
    for text, number in lines:
        body = exact(text.removesuffix("\r") if is_crlf else text).expandtabs(4)
        margin = f"    {number or '':>{digits}}{' ' if digits else ''}"
        row = Text.assemble((margin, "dim"), (body, _STYLES.get(text[:1], "dim")))
        if text.startswith(("+", "-")):  # or a change of trailing blanks would look like none
            row.stylize("reverse", len(margin) + len(body.rstrip(" ")))
        yield row


def at_a_glance(files: Sequence[tuple[str, Sequence[Line]]], width: int) -> list[Text] | None:
    """Each file has a heading, which may be empty. None if they take too many rows."""
    for context in (2, 1, 0):
        shown: list[Text] = []
        for heading, lines in files:
            if heading:
                shown.append(Text(f"    {one_line(heading)}", "bold"))
            shown += diff_rows(lines, context)
        if sum(max(line.cell_len - 1, 0) // width + 1 for line in shown) <= GLANCE_ROWS:
            return shown
    return None
