"""How the text of files changes, line by line."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from bash_agent.changes.delta import Delta
from bash_agent.changes.matching import shared_lines
from bash_agent.changes.summary import is_folded
from bash_agent.core import Change, Diff, Hunk

_MAX_FILE_BYTES = 1 << 20
_CONTEXT = 3
# A preview is cut to a size that can be read at a question.
_MAX_FILES = 100
_MAX_TOTAL_BYTES = 8 << 20
_MAX_TEXTS_BYTES = 1 << 20
_MAX_LINES, _MIN_FILE_LINES, _GLIMPSE_LINES = 2000, 200, 5
_MAX_LINE_LENGTH = 500
_UNREAD = Diff(missing="unread")


def with_whole_diffs(changes: Sequence[Change], delta: Delta, workspace: str) -> list[Change]:
    """Each change to a file's content gets a diff that `patch` could apply."""

    def diff_of(change: Change) -> Diff | None:
        contents = _read(change, delta, _MAX_FILE_BYTES)
        if contents and contents[0] == contents[1] and change.kind not in ("created", "deleted"):
            return None
        return _diff(*contents) if contents else _UNREAD

    return [
        replace(each, diff=diff_of(each)) if _has_diff(each, delta, workspace) else each for each in changes
    ]


def with_short_diffs(changes: Sequence[Change], delta: Delta, workspace: str) -> list[Change]:
    """The same within the limits of a preview."""
    diffs: dict[Change, Diff] = {}
    room, room_for_texts = _MAX_TOTAL_BYTES, _MAX_TEXTS_BYTES
    for change in edits_first(each for each in changes if _has_diff(each, delta, workspace)):
        if len(diffs) >= _MAX_FILES:
            diffs[change] = Diff(missing="skipped")
        elif not (contents := _read(change, delta, min(room, _MAX_FILE_BYTES))):
            diffs[change] = _UNREAD
        elif contents[0] != contents[1]:
            diffs[change], size = _diff(*contents), sum(map(len, contents))
            room -= size
            if size <= room_for_texts and not diffs[change].missing:
                with contextlib.suppress(UnicodeDecodeError):
                    diffs[change] = replace(diffs[change], texts=(contents[0].decode(), contents[1].decode()))
                    room_for_texts -= size
    share, used = max(_MIN_FILE_LINES, _MAX_LINES // max(len(diffs), 1)), 0
    for change, diff in diffs.items():
        diffs[change] = diff = _shortened(diff, _GLIMPSE_LINES if used > _MAX_LINES else share)
        used += 2 + sum(1 + len(hunk.lines) for hunk in diff.hunks)
    return [replace(each, diff=diffs[each]) if each in diffs else each for each in changes]


def edits_first(changes: Iterable[Change]) -> list[Change]:
    """Edits to what exists say most."""
    return sorted(changes, key=lambda change: change.kind != "modified" and not change.overwrites)


def without_diffs(changes: Iterable[Change]) -> tuple[Change, ...]:
    return tuple(replace(each, diff=None) if each.diff else each for each in changes)


def masked(diff: Diff, mask: Callable[[str], str]) -> Diff:
    """Its lines are masked together, since a key may span several."""
    lines = [line[1:] for hunk in diff.hunks for line in hunk.lines]
    safe = mask("\n".join(lines)).split("\n") if lines else []
    if len(safe) != len(lines):
        return Diff(missing="secret")
    texts = iter(safe)
    hunks = (replace(hunk, lines=tuple(line[:1] + next(texts) for line in hunk.lines)) for hunk in diff.hunks)
    return replace(diff, hunks=tuple(hunks), texts=None, rows=tuple(map(mask, diff.rows)))


def _sizes(change: Change, delta: Delta) -> Iterator[int | None]:
    """On each side that has the path. None for what is no file."""
    for side, absent in ((delta.before, "created"), (delta.after, "deleted")):
        if change.kind != absent:
            yield side[change.path].size if side[change.path].is_file else None


def _has_diff(change: Change, delta: Delta, workspace: str) -> bool:
    keeps_content = change.kind in ("modified", "moved") and not (change.is_rewritten or change.overwrites)
    has_rows = change.impact and not change.impact.caveats  # they are its diff, if any differ
    return not (keeps_content or has_rows or is_folded(change, workspace) or None in _sizes(change, delta))


def _read(change: Change, delta: Delta, limit: int) -> tuple[bytes, bytes] | None:
    path = change.path
    if max(size or 0 for size in _sizes(change, delta)) > limit or not delta.knows_new_content(path):
        return None
    old = b"" if change.kind == "created" else delta.read(path, _MAX_FILE_BYTES, new=False)
    new = b"" if change.kind == "deleted" else delta.read(path, _MAX_FILE_BYTES, new=True)
    return None if old is None or new is None else (old, new)


def _shortened(diff: Diff, room: int) -> Diff:
    """To `room` lines, of which each hunk's header takes one."""
    hunks: list[Hunk] = []
    left_out: list[str] = []
    for hunk in diff.hunks:
        kept = hunk.lines[: max(room - 1, 0)]
        if room > 0:
            hunks.append(replace(hunk, lines=kept))
        else:
            left_out.append("@")
        left_out += (line[0] for line in hunk.lines[len(kept) :])
        room -= 1 + len(hunk.lines)
    is_long = any(len(line) > _MAX_LINE_LENGTH for hunk in hunks for line in hunk.lines)
    return replace(
        diff,
        hunks=tuple(replace(hunk, lines=tuple(map(clipped, hunk.lines))) for hunk in hunks),
        lines_left_out=len(left_out),
        added_left_out=left_out.count("+"),
        removed_left_out=left_out.count("-"),
        has_clipped_lines=is_long,
    )


def clipped(text: str, most: int = _MAX_LINE_LENGTH) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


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


def _diff(old: bytes, new: bytes) -> Diff:
    if b"\0" in old or b"\0" in new:
        return Diff(missing="binary")
    return Diff(tuple(_hunks(_lines(old), _lines(new))))


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[Hunk]:
    groups: list[list[_Gap]] = []
    for gap in _gaps(old, new):
        if not groups or gap.old_start - groups[-1][-1].old_end > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(gap)
    for gaps in groups:
        first, last = gaps[0], gaps[-1]
        above, below = min(_CONTEXT, first.old_start), min(_CONTEXT, len(old) - last.old_end)
        start, end = first.old_start - above, last.old_end + below
        lines = []
        for line in _signed(old, new, gaps, start, end):
            lines.append(line.removesuffix(b"\n").decode(errors="replace"))
            if not line.endswith(b"\n"):
                lines.append("\\ No newline at end of file")
        new_start = first.new_start - above
        yield Hunk(start, end - start, new_start, last.new_end + below - new_start, tuple(lines))
