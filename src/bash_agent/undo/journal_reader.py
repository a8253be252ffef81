"""Reading a journal: the versions of each path before the command and after it."""

import contextlib
import functools
import os
import stat
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from bash_agent.cancel import Cancel
from bash_agent.changes import disks, places
from bash_agent.changes.rights import Unlocker
from bash_agent.changes.versions import Version, read_version
from bash_agent.core import Caveat
from bash_agent.sandbox.recording import journal
from bash_agent.sandbox.recording.backups import CHEAP_COPY_BYTES, is_being_written
from bash_agent.sandbox.recording.journal import Fate, Obstacle
from bash_agent.undo.contents import Contents, digest_of, same_bytes
from bash_agent.undo.database import Entry
from bash_agent.undo.goals import MAX_MERGED_BYTES, Goal, Hop
from bash_agent.undo.plan import as_caveat

_MOST_NEW_FILES, _MOST_NEW_BYTES = 2000, 32 << 20
"""New versions are saved for diffs and merges. Undo takes in the others when it removes them."""


@dataclass
class _Span:
    """A time in which only the command changed a path."""

    old: Version | None
    file: int | None = None
    left: Version | None = None
    is_settled: bool = False


@dataclass
class _File:
    version: Version
    disk: int
    held: str | None = None
    """Empty if it could not be saved. None if its content was not touched, or only added to."""
    is_altered: bool = False
    is_appended: bool = False


@dataclass
class JournalSummary:
    """What a journal tells."""

    token: str = ""
    entries: dict[str, Entry] = field(default_factory=dict)
    held: dict[str, bool] = field(default_factory=dict)
    """The files that the recording made in the store, each with whether it is a copy."""
    obstacles: list[tuple[Caveat, Fate]] = field(default_factory=list)
    has_reached_out: bool = False
    displaced: dict[str, Version] = field(default_factory=dict)
    """First versions in whose place undo will bring back what another program made of them meanwhile."""
    unreached: list[str] = field(default_factory=list)
    """Files that were changed under other names too, none of which is known."""
    still_open: dict[str, Version] = field(default_factory=dict)


class JournalReader:
    """Use it while the journal is locked, so that the command's jobs wait."""

    def __init__(self, contents: Contents, unlocker: Unlocker, tops: list[str], avoid: list[str]) -> None:
        """A file's other names are looked for around it, and in `tops`."""
        self._contents, self._unlocker, self._tops, self._avoid = contents, unlocker, tops, avoid
        self._spans: dict[str, list[_Span]] = {}
        self._files: dict[int, _File] = {}
        self._around: dict[str, Version] = {}
        self._busy: set[str] = set()
        self._is_real = functools.cache(self._reach)
        self._summary = JournalSummary()

    def read(
        self, content: bytes, still_open: dict[str, Version], *, has_jobs: bool, save: bool
    ) -> JournalSummary:
        """`still_open` is that of the journal before. Without `save`, no new version is."""
        for record in journal.records(content):
            self._take(*record)
        summary = self._summary
        self._carry_over(still_open, has_jobs)
        entries = summary.entries = dict(self._entries())
        self._add_other_names()
        if save:
            self._save_new_versions()
        self._find_old_contents()
        for path, entry in list(entries.items()):
            old, new = entry[:2]
            if old and new and old.is_file and new.is_file and old.size == new.size:
                with contextlib.suppress(OSError):
                    entries[path] = entry = self._compared(path, entry, old, new)
            if has_jobs and entry.new and self._is_open(path, entry.new):
                summary.still_open[path] = entry.new if entry.is_change or not old else old
            if path in self._spans and not (entry.is_change or self._is_worth_knowing(entry)):
                del entries[path]
        self._add_folders()
        return summary

    def _take(self, kind: str, *fields: Any) -> None:
        summary = self._summary
        match kind, fields:
            case "old", (path, version, number, disk):
                old = version and Version(*version)
                self._spans.setdefault(path, []).append(_Span(old, number))
                if number:
                    self._files.setdefault(number, _File(old, disk))
            case "held", (number, name, is_copy):
                self._files[number].held = name
                summary.held |= {name: is_copy} if name else {}
            case "left", (path, version, name):
                span = self._spans[path][-1]
                span.left, span.is_settled = version and Version(*version)._replace(held=name), True
                summary.held |= {name: True} if name else {}
            case "again", (path,):
                self._spans[path][-1].is_settled = False
            case "around", (folder, version) if folder not in self._spans:
                self._around[folder] = Version(*version)
            case "length", (number,):
                self._files[number].is_appended = True
            case "altered", (number,):
                self._files[number].is_altered = True
            case "busy", (path,):
                self._busy.add(path)
            case "obstacle", (*obstacle, fate):
                summary.obstacles.append((as_caveat(Obstacle(*obstacle)), fate))
            case "reached", ():
                summary.has_reached_out = True
            case "start", (token,):
                summary.token = token

    def _carry_over(self, still_open: dict[str, Version], has_jobs: bool) -> None:
        """What a job has written through a descriptor becomes part of a step once it has closed the file."""
        for path, known in still_open.items():
            spans = self._spans.get(path)
            now = spans[0].old if spans else self._now(path)
            self._summary.held |= {known.held: True} if known.held else {}
            if not now or now.inode != known.inode:
                continue
            if not spans and has_jobs and is_being_written(path):
                self._summary.still_open[path] = known
            elif not spans or known.held or known.content:
                self._spans.setdefault(path, [_Span(known)])[0].old = known
                self._spans[path][0].file = None
                self._busy.discard(path)

    def _now(self, path: str) -> Version | None:
        return self._unlocker.version(path) if self._is_real(os.path.dirname(path)) else None

    def _reach(self, folder: str) -> bool:
        """Unlock the way there. False if a symlink is on it."""
        if not os.access(folder, os.X_OK):
            for each in (*reversed([*places.ancestors(folder)]), folder):
                self._unlocker.unlock(each, os.X_OK)
        return os.path.realpath(folder) == folder

    def _old(self, span: _Span) -> Version | None:
        file = self._files[span.file] if span.file else None
        return file.version._replace(held=file.held or "") if file else span.old

    def _entries(self) -> Iterator[tuple[str, Entry]]:
        case_aliases = places.case_aliases(self._spans)
        for path, (*earlier, last) in self._spans.items():
            old = self._old(last)
            for span in reversed(earlier):
                first = self._old(span)
                goal = Goal([Hop(span.left, first)], span.left, first, old)
                if merged := span.is_settled and goal.merged(self._contents):
                    old = merged.wanted
                elif first and first.is_file:
                    self._summary.displaced[path] = first
            try:
                new = last.left if last.is_settled else None if path in case_aliases else self._now(path)
            except OSError:  # the command has closed the way there
                new = old
            if old and (around := self._around.get(path)) and around.inode == old.inode:
                old = old._replace(mtime=around.mtime)
            if old and stat.S_ISSOCK(old.mode) and not (new and new.inode == old.inode):
                old = None  # without its server it is nothing
            yield path, Entry(old, new, Caveat("doubt.busy") if path in self._busy else None)

    def _add_other_names(self) -> None:
        """A write shows under every name of a file, and a name that was removed is to be a link again."""
        entries = self._summary.entries
        files: dict[disks.Inode, _File] = {}
        known: dict[disks.Inode, set[str]] = defaultdict(set)
        for path, spans in self._spans.items():
            file = self._files.get(spans[0].file or 0)
            if file and (file.version.links > 1 or (file.disk, file.version.inode) in files):
                first = files.setdefault(inode := (file.disk, file.version.inode), file)
                known[inode].add(path)
                # When this name was met, the file had already changed, or lost the others.
                if first is not file and (
                    first.is_altered or first.version.identity == file.version.identity
                ):
                    entries[path] = entries[path]._replace(
                        old=first.version._replace(held=first.held or file.held or "")
                    )
        present = Counter(entry.new.inode for entry in entries.values() if entry.new and entry.new.is_file)
        wanted = {
            inode: present[inode[1]] + file.version.links - len(known[inode])
            for inode, file in files.items()
            if len(known[inode]) < file.version.links
        }
        if not wanted:
            return
        near = os.path.commonpath([os.path.dirname(path) for inode in wanted for path in known[inode]])
        tops = [
            each
            for each in (near, *self._tops, os.path.dirname(near))
            if each.count("/") > 1 or each in self._tops
        ]
        found = disks.names_of(wanted, tops, self._avoid)
        for inode in wanted:
            file, others = files[inode], found.get(inode, set()) - entries.keys()
            old = file.version._replace(held=file.held or "")
            for path in others:
                if (now := read_version(path)) and (file.is_altered or now.identity == old.identity):
                    entries[path] = Entry(old if file.is_altered else old._replace(held=""), now)
            if file.is_altered and not (others or present[inode[1]]):
                self._summary.unreached.append(min(known[inode]))

    def _save_new_versions(self) -> None:
        entries, files, room = self._summary.entries, _MOST_NEW_FILES, _MOST_NEW_BYTES
        saved: dict[tuple[int, ...], str] = {}
        for path in sorted(entries, key=lambda path: not entries[path].old):
            old, new = entries[path][:2]
            if not (new and new.is_file) or new.held or old == new:
                continue
            fits = files and new.size <= min(room, MAX_MERGED_BYTES if old else CHEAP_COPY_BYTES)
            if fits and new.identity not in saved and (digest := self._saved(path, new)):
                saved[new.identity], files, room = digest, files - 1, room - new.size
            entries[path] = entries[path]._replace(new=new._replace(content=saved.get(new.identity)))

    def _saved(self, path: str, version: Version, size: int | None = None) -> str | None:
        """None unless the file is still as the command left it."""
        with contextlib.suppress(OSError):
            if source := self._source(path, version):
                return self._contents.save_for_now(source, Cancel(), size)
        return None

    def _find_old_contents(self) -> None:
        """A file that was only moved, dated or added to has its old content still."""
        entries = self._summary.entries
        lost = {file.version.identity for file in self._files.values() if file.held == ""}
        appended = {file.version.identity for file in self._files.values() if file.is_appended}
        disk_by_file = {file.version.identity: file.disk for file in self._files.values()}
        numbers = {entry.old.inode for entry in entries.values() if entry.old}
        by_inode = {
            (places.disk_of(path), new.inode): path
            for path, entry in entries.items()
            if (new := entry.new) and new.is_file and new.inode in numbers
        }
        for path, entry in entries.items():
            old, here = entry[:2]
            if not (old and old.is_file) or old.content or old.identity in lost:
                continue
            has_stayed = here and here.is_file and here.inode == old.inode
            if not (
                place := path if has_stayed else by_inode.get((disk_by_file.get(old.identity), old.inode))
            ):
                continue
            new = entries[place].new
            assert new
            is_linked = bool(old.held) and not self._summary.held.get(old.held, True)
            if (old.held and not is_linked) or new == old:
                continue
            if new.size < old.size and old.identity in appended:
                continue
            # A link was made for a removal that then failed.
            old = old._replace(held="")
            if new.size != old.size and old.identity not in appended:  # another program has written to it
                old = old._replace(size=new.size, mtime=new.mtime)
            if new.identity == old.identity:
                old = old._replace(content=new.content, held=new.held)
            elif old.size > MAX_MERGED_BYTES:
                old = old._replace(shared=old.size)
                if place == path and new.size == old.size:
                    entry = entry._replace(new=new._replace(shared=new.size))
            else:
                old = old._replace(content=self._saved(place, new, old.size))
            entries[path] = entry._replace(old=old)

    def _compared(self, path: str, entry: Entry, old: Version, new: Version) -> Entry:
        """Two versions of one size may or may not be equal, whatever their dates say."""
        is_untouched = (old.identity, old.ctime) == (new.identity, new.ctime) and old.size > CHEAP_COPY_BYTES
        if old.shared or old == new or (old.content and new.content):
            return entry
        if is_untouched or (old.identity == new.identity and old.held in ("", new.held)):
            return entry
        place = self._places.get(old.identity, "")
        if not (after := self._source(path, new)) or not (before := self._source(place, old)):
            return entry
        if old.size <= CHEAP_COPY_BYTES:
            first, second = (
                self._contents.save_for_now(each, Cancel(), old.size) for each in (before, after)
            )
            old, new = old._replace(held=""), new._replace(held="")
        elif (
            (is_equal := same_bytes(before, after)) and old.inode == new.inode and old.size > MAX_MERGED_BYTES
        ):
            return entry._replace(
                old=old._replace(held="", shared=old.size), new=new._replace(shared=new.size, content=None)
            )
        elif is_equal or old.mtime == new.mtime:
            first = digest_of(before)
            second = first if is_equal else digest_of(after)
        else:
            return entry
        return entry._replace(old=old._replace(content=first), new=new._replace(content=second))

    @functools.cached_property
    def _places(self) -> dict[tuple[int, ...], str]:
        return {entry.new.identity: path for path, entry in self._summary.entries.items() if entry.new}

    def _source(self, path: str, version: Version) -> str | None:
        """A file from which the version can be read."""
        if version.held:
            return self._contents.held_file(version)
        return path if path and (now := read_version(path)) and now.identity == version.identity else None

    def _is_open(self, path: str, new: Version) -> bool:
        is_unsettled = path in self._spans and not self._spans[path][-1].is_settled
        return is_unsettled and new.is_file and path not in self._busy and bool(is_being_written(path))

    @staticmethod
    def _is_worth_knowing(entry: Entry) -> bool:
        """An equal file in its place may be a move, and another name of a file may be needed for a link."""
        old, new = entry[:2]
        return bool(
            old
            and new
            and (old.is_folder or old.inode != new.inode or (new.is_file and max(old.links, new.links) > 1))
        )

    def _add_folders(self) -> None:
        """Undo lends itself the rights to work in them, and then resets their dates."""
        entries = self._summary.entries
        for folder in {*self._around, *map(os.path.dirname, entries)} - entries.keys():
            with contextlib.suppress(OSError):
                if (now := self._now(folder)) and now.is_folder:
                    entries[folder] = Entry(now._replace(mtime=self._around.get(folder, now).mtime), now)
