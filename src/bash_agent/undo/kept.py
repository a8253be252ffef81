"""What undo and redo removed or overwrote, as plain files that no later command or size budget touches.

Each undo has a folder, in which its files have their full paths. Those in `recent/` last for the age
budget. The others hold what `--force` moved out of the way, and bash-agent never removes them.
"""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bash_agent import paths
from bash_agent.changes import places
from bash_agent.changes.rights import open_as_owner
from bash_agent.changes.versions import Version
from bash_agent.undo import placing
from bash_agent.undo.contents import Contents
from bash_agent.undo.errors import UndoError

_STAMP = "%Y%m%d-%H%M%S"


@dataclass(frozen=True)
class KeptFile:
    id: str
    """Of the undo that kept it."""
    path: str
    """Where it was."""
    copy: str
    size: int
    lasting: bool


def short_id(kept_id: str) -> str:
    return kept_id.rpartition("-")[2]


def _copy(source: str, target: Path) -> None:
    if os.path.islink(source):
        target.symlink_to(os.readlink(source))
        return
    with open_as_owner(source) as original, open(target, "xb") as copy:
        try:
            shutil.copyfileobj(original, copy)
            copy.flush()
        except OSError:
            target.unlink()
            raise
    with contextlib.suppress(OSError):
        shutil.copystat(source, target)


def _files_under(top: str) -> Iterator[str]:
    """In order. Before Python 3.12, `os.walk` fails on a deep tree."""
    folders = [top]
    while folders:
        with contextlib.suppress(OSError):
            entries = sorted(os.scandir(folders.pop()), key=lambda entry: entry.name)
            yield from [entry.path for entry in entries if not entry.is_dir(follow_symlinks=False)]
            folders += [entry.path for entry in reversed(entries) if entry.is_dir(follow_symlinks=False)]


class KeptWriter:
    """Keeps files for one undo or redo."""

    def __init__(self, recent: Path, lasting: Path) -> None:
        self.id = f"{time.strftime(_STAMP)}-{os.urandom(3).hex()}"
        self._recent, self._lasting = recent / self.id, lasting / self.id
        self.sizes: dict[str, int] = {}
        self.moved: list[str] = []

    def _place_for(self, path: str) -> Path:
        target = self._recent / path.lstrip("/")
        paths.make_private_dir(target.parent)
        return target

    def save(self, path: str, *, stays: bool = False) -> None:
        """Call it just before `path` is removed or replaced, or with `stays` before it is written to."""
        status = os.lstat(path)
        if path in self.sizes or not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return
        target = self._place_for(path)
        # A link needs no space, but it would share later edits with any other name that the file has.
        if not stays and status.st_nlink == 1:
            with contextlib.suppress(OSError):
                os.link(path, target, follow_symlinks=False)
        if not os.path.lexists(target):
            _copy(path, target)
        self.sizes[path] = status.st_size

    def write(self, path: str, version: Version, contents: Contents) -> None:
        """Keep a version that only the store has."""
        if contents.has(version):
            placing.build(str(self._place_for(path)), version, contents)
            self.sizes[path] = version.size

    def adopt(self, file: Path, path: str) -> None:
        """Keep a file of the store's as `path`."""
        target = self._place_for(path)
        try:
            os.link(file, target)
        except OSError:
            _copy(str(file), target)
        self.sizes[path] = file.stat().st_size

    def move_for_good(self, path: str) -> None:
        target = self._lasting / path.lstrip("/")
        if os.path.lexists(target):  # a folder, some of whose files are kept there already
            target = Path(f"{target}-{os.urandom(2).hex()}")
        paths.make_private_dir(target.parent)
        shutil.move(path, target)
        self.moved.append(str(target))


class KeptFiles:
    def __init__(self, recent: Path, lasting: Path) -> None:
        self.recent, self._lasting = recent, lasting

    def kept_writer(self) -> KeptWriter:
        return KeptWriter(self.recent, self._lasting)

    def list(self, under: str = "/") -> Iterator[KeptFile]:
        """Newest first."""
        folders = [*self.recent.glob("[0-9]*"), *self._lasting.glob("[0-9]*")]
        for top in sorted(folders, key=lambda top: (top.name[:15], top.stat().st_mtime_ns), reverse=True):
            for copy in _files_under(str(top)):
                if places.within(path := copy.removeprefix(str(top)), under):
                    yield KeptFile(top.name, path, copy, os.lstat(copy).st_size, top.parent != self.recent)

    def restore(self, id_ending: str, under: str = "/") -> Iterator[str]:
        """Copy one undo's files back, and yield where each went. A file that is in the way stays."""
        files = [file for file in self.list(under) if file.id.endswith(id_ending)]
        if len({file.id for file in files}) != 1:
            problem = "Several undos match" if files else "No such file is kept under the id"
            raise UndoError(f"{problem} {id_ending}. bash-agent kept lists them.")
        for file in files:
            if os.path.islink(file.copy) or os.path.isfile(file.copy):
                # A file or a symlink may have taken the place of a folder on the way.
                target = Path("/")
                for name in Path(file.path).parts[1:]:
                    target /= name
                    is_last = len(target.parts) == len(Path(file.path).parts)
                    while os.path.lexists(target) and (is_last or target.is_symlink() or not target.is_dir()):
                        target = target.with_name(f"{target.name[:200]}.kept-{short_id(file.id)}")
                paths.make_dirs(target.parent)
                _copy(file.copy, target)
                yield str(target)

    def expire(self, seconds: float) -> None:
        oldest = time.strftime(_STAMP, time.localtime(time.time() - seconds))
        for folder in self.recent.glob("[0-9]*"):
            if folder.name < oldest and not folder.is_symlink():
                with contextlib.suppress(OSError):
                    paths.remove_tree(str(folder))

    def clear(self, under: str = "/") -> int:
        """Remove the recent ones now. Returns their size."""
        files = [file for file in self.list(under) if not file.lasting]
        for file in files:
            os.unlink(file.copy)
        return sum(file.size for file in files)
