"""Files that belong together: a git directory, and a SQLite database with its journals."""

import contextlib
import os
import re
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from bash_agent.changes import places
from bash_agent.changes.git.layout import REF_TABLES, SHARED_INDEX, git_dir_of, shared_parts, uses_sha256
from bash_agent.changes.git.scratch import Deadline, ScratchGit, Unreadable
from bash_agent.changes.sqlite.files import DATABASE_START, JOURNAL_ENDINGS, SMALLEST_PAGE, database_files
from bash_agent.changes.versions import Version, list_quietly, read_start
from bash_agent.undo.contents import Contents
from bash_agent.undo.database import Entry

_OBJECT_FILE = re.compile(r"[0-9a-f]{2}/[0-9a-f]+|pack/pack-\w+\.pack")
_OBJECT_CACHE = re.compile(r"/objects/(info/(?!alternates)|pack/multi-pack-index)")
_MAX_FILE_BYTES = 64 << 20
GIT_SECONDS = 30
TABLE_LIST = "/reftable/tables.list"


class Groups:
    """Knows a group by what is on the disk, or is on either side of some changes."""

    def __init__(self, entries: Mapping[str, Entry], contents: Contents) -> None:
        self._sides = {path: (entry.old, entry.new) for path, entry in entries.items()}
        self._contents = contents
        self._repositories: dict[str, tuple[str, ...]] = {}
        self._databases: dict[str, bool] = {}

    def _repositories_at(self, folder: str) -> tuple[str, ...]:
        """Outermost first: a submodule's git directory is inside its parent's."""
        for each, parent in places.not_yet_in(self._repositories, folder):
            is_one = places.is_git_folder(
                each, lambda part: any(self._sides.get(part, ())) or os.path.lexists(part)
            )
            above = self._repositories.get(parent, ())
            self._repositories[each] = (*above, each) if is_one else above
        return self._repositories[folder]

    def repository(self, path: str) -> str | None:
        """The git directory that holds `path`."""
        return next(iter(self._repositories_at(os.path.dirname(path))), None)

    def database(self, path: str) -> str | None:
        base = database_files(path)[0] if path.endswith(JOURNAL_ENDINGS) else path
        if base not in self._databases:
            files = [side for side in self._sides.get(base, ()) if side and side.is_file]
            could_be = not files or any(side.size % SMALLEST_PAGE == 0 for side in files)
            size = len(DATABASE_START)
            self._databases[base] = could_be and (
                read_start(base, size) == DATABASE_START
                or any(self._contents.start(side, size) == DATABASE_START for side in files)
            )
        return base if self._databases[base] else None

    def of(self, path: str) -> str | None:
        return self.repository(path) or self.database(path)

    def object_folder(self, path: str) -> str | None:
        """The folder of git objects that holds `path`. The shared part of an index is as one of them."""
        for repository in self._repositories_at(os.path.dirname(path)):
            if SHARED_INDEX.fullmatch(places.shown(path, repository)):
                return f"{repository}/objects"
            for folder in (f"{repository}/objects", f"{repository}/lfs"):
                if path.startswith(f"{folder}/") and not path.endswith("/info/alternates"):
                    return folder
        return None

    def is_index(self, path: str) -> bool:
        return os.path.basename(path) == "index" and any(
            re.fullmatch(r"(/worktrees/[^/]+)?/index", path.removeprefix(repository))
            for repository in self._repositories_at(os.path.dirname(path))
        )

    def _is_ref_table(self, path: str) -> bool:
        repositories = self._repositories_at(os.path.dirname(path))
        return any(REF_TABLES.fullmatch(places.shown(path, each)) for each in repositories)

    def listed_tables(self, path: str, version: Version | None) -> list[str]:
        """If it is a reftable's list, the files without which git could not read that version."""
        is_list = path.endswith(TABLE_LIST)
        names = self._contents.start(version, _MAX_FILE_BYTES) if is_list and version else None
        return [f"{os.path.dirname(path)}/{name}" for name in os.fsdecode(names or b"").split()]

    def is_incidental(self, path: str) -> bool:
        """Whether two runs of the same command may differ in `path`, although they do the same."""
        return (
            bool(self.object_folder(path))
            or self.is_index(path)
            or self._is_ref_table(path)
            or self.database(path) not in (None, path)
        )

    def same_index(self, first: Version | None, second: Version | None, path: str) -> bool:
        """`git status` rewrites the index with new file dates, but what is staged stays the same."""
        staged = [self._staged(side, path) if side and side.is_file else None for side in (first, second)]
        return staged[0] is not None and staged[0] == staged[1]

    def drop_same_indexes(self, entries: dict[str, Entry]) -> None:
        for path, entry in list(entries.items()):
            if self.is_index(path) and self.same_index(entry.old, entry.new, path):
                del entries[path]

    def _staged(self, index: Version, path: str) -> list[str] | None:
        git_dir = os.path.dirname(path)
        config = read_start(f"{self._repositories_at(git_dir)[-1]}/config", _MAX_FILE_BYTES)
        git = ScratchGit(Deadline(GIT_SECONDS), sha256=uses_sha256(os.fsdecode(config or b"")))
        with contextlib.suppress(OSError, Unreadable), contextlib.closing(git):
            with open(copy := git.place(".git/index"), "wb") as file:
                self._contents.write(index, file)
            for name in shared_parts(copy.read_bytes(), list_quietly(git_dir)):
                git.put(f".git/{name}", read_start(f"{git_dir}/{name}", _MAX_FILE_BYTES) or b"")
            return git.run("ls-files", "--stage", "-vz", end="\0")
        return None

    def companions(self, path: str) -> Iterator[str]:
        """Files that a change to `path` relies on. If they change, it can no longer be taken back."""
        if not (repositories := self._repositories_at(folder := os.path.dirname(path))):
            yield from database_files(path) if self.database(path) else ()
            return
        repository = repositories[-1]
        if self.is_index(path) or self._is_ref_table(path):
            git_dirs = {repository, git_dir_of(path, repository)}
            yield from filter(os.path.lexists, (each + TABLE_LIST for each in git_dirs))
        if self.is_index(path) or (path.endswith("/HEAD") and not re.search("/(logs|refs)/", path)):
            yield from (head := f"{folder}/HEAD", f"{repository}/packed-refs")
            saved = [self._contents.start(side, 4096) for side in self._sides.get(head, ()) if side]
            for text in (read_start(head, 4096), *saved):
                if branch := re.fullmatch(rb"ref: (refs/(?!.*\.\.)[^\0\s]+)\s*", text or b""):
                    yield f"{repository}/{os.fsdecode(branch[1])}"
        elif places.shown(path, repository).partition("/")[0] in ("refs", "packed-refs", "reftable"):
            yield from (f"{repository}/HEAD", f"{repository}/packed-refs")

    def is_sound(self, files: Mapping[str, Version | None]) -> bool:
        """Whether a saved database opens. One that was copied while it was being written may not."""
        with contextlib.suppress(OSError, sqlite3.Error), tempfile.TemporaryDirectory() as folder:
            for path, version in files.items():
                if version and version.is_file:
                    with open(os.path.join(folder, os.path.basename(path)), "wb") as file:
                        self._contents.write(version, file)
            with contextlib.closing(sqlite3.connect(Path(folder, os.path.basename(min(files))))) as copy:
                return bool(copy.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",))
        return False


def is_object_cache(path: str) -> bool:
    """Git rebuilds these, and an old one could name packs that are gone."""
    return bool(_OBJECT_CACHE.search(path))


def object_files(repository: str) -> list[str]:
    """Relative to the git directory."""
    top = Path(repository, "objects")
    names = (f"{file.parent.name}/{file.name}" for file in top.glob("*/*"))
    return [f"objects/{name}" for name in names if _OBJECT_FILE.fullmatch(name)]
