"""Two ways in which an overlay differs from a real file system, put right just before they would show."""

import errno
import os
import stat
import time

SPARE_PREFIX = ".bash-agent-rehearsal-"
_MAX_SEARCHED = 20_000
_CLOCK_TICK = 10_000_000


def _spare_name(path: str) -> str:
    return os.path.join(os.path.dirname(path), SPARE_PREFIX + os.urandom(6).hex())


def _relink(path: str, other: str) -> None:
    folder, spare = os.path.dirname(other), _spare_name(other)
    mode = stat.S_IMODE(os.stat(folder).st_mode)
    os.chmod(folder, mode | stat.S_IWUSR)
    try:
        os.link(path, spare)
        os.rename(spare, other)
    finally:
        os.chmod(folder, mode)


class HardLinks:
    """Writing to a file in an overlay copies it, and its other hard links would keep the old content."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._started = time.time_ns() - _CLOCK_TICK
        self._searched = False
        self._names: dict[tuple[int, int], set[str]] = {}
        self._parted: set[tuple[int, int]] = set()

    def _is_real_and_shared(self, status: os.stat_result) -> bool:
        return status.st_nlink > 1 and stat.S_ISREG(status.st_mode) and status.st_ctime_ns < self._started

    def learn(self, path: str, status: os.stat_result) -> None:
        """A name that is removed still counts among the links of the real file."""
        if self._is_real_and_shared(status):
            self._names.setdefault((status.st_dev, status.st_ino), set()).add(os.path.realpath(path))

    def _search(self) -> None:
        self._searched = True
        folders, seen = [self._workspace], 0
        while folders and seen < _MAX_SEARCHED:
            try:
                for entry in list(os.scandir(folders.pop())):
                    seen += 1
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif not entry.is_symlink():
                        self.learn(entry.path, entry.stat())
            except OSError:
                continue

    def keep_together(self, path: str, status: os.stat_result) -> bool:
        """Link the file's other names to its copy in the upper layer. False unless all were found."""
        if not self._is_real_and_shared(status):
            return (status.st_size, status.st_mtime_ns) not in self._parted
        if not self._searched:
            self._search()
        self.learn(path := os.path.realpath(path), status)
        names = self._names.pop((status.st_dev, status.st_ino))
        try:
            for other in names - {path}:
                if os.path.lexists(other) and os.path.samestat(status, os.lstat(other)):
                    _relink(path, other)
        except OSError:
            names.clear()
        if len(names) < status.st_nlink:
            self._parted.add((status.st_size, status.st_mtime_ns))
        return len(names) >= status.st_nlink


def make_movable(folder: str, links: HardLinks) -> None:
    """Rebuild `folder` in the upper layer, since renaming one of the lower layer fails with EXDEV."""
    spare = _spare_name(folder)
    try:
        os.rename(folder, spare)
    except OSError as error:
        if error.errno == errno.EACCES:  # the command's own rename is about to fail too, as it really would
            return
        if error.errno != errno.EXDEV:
            raise
        status = os.lstat(folder)
        os.mkdir(spare)
        os.chmod(folder, 0o700)
        for name in os.listdir(folder):
            source, target = os.path.join(folder, name), os.path.join(spare, name)
            if stat.S_ISDIR((inner := os.lstat(source)).st_mode):
                make_movable(source, links)
                os.chmod(source, 0o700)  # moving a folder rewrites its ".."
                os.rename(source, target)
                os.chmod(target, stat.S_IMODE(inner.st_mode))
            else:
                links.keep_together(source, inner)
                os.rename(source, target)
        os.rmdir(folder)
        os.chown(spare, status.st_uid, status.st_gid)
        os.chmod(spare, stat.S_IMODE(status.st_mode))
        os.utime(spare, ns=(status.st_atime_ns, status.st_mtime_ns))
    os.rename(spare, folder)
