"""Unified diffs of text files, for a preview and for past steps."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from bash_agent.changes import places
from bash_agent.changes.change import Change
from bash_agent.changes.matching import shared_lines

if TYPE_CHECKING:
    from bash_agent.sandbox.layers import LayerReader

_MAX_FILES = 100
MAX_FILE_BYTES = 1 << 20
_MAX_TOTAL_BYTES = 8 << 20
_MAX_TEXTS_BYTES = 1 << 20
_MIN_FILE_LINES = 200
_MAX_LINES = 2000
_GLIMPSE_LINES = 5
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
        if change.kind == "modified" and not change.is_rewritten:
            continue
        path, name = change.path, places.shown(change.path, workspace).lstrip("/")
        old = None if change.kind == "created" else layers.before[path]
        new = None if change.kind == "deleted" else layers.after[path]
        if not all(version.is_file for version in (old, new) if version):
            continue
        sizes = [version.size for version in (old, new) if version]
        names = f"a/{name}" if old else "/dev/null", f"b/{name}" if new else "/dev/null"
        is_unknown = path in layers.rewritten_stand_ins
        if is_unknown or len(edits) >= _MAX_FILES or max(sizes) > min(room, MAX_FILE_BYTES):
            edits.append(Edit(*names, None, None, path))
            continue
        old_text = layers.read(path, MAX_FILE_BYTES, new=False) if old else b""
        new_text = layers.read(path, MAX_FILE_BYTES, new=True) if new else b""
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
        if not whole and number >= _MAX_FILES:
            lines.append(f"... and {len(edits) - number} more files")
            break
        if len(lines) > _MAX_LINES:  # the remaining files still give their counts
            share = _GLIMPSE_LINES
        body = list(_hunks(edit))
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
    before, after = (
        [line.removesuffix(b"\n") for line in _lines(text.encode(errors="replace"))] for text in (old, new)
    )
    gaps = [_Gap(0, len(before), 0, len(after))] if before == after else _gaps(before, after)
    return b"\n".join(_signed(before, after, gaps, 0, len(before))).decode()


class _Gap(NamedTuple):
    """A run of old lines, and the new ones in its place. Either may be empty."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def _lines(content: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def _gaps(old: list[bytes], new: list[bytes]) -> list[_Gap]:
    gaps, old_start, new_start = [], 0, 0
    for old_end, new_end in [*shared_lines(old, new), (len(old), len(new))]:
        if old_start < old_end or new_start < new_end:
            gaps.append(_Gap(old_start, old_end, new_start, new_end))
        old_start, new_start = old_end + 1, new_end + 1
    return gaps


def _signed(old: list[bytes], new: list[bytes], gaps: list[_Gap], start: int, end: int) -> list[bytes]:
    """The old lines from `start` to `end`, with the changes among them."""
    lines: list[bytes] = []
    for gap in gaps:
        lines += [b" " + line for line in old[start : gap.old_start]]
        lines += [b"-" + line for line in old[gap.old_start : gap.old_end]]
        lines += [b"+" + line for line in new[gap.new_start : gap.new_end]]
        start = gap.old_end
    return lines + [b" " + line for line in old[start:end]]


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + 1 if end > start else start},{end - start}"


def _hunks(edit: Edit) -> Iterator[str]:
    if edit.old is None or edit.new is None:
        yield "(too large to compare, or unreadable)"
        return
    if b"\0" in edit.old or b"\0" in edit.new:
        yield "(binary content)"
        return
    old, new = _lines(edit.old), _lines(edit.new)
    hunks: list[list[_Gap]] = []
    for gap in _gaps(old, new):
        if not hunks or gap.old_start - hunks[-1][-1].old_end > 2 * _CONTEXT:
            hunks.append([])
        hunks[-1].append(gap)
    for gaps in hunks:
        first, last = gaps[0], gaps[-1]
        above, below = min(_CONTEXT, first.old_start), min(_CONTEXT, len(old) - last.old_end)
        start, end = first.old_start - above, last.old_end + below
        yield f"@@ -{_span(start, end)} +{_span(first.new_start - above, last.new_end + below)} @@"
        for line in _signed(old, new, gaps, start, end):
            yield line.removesuffix(b"\n").decode(errors="replace")
            if not line.endswith(b"\n"):
                yield "\\ No newline at end of file"
