"""Reading what a rehearsal changed from the upper layers of its overlays."""

import contextlib
import os
import stat
from collections.abc import Iterable
from typing import NamedTuple

from bash_agent.cancel import Cancel
from bash_agent.changes import places
from bash_agent.changes.delta import Delta
from bash_agent.changes.versions import Version, list_quietly, open_quietly, read_start, read_version
from bash_agent.sandbox.jail import placeholders
from bash_agent.sandbox.jail.overlays import top_mode
from bash_agent.sandbox.rehearsal import Rehearsal

_CHUNK = 1 << 20


def is_whiteout(version: Version, path: str) -> bool:
    return stat.S_ISCHR(version.mode) and os.lstat(path).st_rdev == 0


def is_opaque(folder: str) -> bool:
    """A folder made anew, which hides the real one of the same name."""
    with contextlib.suppress(OSError):
        return os.getxattr(folder, "user.overlay.opaque") == b"y"
    return False


class _Hole(NamedTuple):
    """The start of a placeholder, whose content is still that of a real file."""

    origin: str
    size: int


class OverlayDelta(Delta):
    """Every path that the rehearsal touched."""

    def __init__(self, rehearsal: Rehearsal, cancel: Cancel) -> None:
        self.before: dict[str, Version] = {}
        self.after: dict[str, Version] = {}
        self.copies: dict[str, str] = {}
        """Where the new version of each path can be read."""
        self.rewritten_placeholders: set[str] = set()
        """The command wrote into them, so that their new content is not known."""
        self._holes: dict[str, _Hole] = {}
        self._cancel = cancel
        self._renames: dict[str, list[tuple[int, str]]] = {}
        for order, (kind, source, target) in enumerate(rehearsal.report):
            if kind == "rename":
                self._renames.setdefault(target, []).append((order, source))
        self._last = len(rehearsal.report)
        for folder, upper in rehearsal.uppers.items():
            self._read_layer(folder, upper)
        # Make the copies readable only now: hard links share a mode, so doing it earlier would falsify one.
        for path, copy in self.copies.items():
            if self.after[path].is_file and not self.after[path].mode & stat.S_IRUSR:
                os.chmod(copy, 0o600)
        self._find_placeholders(rehearsal.report)

    def _find_placeholders(self, report: list[tuple[str, str, str]]) -> None:
        origins = {number: origin for kind, number, origin in report if kind == "stand-in"}
        sizes = {number: int(size) for kind, number, size in report if kind == "hole"}
        for path, copy in self.copies.items() if origins else ():
            if self.after[path].is_file and sizes.get(number := placeholders.number_of(copy)):
                with open(copy, "rb", buffering=0) as file:
                    if placeholders.is_written_in_place(file.fileno(), sizes[number]):
                        self.rewritten_placeholders.add(path)
                self._holes[path] = _Hole(origins[number], min(sizes[number], self.after[path].size))

    def removed_folders(self) -> list[str]:
        return [
            path
            for path, old in self.before.items()
            if old.is_folder and not (path in self.after and self.after[path].is_folder)
        ]

    def _read_layer(self, covered: str, layer: str) -> None:
        top, mode = read_version(covered), os.stat(layer).st_mode
        if top and stat.S_IMODE(mode) != top_mode(covered):
            self.before[covered], self.after[covered] = top, top._replace(mode=mode)
        os.chmod(layer, 0o700)
        # Each with whether the real folder's entries show through.
        pending = [(covered, layer, True)]
        while pending:
            folder, upper, merged = pending.pop()
            for name in os.listdir(upper):
                self._cancel.check()
                path, copy = os.path.join(folder, name), os.path.join(upper, name)
                new = read_version(copy)
                if new is None or is_whiteout(new, copy):
                    if merged:
                        self._remove(path)
                    continue
                if new.is_folder:
                    os.chmod(copy, 0o700)  # the command may have made it unreadable
                self.after[path], self.copies[path] = new, copy
                old = read_version(path) if merged else None
                shows_through = bool(old and old.is_folder and new.is_folder and not is_opaque(copy))
                if old and shows_through:
                    self.before[path] = old
                elif old:
                    self._remove(path)
                if new.is_folder:
                    pending.append((path, copy, shows_through))

    def _remove(self, top: str) -> None:
        pending = [top]
        while pending:
            self._cancel.check()
            if old := read_version(path := pending.pop()):
                self.before[path] = old
                if old.is_folder:
                    pending += [os.path.join(path, name) for name in list_quietly(path)]

    def same_content(self, old_path: str, new_path: str) -> bool:
        old, new = self.before[old_path], self.after[new_path]
        if not old.is_file:
            return old.content == new.content
        hole = self._holes.get(new_path)
        if hole and new_path in self.rewritten_placeholders:
            return False
        if hole and hole.origin != old_path:  # a hard link, or else too large to compare
            origin = read_version(hole.origin)
            if not origin or origin.identity != old.identity:
                return False
        if hole and hole.size == new.size:
            return True
        try:
            with (
                open(old_path, "rb", opener=open_quietly) as first,
                open(self.copies[new_path], "rb") as second,
            ):
                first.seek(second.seek(hole.size if hole else 0))
                while (chunk := first.read(_CHUNK)) == second.read(_CHUNK):
                    self._cancel.check()
                    if not chunk:
                        return True
        except PermissionError:
            return old.mtime == new.mtime
        return False

    def knows_new_content(self, path: str) -> bool:
        return path not in self.rewritten_placeholders

    def read(self, path: str, limit: int, *, new: bool) -> bytes | None:
        content = read_start(self.copies[path] if new else path, limit)
        if not (new and content and (hole := self._holes.get(path))):
            return content
        start = read_start(hole.origin, min(hole.size, limit))
        return None if start is None else start + content[len(start) :]

    def origins(self, new_path: str) -> Iterable[str]:
        """Follow the renames of the path and of its folders back in time, earliest name first."""
        names: list[str] = []
        path, until = new_path, self._last
        while self._renames and (
            steps := [
                (order, source + path[len(target) :])
                for target in (path, *places.ancestors(path))
                for order, source in self._renames.get(target, ())
                if order < until
            ]
        ):
            until, path = max(steps)
            names.append(path)
        return reversed(names)
