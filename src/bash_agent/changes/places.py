"""Questions about paths and mounts. Paths here are absolute, resolved strings."""

import contextlib
import functools
import itertools
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping

from bash_agent import paths
from bash_agent.changes.disks import read_mounts

# A mount of any other kind is virtual, or may be slow or hang, and is entered only if it is the workspace.
_LOCAL_FILE_SYSTEMS = "ext2 ext3 ext4 xfs btrfs zfs f2fs bcachefs tmpfs overlay vfat exfat ntfs3"
NOT_FILES = ("/dev", "/proc", "/sys")


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def within_any(path: str, folders: Iterable[str]) -> bool:
    return any(within(path, folder) for folder in folders)


def ancestors(path: str) -> Iterator[str]:
    """Nearest first."""
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def outermost(paths: Collection[str]) -> set[str]:
    """Those that lie in no other."""
    return {path for path in paths if not any(each in paths for each in ancestors(path))}


def not_yet_in(known: Container[str], folder: str) -> list[tuple[str, str]]:
    """`folder` and those above it, up to a known one: outermost first, and each with its parent.

    It takes the place of recursion, as a tree can be deeper than Python's stack.
    """
    unknown = itertools.takewhile(
        lambda each: each not in known, itertools.chain([folder], ancestors(folder))
    )
    return [(each, os.path.dirname(each)) for each in unknown][::-1]


def folders_above(paths: Iterable[str]) -> set[str]:
    parents = {os.path.dirname(path) for path in paths}
    return parents.union(*map(ancestors, parents))


def folded_case(path: str) -> str:
    """Equal for paths that a disk which ignores case, as on macOS, takes for the same."""
    return unicodedata.normalize("NFC", path).casefold()


def case_aliases(paths: Collection[str]) -> set[str]:
    """Those of `paths` that seem to exist only because the disk ignores case, and has another of them."""
    counts, found = Counter(map(folded_case, paths)), set()
    names_in = functools.cache(lambda folder: set(os.listdir(folder)))
    for path in sorted(path for path in paths if counts[folded_case(path)] > 1):
        folder, name = os.path.split(path)
        with contextlib.suppress(OSError):
            if os.path.lexists(path) and (folder in found or name not in names_in(folder)):
                found.add(path)
    return found


def disk_of(path: str) -> int | None:
    """The device that has `path`, or would have. An inode's number means something only on its own."""
    for each in itertools.chain([path], ancestors(path)):
        with contextlib.suppress(OSError):
            return os.lstat(each).st_dev
    return None


def has_real_folder(path: str) -> bool:
    """False if a symlink is on the way to `path`, which then leads to some other file."""
    return os.path.realpath(folder := os.path.dirname(path)) == folder


def shown(path: str, workspace: str) -> str:
    """Relative inside the workspace, absolute outside."""
    return (path[len(workspace) :].lstrip("/") or ".") if within(path, workspace) else path


def nearest_folder(path: str) -> str:
    """The one that holds `path`, or would once the folders between them were made."""
    return next(filter(os.path.isdir, ancestors(path)), "/")


def is_git_folder(folder: str, exists: Callable[[str], bool] = os.path.lexists) -> bool:
    return all(exists(f"{folder}/{name}") for name in ("HEAD", "objects", "refs"))


def can_change(path: str) -> bool:
    return os.access(path, os.W_OK) or os.access(nearest_folder(path), os.W_OK)


def home() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def own_folders() -> list[str]:
    """Where bash-agent keeps its data and caches."""
    return [os.path.realpath(folder) for folder in (paths.data_dir(), paths.cache_dir())]


def mounts() -> Mapping[str, str]:
    """Each mount point and its file system type. Empty on a system without /proc."""
    return {mount.point: mount.kind for mount in read_mounts("self")}


def mount_inside(folder: str, points: Iterable[str]) -> str | None:
    return next((point for point in points if point != folder and within(point, folder)), None)


def mounts_in(root: str) -> dict[str, str]:
    return {point: kind for point, kind in mounts().items() if point != root and within(point, root)}


def foreign_mounts(root: str) -> list[str]:
    return [point for point, kind in mounts_in(root).items() if kind not in _LOCAL_FILE_SYSTEMS.split()]
