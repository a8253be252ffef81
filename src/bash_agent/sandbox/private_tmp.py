"""The /tmp of confined commands: a folder of their own, in which the real entries show read-only."""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from bash_agent.changes import places
from bash_agent.paths import make_private_dir

_MOST_SHOWN = 500


class PrivateTmp:
    def __init__(self, folder: Path) -> None:
        self.folder = make_private_dir(folder)
        self._mount_points: set[str] = set()
        """The empty files and folders on which real entries are mounted."""

    def own_names(self) -> set[str]:
        return set(os.listdir(self.folder)) - self._mount_points

    def keep_only(self, names: set[str]) -> None:
        for path in (self.folder / name for name in self.own_names() - names):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()

    def on_disk(self, path: str) -> str:
        return f"{self.folder}{path[4:]}" if path.startswith("/tmp/") else path

    def real_names(self, needed: Collection[str], text: str) -> list[str]:
        """Those to show. Of very many, the ones that hold a `needed` path or occur in `text` come first."""
        tops = {path.split("/")[2] for path in needed if places.within(os.path.dirname(path), "/tmp")}
        with os.scandir("/tmp") as entries:
            real = {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
        order = sorted(real.keys() - self.own_names(), key=lambda name: (name not in tops, name not in text))
        shown = order[:_MOST_SHOWN]
        for name in self._mount_points.copy():
            if real.get(name) != (self.folder / name).is_dir():
                self._remove_mount_point(name)
        for name in [name for name in shown if name not in self._mount_points]:
            if real[name]:
                (self.folder / name).mkdir()
            else:
                (self.folder / name).touch()
            self._mount_points.add(name)
        return shown

    def _remove_mount_point(self, name: str) -> None:
        path = self.folder / name
        with contextlib.suppress(OSError):  # a job that does not see the real entry has put something there
            if path.is_dir():
                path.rmdir()
            else:
                path.unlink()
        self._mount_points.remove(name)

    def named_in(self, text: str, *, or_listed: bool = True) -> list[str]:
        """`or_listed` counts all if `text` has /tmp itself, or a pattern in it."""
        is_vague = any(f"/tmp{ending}" in f"{text} " for ending in (" ", "/ ", "/*", ";", "\n", "/$"))
        names = self.own_names()
        return [
            name for name in names if f"/tmp/{name}" in text or (is_vague and (or_listed or name in text))
        ]

    @contextlib.contextmanager
    def lent(self, text: str, *, for_good: bool) -> Iterator[None]:
        """Move to the real /tmp what `text` names, for a rehearsal or an approved command."""
        moved = []
        for name in self.named_in(text, or_listed=False):
            if not os.path.lexists(f"/tmp/{name}"):
                with contextlib.suppress(OSError):
                    shutil.move(self.folder / name, f"/tmp/{name}")
                    moved.append(name)
        try:
            yield
        finally:
            for name in () if for_good else moved:
                with contextlib.suppress(OSError):
                    shutil.move(f"/tmp/{name}", self.folder / name)
