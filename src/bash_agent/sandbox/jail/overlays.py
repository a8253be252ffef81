"""Overlays, whose upper layers share one store: a tmpfs, or a folder from `sandbox.layer_store`."""

import os
import stat
import time
from _collections_abc import Callable  # `collections` is slow to import

from bash_agent.sandbox.jail import libc, processes

_STAGING = "/dev/pts"  # an overlay takes only attached layers, and this folder is on every system
_BLOCK = 4096


def top_mode(folder: str) -> int:
    """The top of an overlay is ours whoever owns the folder, so it gets the rights that we really have."""
    status = os.stat(folder)
    if os.geteuid() in (0, status.st_uid):
        return stat.S_IMODE(status.st_mode)
    rights = sum(right for right in (os.R_OK, os.W_OK, os.X_OK) if os.access(folder, right))
    return stat.S_IMODE(status.st_mode) & ~0o700 | rights << 6


def make(modes: dict[str, int], on_disk: str, size: str, names_only: str) -> tuple[int, dict[str, int]]:
    """The store, and a detached overlay for each folder that takes one, with the mode given for its top.

    The changes of the Nth folder land in the store's `upperN`. The overlay of `names_only` gets only
    empty mount points for its entries.
    """
    store = libc.copy_mount(on_disk, 0) if on_disk else libc.new_mount("tmpfs", f"size={size}", "mode=700")
    libc.attach(os.dup(store), _STAGING)
    made = {}
    for number, (folder, mode) in enumerate(modes.items()):
        os.mkdir(upper := f"{_STAGING}/upper{number}")
        os.mkdir(work := f"{_STAGING}/work{number}")
        os.chmod(upper, mode)
        if folder == names_only:
            _copy_names(folder, real := f"{_STAGING}/names")
        else:
            real = folder
        try:
            made[folder] = new_overlay(real, upper, work)
        except OSError:
            continue
    libc.detach(_STAGING)
    return store, made


def new_overlay(lower: str, upper: str, work: str) -> int:
    """Detached. `work` must be empty."""
    opened = {}
    try:
        for option, folder in {"lowerdir": lower, "upperdir": upper, "workdir": work}.items():
            opened[option] = os.open(folder, os.O_PATH)  # its name may hold what separates options
        layers = (f"{option}=/proc/self/fd/{descriptor}" for option, descriptor in opened.items())
        # Unless volatile, its end would flush the whole disk.
        return libc.new_mount("overlay", *layers, "userxattr", "volatile")
    finally:
        for descriptor in opened.values():
            os.close(descriptor)


def _copy_names(folder: str, copy: str) -> None:
    os.mkdir(copy)
    for entry in os.scandir(folder):
        (os.mkdir if entry.is_dir(follow_symlinks=False) else os.mknod)(f"{copy}/{entry.name}")


def _mount_of(descriptor: int) -> tuple[int, int]:
    """With its device, as a rename also cannot leave a subvolume."""
    return processes.mount_number(descriptor), os.fstat(descriptor).st_dev


class Layers:
    """What lies under and over each folder. Made before the overlays cover them; takes resolved paths."""

    def __init__(self, folders: tuple[str, ...], store: int) -> None:
        self._real = {folder: os.open(folder, os.O_PATH) for folder in folders}
        self._upper = {folder: f"/proc/self/fd/{store}/upper{n}" for n, folder in enumerate(folders)}

    @property
    def descriptors(self) -> set[int]:
        return set(self._real.values())

    def top(self, path: str) -> str:
        """The folder whose overlay holds `path`, or an empty string."""
        return max((top for top in self._real if f"{path}/".startswith(f"{top}/")), key=len, default="")

    def real(self, path: str) -> str:
        top = self.top(path)
        return f"/proc/self/fd/{self._real[top]}{path[len(top) :]}"

    def is_real(self, path: str) -> bool:
        """Whether what shows at `path` has been neither made nor copied here."""
        top = self.top(path)
        return not (top and os.path.lexists(self._upper[top] + path[len(top) :]))

    def share_a_disk(self, first: str, second: str) -> bool:
        return _mount_of(self._real[self.top(first)]) == _mount_of(self._real[self.top(second)])


class Quota:
    """What may still be written to a store. A tmpfs enforces that itself; a disk must be polled."""

    def __init__(self, store: int, size: int, *, on_disk: bool) -> None:
        self._store, self._counted = store, 0
        self._at_first = self._free()
        self._size = min(size, self._at_first // 2 if on_disk else self._at_first)
        self._next_count = 0 if on_disk else float("inf")

    def _free(self) -> int:
        volume = os.statvfs(self._store)
        return volume.f_bavail * volume.f_frsize

    def left(self) -> int:
        """Free space covers files that have no name. The count holds even if other programs free space."""
        return self._size - max(self._at_first - self._free(), self._counted)

    def count(self) -> None:
        """Add up the store's files, in at most a tenth of the time."""
        if (started := time.monotonic()) < self._next_count:
            return
        self._counted = disk_use(f"/proc/self/fd/{self._store}", lambda: self.left() > 0)
        self._next_count = started + 10 * (time.monotonic() - started)


def disk_use(top: str, goes_on: Callable[[], bool] = lambda: True) -> int:
    folders, sizes = [top], {}
    while folders and goes_on():
        try:
            for entry in list(os.scandir(folders.pop())):
                status = entry.stat(follow_symlinks=False)
                sizes[status.st_ino] = max(status.st_blocks * 512, _BLOCK)
                if stat.S_ISDIR(status.st_mode):
                    folders.append(entry.path)
        except OSError:
            continue
    return sum(sizes.values())
