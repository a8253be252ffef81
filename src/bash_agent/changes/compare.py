"""From the versions of some paths before and after, to changes that a person can judge."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Mapping

from bash_agent.changes.delta import Delta
from bash_agent.changes.versions import Version
from bash_agent.core import Change, Detail

_SECOND = 10**9
_MAX_RIVALS = 50


def compare(delta: Delta) -> list[Change]:
    """Sorted by path, and as yet without roles."""
    return _Comparison(delta).changes()


def is_replaced(old: bytes | None, new: bytes | None) -> bool:
    """An edit adds to the end, or keeps a fair part: a quarter of the lines, or most of the words."""
    if old is None or new is None:
        return True
    if new.startswith(old):
        return False
    if b"\0" in old or b"\0" in new:  # a database grows in place, and loses hardly a bit
        lost = int.from_bytes(old, "little") & ~int.from_bytes(new, "little")
        return (len(old) - lost.to_bytes(len(old)).count(0)) * 10 > len(old) - old.count(0)
    old_lines, new_lines = ([*filter(None, map(bytes.strip, text.splitlines()))] for text in (old, new))
    kept = set(new_lines)
    if sum(line in kept for line in old_lines if len(line) > 1) * 4 >= max(len(old_lines), 1):
        return False
    old_words, new_words = (re.findall(rb"[\w\x80-\xff]+", text.lower()) for text in (old, new))
    if old_words and len({*old_words} & {*new_words}) * 2 > len({*old_words}):
        return False
    # In a file as short as DEBUG=true, one changed word is half of all.
    is_setting = len(old_words) == len(new_words) > 1 and bool(re.match(rb"\s*[\w.-]+\s*[=:]", old))
    return not (is_setting and old_words[0] == new_words[0])


def _differences(old: Version, new: Version) -> list[Detail]:
    if old.type_name != new.type_name:
        return [Detail("type", old.type_name, new.type_name)]
    found = []
    if old.mode != new.mode:
        found.append(Detail("mode", f"{stat.S_IMODE(old.mode):03o}", f"{stat.S_IMODE(new.mode):03o}"))
    if (old.uid, old.gid) != (new.uid, new.gid):
        found.append(Detail("owner", f"{old.uid}:{old.gid}", f"{new.uid}:{new.gid}"))
    if old.attributes != new.attributes and not found:  # without read permission they cannot be listed
        found.append(Detail("attributes"))
    return found


def _size(version: Version) -> int:
    return version.size if version.is_file else 0


class _Comparison:
    def __init__(self, delta: Delta) -> None:
        before, after = delta.before, delta.after
        self._before, self._after, self._delta = before, after, delta
        self._kept = kept = {path for path in before.keys() & after.keys() if self._same(path, path)}
        self._survivors: set[str] = set()
        """Rewritten paths whose old content lives on under another name."""
        # What left a path or came to one. A folder that has entries is left out, since they stand for it.
        self._left = before.keys() - kept - self._filled_folders(before)
        self._came = after.keys() - kept - self._filled_folders(after)

    @staticmethod
    def _filled_folders(side: Mapping[str, Version]) -> set[str]:
        return {os.path.dirname(path) for path in side}

    def _same(self, old_path: str, new_path: str) -> bool:
        old, new = self._before[old_path], self._after[new_path]
        if stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
            return False
        return old.is_folder or (old.size == new.size and self._delta.same_content(old_path, new_path))

    def _moves(self) -> dict[str, str]:
        """Target to source."""
        before, after = self._before, self._after
        moves: dict[str, str] = {}
        unclaimed = set(self._left)

        def claim(target: str, sources: Iterable[str]) -> None:
            for source in sources:
                if source in unclaimed and source != target and self._same(source, target):
                    moves[target] = source
                    unclaimed.remove(source)
                    return

        # A file may be moved onto one with equal content, which then looks unchanged.
        for target in sorted(self._came | {path for path in self._kept if not after[path].is_folder}):
            claim(target, self._delta.origins(target))
        # A move between file systems is a copy that keeps the date, and a removal.
        alike: dict[tuple[int, int, str], list[str]] = defaultdict(list)
        for source in sorted(unclaimed, reverse=True):
            for name in (os.path.basename(source), ""):
                alike[_size(before[source]), before[source].mtime, name].append(source)
        for by_name in (True, False):
            for target in sorted(self._came - moves.keys()):
                name = os.path.basename(target) if by_name else ""
                rivals = alike.get((_size(after[target]), after[target].mtime, name), [])
                while rivals and rivals[-1] not in unclaimed:
                    rivals.pop()
                claim(target, rivals[: -_MAX_RIVALS - 1 : -1])
        # `sed -i.bak` renames a file and puts another in its place. That reads better as an edit and a copy.
        while copies := [
            target for target, source in moves.items() if source in self._came and source not in moves
        ]:
            for target in copies:
                self._survivors.add(moves.pop(target))
        return moves

    def changes(self) -> list[Change]:
        before, after = self._before, self._after
        moves = self._moves()
        left = self._left - set(moves.values())
        changes = []
        for path in self._came | moves.keys():
            new = after[path]
            old = before[path] if path in left or path in self._kept else None
            if old and old.is_folder != new.is_folder:
                old = None
            if old:
                left.discard(path)
            if source := moves.get(path):
                details = tuple(_differences(before[source], new))
                size = _size(old or new)
                changes.append(Change("moved", path, source, bool(old), size, new.is_folder, details))
            elif old:
                changes.append(self._rewritten(path, old, new))
            else:
                changes.append(Change("created", path, size=_size(new), is_folder=new.is_folder))
        changes += [
            Change("deleted", path, size=_size(before[path]), is_folder=before[path].is_folder)
            for path in left
        ]
        changes += filter(None, map(self._retouched, self._kept - moves.keys()))
        return sorted(changes, key=lambda change: (change.path, change.kind != "deleted"))

    def _rewritten(self, path: str, old: Version, new: Version) -> Change:
        details = _differences(old, new)
        if stat.S_ISLNK(old.mode) and stat.S_ISLNK(new.mode):
            details.append(Detail("target", str(old.content), str(new.content)))
        elif not details or (old.is_file and new.is_file):
            details.insert(0, Detail("content"))
        replaced = (
            _size(old) > 0
            and path not in self._survivors
            and (not new.is_file or is_replaced(*self._delta.samples(path)))
        )
        size = _size(old if replaced else new)
        return Change("modified", path, size=size, details=tuple(details), replaced=replaced)

    def _retouched(self, path: str) -> Change | None:
        old, new = self._before[path], self._after[path]
        details = _differences(old, new)
        # A folder's date follows its entries, so it counts only when it was set to some other time.
        if (
            not details
            and old.mtime != new.mtime
            and (not new.is_folder or abs(new.mtime - new.ctime) > _SECOND)
        ):
            details = [Detail("date")]
        if not details:
            return None
        return Change("modified", path, size=_size(new), is_folder=new.is_folder, details=tuple(details))
