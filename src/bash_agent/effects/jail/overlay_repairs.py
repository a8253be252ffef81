"""Two ways in which an overlay differs from a real file system, put right just before they would show."""

import errno
import os
import stat

_MAX_SEARCHED = 20_000


def _spare_name(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".bash-agent-{os.urandom(6).hex()}")


def make_movable(folder: str) -> None:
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
        for entry in list(os.scandir(folder)):
            source, target = entry.path, os.path.join(spare, entry.name)
            if entry.is_dir(follow_symlinks=False):
                mode = stat.S_IMODE(entry.stat().st_mode)
                make_movable(source)
                os.chmod(source, 0o700)  # moving a folder rewrites its ".."
                os.rename(source, target)
                os.chmod(target, mode)
            else:
                os.rename(source, target)
        os.rmdir(folder)
        os.chown(spare, status.st_uid, status.st_gid)
        os.chmod(spare, stat.S_IMODE(status.st_mode))
        os.utime(spare, ns=(status.st_atime_ns, status.st_mtime_ns))
    os.rename(spare, folder)


def join_links(path: str, workspace: str) -> bool:
    """Link the file's other names to its copy in the upper layer. False unless all were found."""
    status = os.lstat(path)
    others: list[str] = []
    folders, searched = [workspace], 0
    while folders and len(others) < status.st_nlink - 1 and searched < _MAX_SEARCHED:
        try:
            entries = list(os.scandir(folders.pop()))
        except OSError:
            continue
        searched += len(entries)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif entry.path != path and os.path.samestat(status, entry.stat(follow_symlinks=False)):
                others.append(entry.path)
    try:
        for other in others:
            os.link(path, spare := _spare_name(other))
            os.rename(spare, other)
            if os.path.lexists(spare):  # the two were one file already, so the rename did nothing
                os.unlink(spare)
    except OSError:
        return False
    return len(others) == status.st_nlink - 1
