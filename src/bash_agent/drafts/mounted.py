"""A draft whose overlays are mounted in a sandbox, and the watch that holds it to its cap on disk."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from bash_agent import paths
from bash_agent.changes import places
from bash_agent.drafts.folder import DraftError, DraftFolder
from bash_agent.sandbox.bubblewrap import SandboxUnavailable
from bash_agent.sandbox.holder import NamespaceHolder
from bash_agent.sandbox.jail.overlays import disk_use
from bash_agent.sandbox.layer_store import check_disk, locked_folder
from bash_agent.sandbox.rehearsal import overlay_folders
from bash_agent.sandbox.spec import upper_layers

_POLL_SECONDS, _COUNT_SECONDS = 0.05, 1
_SLACK_BYTES = 1 << 20
"""Even removing files takes a little room, and must be possible in a draft that is full."""
_MOST_OF_FREE_SPACE = 0.9


def check_overlays(holder: NamespaceHolder, workspace: str, drafts: Path) -> None:
    """Raises `SandboxUnavailable` unless the workspace can have a draft."""
    if point := places.mount_inside(workspace, places.mounts()):
        raise SandboxUnavailable(
            f"The workspace holds a mount point ({point}), which an overlay cannot cover."
        )
    if workspace not in overlay_folders([workspace]):
        raise SandboxUnavailable("The workspace is unreadable or read-only.")
    try:
        with locked_folder(str(paths.make_private_dir(drafts))) as probe:
            check_disk(probe)
            os.close(holder.mount_on_disk(workspace, f"{holder.memory}/probe", f"{probe}/upper"))
    except OSError:
        raise SandboxUnavailable(
            f"An overlay needs the workspace and {drafts} on local disks, such as ext4. "
            "XDG_DATA_HOME moves the latter."
        ) from None


def coverable(wanted: Sequence[str]) -> list[str]:
    """The folders to give overlays. One that holds a mount point can have none, but its subfolders can."""
    points, found, pending = places.mounts(), [], [*wanted]
    while pending:
        if not places.mount_inside(folder := pending.pop(), points):
            found.append(folder)
            continue
        with contextlib.suppress(OSError):
            inner = (entry.path for entry in os.scandir(folder) if entry.path not in points)
            pending += [path for path in inner if not os.path.islink(path)]
    own = places.own_folders()
    return overlay_folders([each for each in found if not places.within_any(each, own)])


class Mounted:
    """It lasts as long as its holder."""

    def __init__(self, folder: DraftFolder, holder: NamespaceHolder, cap: int) -> None:
        self.folder, self.holder, self._cap = folder, holder, cap
        self._points: dict[str, str] = {}
        self._used, self._free_then, self._counted_at = 0, 0, 0.0
        self._limit, self._count_seconds = cap, 0.0
        self._is_running, self._lock = False, threading.Lock()
        self._watch: threading.Thread | None = None
        self._was_full = False
        self._count()

    def layers(self, wanted: Sequence[str]) -> tuple[tuple[str, str], ...]:
        """For a `SandboxSpec`, with what the user has changed until now showing through."""
        layers = self.folder.facts.layers
        for point in self._points.values():
            os.close(self.holder.descriptor("refresh", point))
        for folder in layers:
            if folder not in self._points and not self._mount(folder, layers):
                raise DraftError(f"{folder} is gone or can have no overlay, so the draft cannot go on.")
        for folder in coverable(wanted):
            is_covered = places.within_any(folder, layers) and folder not in overlay_folders(
                [*layers, folder]
            )
            if not (folder in layers or is_covered) and self._mount(folder, [*layers, folder]):
                layers.append(folder)
                self.folder.update(layers=layers)
        return tuple((folder, self._points[folder]) for folder in layers)

    def _mount(self, folder: str, layers: list[str]) -> bool:
        upper = upper_layers(str(self.folder.path), layers)[folder]
        point = f"{self.holder.memory}/{os.path.basename(upper)}"
        try:
            os.close(self.holder.mount_on_disk(folder, point, upper))
        except OSError:
            return False
        self._points[folder] = point
        return True

    # The cap.

    def _free(self) -> int:
        volume = os.statvfs(self.folder.path)
        return volume.f_bavail * volume.f_frsize

    def _count(self) -> None:
        started, self._free_then = time.monotonic(), self._free()
        self._used = disk_use(str(self.folder.path))
        self._counted_at = time.monotonic()
        self._count_seconds = self._counted_at - started

    @property
    def room(self) -> int:
        return self._limit - self._used

    @property
    def is_short_of_disk(self) -> bool:
        return self._limit < self._cap

    @contextlib.contextmanager
    def capped(self) -> Iterator[None]:
        """Around a command. The watch goes on for as long as its jobs do."""
        with self._lock:
            if self._used > self._cap / 2:  # something may have been removed since
                self._count()
            on_disk = self._used + int(self._free() * _MOST_OF_FREE_SPACE)
            self._limit = min(self._cap, on_disk)
            self._limit = self._used + _SLACK_BYTES if self._used >= self._limit else self._limit
            self._is_running = True
            if not self._watch:
                self._watch = threading.Thread(target=self._keep_watch, name="draft's cap", daemon=True)
                self._watch.start()
        try:
            yield
        finally:
            self._is_running = False

    def take_was_full(self) -> bool:
        """Whether what ran in it has been stopped, or would have been a moment later."""
        with self._lock:
            self._check(least_pause=0)
            was_full, self._was_full = self._was_full, False
        return was_full

    def _keep_watch(self) -> None:
        looked, is_over = time.monotonic(), False
        while not is_over:
            time.sleep(_POLL_SECONDS)
            with self._lock:
                if not self._is_running and time.monotonic() > looked + _COUNT_SECONDS:
                    looked, is_over = time.monotonic(), not self.holder.members()
                try:
                    if not is_over:
                        self._check(least_pause=5 * self._count_seconds)
                except OSError:  # the draft has been removed
                    is_over = True
                if is_over:  # with the lock held, or the next command could count on this thread
                    self._watch = None

    def _check(self, least_pause: float) -> None:
        """Free space is cheap to ask for, but other programs change it too. So only a count decides."""
        waited = time.monotonic() - self._counted_at
        may_be_full = self._free_then - self._free() > self.room and waited >= least_pause
        if may_be_full or waited > max(_COUNT_SECONDS, 50 * self._count_seconds):
            self._count()
            if self.room < 0:
                self._was_full, self._limit = True, self._used + _SLACK_BYTES
                self.holder.kill_members()
