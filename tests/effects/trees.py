"""Looking at a tree independently of the code under test."""

import os
import stat
import subprocess
import time
from typing import NamedTuple

from support.processes import eventually

from bash_agent.changes.versions import clock_tick


class Node(NamedTuple):
    mode: int
    content: object
    mtime: int
    owner: tuple
    names: tuple
    """All its hard links in the tree."""


def picture(root):
    """Relative path to `Node`, for the root too. Locked files and folders are opened for a moment."""
    found = {}

    def visit(path, name):
        status = os.lstat(path)
        is_folder, is_file = stat.S_ISDIR(status.st_mode), stat.S_ISREG(status.st_mode)
        locked = (is_folder or is_file) and not os.access(path, os.R_OK | (os.X_OK * is_folder))
        if locked:
            os.chmod(path, 0o700)
        content = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
        if is_file:
            with open(path, "rb") as file:
                content = file.read()
        for child in os.listdir(path) if is_folder else ():
            visit(os.path.join(path, child), os.path.normpath(os.path.join(name, child)))
        if locked:
            os.chmod(path, stat.S_IMODE(status.st_mode))
        found[name] = status, content

    visit(str(root), ".")
    names = {}
    for name, (status, _) in sorted(found.items()):
        names.setdefault((status.st_dev, status.st_ino), []).append(name)
    return {
        name: Node(s.st_mode, content, s.st_mtime_ns, (s.st_uid, s.st_gid), tuple(names[s.st_dev, s.st_ino]))
        for name, (s, content) in found.items()
    }


def sh(script, cwd):
    """The user's own hand, or a test's set-up."""
    subprocess.run(["bash", "-ec", script], cwd=cwd, check=True, stdin=subprocess.DEVNULL)


def settle(root):
    """Wait until the clock has left the tick of the tree's last change, so the next gets a later date."""
    last = max(path.lstat().st_ctime_ns for path in (root, *root.rglob("*")))
    eventually(lambda: time.time_ns() > last + clock_tick(last))


def summary(changes, root):
    """Changes as short sorted lines: "deleted a", "moved a -> b!" (the mark is for an overwrite)."""
    lines = []
    for change in changes:
        path = os.path.relpath(change.path, root) + "/" * change.is_folder + "!" * change.overwrites
        source = f"{os.path.relpath(change.source, root)} -> " if change.source else ""
        lines.append(f"{change.kind} {source}{path}")
    return sorted(lines)


def texts(root):
    """Relative path to text, for the regular files outside `.git`."""
    nodes = picture(root).items()
    return {
        name: node.content.decode()
        for name, node in nodes
        if stat.S_ISREG(node.mode) and ".git" not in name.split("/")
    }
