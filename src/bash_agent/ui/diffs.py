"""Diffs on the screen: whole, or at a glance."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from bash_agent.changes.summary import is_folded
from bash_agent.core import Change, Diff
from bash_agent.ui.screen import Screen, rows_taken
from bash_agent.ui.text import exact, one_line
from bash_agent.wording.changes import change_rows
from bash_agent.wording.effects import diff_lines, line_counts, say_stat, stat_name, unified_diff

# Red is kept for what is lost.
_STYLES = {"+": "green", "-": "magenta", "@": "cyan"}


class Line(NamedTuple):
    text: str
    """Starts with the diff's own +, - or space."""
    number: int | None = None


File = tuple[str, Sequence[Line]]
"""With its heading, which may be empty."""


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


def print_diff(screen: Screen, changes: Sequence[Change], workspace: str) -> None:
    lines = diff_lines(changes, workspace)
    screen.lines(
        (exact(text), "bold" if is_header else _STYLES.get(text[:1], "")) for text, is_header in lines
    )


def show_diff(screen: Screen, changes: Sequence[Change], workspace: str) -> None:
    if screen.console.is_terminal:
        print_diff(screen, changes, workspace)
    else:  # as it is, so that `patch` can apply it
        screen.console.file.write(unified_diff(changes, workspace))


def show_stat(
    screen: Screen, changes: Sequence[Change], patches: Sequence[Change], workspace: str, *, past: bool
) -> None:
    """A line for each file. `patches` have the diffs. What git did and generated files stay in words."""
    diffs = {each.path: each.diff for each in patches if each.diff}
    folded = [each for each in changes if is_folded(each, workspace)]
    files = [replace(each, diff=diffs.get(each.path)) for each in changes if not is_folded(each, workspace)]
    screen.rows(_stat_lines(files, workspace, screen.console.width))
    screen.rows(change_rows(folded, workspace, past=past))


def _stat_lines(changes: Sequence[Change], workspace: str, width: int) -> Iterator[Text]:
    names = [one_line(stat_name(change, workspace)) for change in changes]
    column = min(max(map(cell_len, names), default=0), width // 2)
    for name, change in zip(names, changes, strict=True):
        line = Text(f"  {name}{' ' * (column - cell_len(name))} |")
        for sign, count in zip("+-", line_counts(change.diff), strict=True) if change.diff else ():
            line.append(f" {sign}{count}" if count else "", _STYLES[sign])
        yield line.append(f" {words}" if (words := say_stat(change)) else "")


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


def at_a_glance(files: Sequence[File], width: int, room: int) -> list[Text] | None:
    """Every changed line, with as much context as fits. None if they take over `room` rows."""
    if sum(len(_signed(lines, sign)) for _, lines in files for sign in "-+") > room:
        return None
    for context in (2, 1, 0):
        shown = [row for file in files for row in _file_rows(file, context)]
        if _height(shown, width) <= room:
            return shown
    return None


def first_changes(files: Sequence[File], width: int, room: int) -> list[Text]:
    """The files take turns at giving a removed and an added line, so that each shows its old and its new."""
    pairs = [[*zip_longest(*(_signed(lines, sign) for sign in "-+"))] for _, lines in files]
    kept: dict[int, list[int]] = {}
    full: set[int] = set()
    for turn in range(room):
        for number, (heading, lines) in enumerate(files):
            if number in full or turn >= len(pairs[number]):
                continue
            more = sorted([*kept.get(number, ()), *(at for at in pairs[number][turn] if at is not None)])
            rows, before = (
                _height(_file_rows((heading, [lines[at] for at in each])), width) if each else 0
                for each in (more, kept.get(number))
            )
            if rows - before <= room:
                kept[number], room = more, room - (rows - before)
            else:
                full.add(number)
    chosen = ((files[number][0], [files[number][1][at] for at in kept[number]]) for number in sorted(kept))
    return [row for file in chosen for row in _file_rows(file)]


def _signed(lines: Sequence[Line], sign: str) -> list[int]:
    return [at for at, line in enumerate(lines) if line.text.startswith(sign)]


def _file_rows(file: File, context: int | None = None) -> list[Text]:
    heading, lines = file
    return [*([Text(f"    {one_line(heading)}", "bold")] if heading else []), *diff_rows(lines, context)]


def _height(rows: Sequence[Text], width: int) -> int:
    return sum(rows_taken(row.plain, width) for row in rows)
