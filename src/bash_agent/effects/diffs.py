"""Unified diffs of text files, for a preview and for past steps."""

import contextlib
import difflib
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from bash_agent.effects import places
from bash_agent.effects.changes import Change
from bash_agent.effects.versions import read_start

if TYPE_CHECKING:
    from bash_agent.effects.layers import LayerReader

_MAX_FILES = 100
MAX_FILE_BYTES = 1 << 20
_MAX_TOTAL_BYTES = 8 << 20
_MAX_TEXTS_BYTES = 1 << 20
_MAX_COMPARED_LINES = 2000  # difflib takes quadratic time or worse
_MAX_WHOLE_LINES = 20_000
_MIN_FILE_LINES = 200
_MAX_LINES = 2000
_MAX_LINE_LENGTH = 500
_CONTEXT = 3


class Edit(NamedTuple):
    """The two sides of a change. None for what was not read."""

    old_name: str
    new_name: str
    old: bytes | None
    new: bytes | None
    path: str = ""


class Texts(NamedTuple):
    """A whole file before and after, for an editor to compare. None where it does not exist."""

    path: str
    old: str | None
    new: str | None


def collect_edits(changes: Sequence[Change], layers: "LayerReader", workspace: str) -> list[Edit]:
    edits: list[Edit] = []
    room = _MAX_TOTAL_BYTES
    # Edits to what exists say most, so they get the room first.
    for change in sorted(changes, key=lambda change: change.kind != "modified" and not change.overwrites):
        if change.is_folder or change.is_folded(workspace) or (change.source and not change.overwrites):
            continue
        path, name = change.path, places.shown(change.path, workspace).lstrip("/")
        old = None if change.kind == "created" else layers.before[path]
        new = None if change.kind == "deleted" else layers.after[path]
        if not all(version.is_file for version in (old, new) if version):
            continue
        sizes = [version.size for version in (old, new) if version]
        names = f"a/{name}" if old else "/dev/null", f"b/{name}" if new else "/dev/null"
        if len(edits) >= _MAX_FILES or max(sizes) > min(room, MAX_FILE_BYTES):
            edits.append(Edit(*names, None, None, path))
            continue
        old_text = read_start(path, MAX_FILE_BYTES) if old else b""
        new_text = read_start(layers.copies[path], MAX_FILE_BYTES) if new else b""
        if old_text != new_text:
            room -= sum(sizes)
            edits.append(Edit(*names, old_text, new_text, path))
    return edits


def whole_texts(edits: Sequence[Edit]) -> list[Texts]:
    """Those of the edits that are UTF-8 text, as far as there is room."""
    texts, room = [], _MAX_TEXTS_BYTES
    for edit in edits:
        if edit.old is None or edit.new is None or len(both := edit.old + edit.new) > room or b"\0" in both:
            continue
        with contextlib.suppress(UnicodeDecodeError):
            old = None if edit.old_name == "/dev/null" else edit.old.decode()
            new = None if edit.new_name == "/dev/null" else edit.new.decode()
            texts.append(Texts(edit.path, old, new))
            room -= len(both)
    return texts


def unified_diff(edits: Sequence[Edit], *, whole: bool = False) -> str:
    """Cut to a size that can be read at a question, unless `whole`."""
    lines: list[str] = []
    share = max(_MIN_FILE_LINES, _MAX_LINES // max(len(edits), 1))
    for number, edit in enumerate(edits):
        if not whole and (len(lines) > _MAX_LINES or number >= _MAX_FILES):
            lines.append(f"... and {len(edits) - number} more files")
            break
        body = list(_hunks(edit, _MAX_WHOLE_LINES if whole else _MAX_COMPARED_LINES))
        if not whole and len(body) > share:
            signs = [line[0] for line in body[share:]]
            body[share:] = [f"... {len(signs)} more lines (+{signs.count('+')} -{signs.count('-')})"]
        # A newline in a name must not pass for a line of the diff.
        lines += [header.replace("\n", "\\n") for header in (f"--- {edit.old_name}", f"+++ {edit.new_name}")]
        lines += [
            line if whole or len(line) <= _MAX_LINE_LENGTH else line[:_MAX_LINE_LENGTH] + "..."
            for line in body
        ]
    return "".join(f"{line}\n" for line in lines)


def sketch(old: str, new: str) -> str:
    """Two texts as the lines of one hunk, with all that they share as context."""
    sides = [
        [line.removesuffix("\n") for line in _lines(text.encode(errors="replace"))] for text in (old, new)
    ]
    if not sides[0] or max(map(len, sides)) > _MAX_COMPARED_LINES or sides[0] == sides[1]:
        return "\n".join([*(f"-{line}" for line in sides[0]), *(f"+{line}" for line in sides[1])])
    return "\n".join([*difflib.unified_diff(sides[0], sides[1], n=_MAX_COMPARED_LINES)][3:])


def _lines(content: bytes) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", content.decode(errors="replace"))


def _hunks(edit: Edit, max_lines: int) -> Iterator[str]:
    if edit.old is None or edit.new is None:
        yield "(too large to compare, or unreadable)"
        return
    if b"\0" in edit.old or b"\0" in edit.new:
        yield "(binary content)"
        return
    old, new = _lines(edit.old), _lines(edit.new)
    common = next(
        (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new))
    )
    start = max(common - _CONTEXT, 0)
    end = start + max_lines
    for line in list(difflib.unified_diff(old[start:end], new[start:end], n=_CONTEXT))[2:]:
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line)
        yield line.removesuffix("\n")
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"
    if old[end:] != new[end:]:
        yield f"... not compared after line {end}"
