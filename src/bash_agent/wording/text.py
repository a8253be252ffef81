"""Rows, and the words for numbers, lists and paths."""

import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

Tone = Literal["plain", "quiet", "new", "move", "caution", "steering", "danger", "loss"]
"""Colour is never the only sign: the words of a `loss` are in capitals."""


class Row(NamedTuple):
    """A sentence, or a label with its items, of which a front end may show as many as fit."""

    text: str
    tone: Tone = "plain"
    items: Sequence[str] = ()
    is_list: bool = False
    """Each item is to have a line of its own."""
    depth: int = 0
    """1 under a heading."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.{int(unit != 'B' and size < 9.95)}f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def format_dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${max(amount, 0.0001):.4f}"


def first_few(names: Sequence[str], most: int) -> str:
    """Such as "a, b and 3 more"."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def first_lines(lines: Sequence[str], most: int) -> list[str]:
    """The same, where each has a line of its own."""
    return [*lines[:most], f"and {len(lines) - most:,} more"] if len(lines) > most else [*lines]


def near(path: str, workspace: str = "") -> str:
    """Relative inside the workspace, with a tilde elsewhere in the home folder, and else absolute."""
    if workspace and path != workspace and path.startswith(inside := workspace.rstrip("/") + "/"):
        return path.removeprefix(inside)
    home = os.path.expanduser("~").rstrip("/")
    return f"~{path.removeprefix(home)}" if home and f"{path}/".startswith(f"{home}/") else path
