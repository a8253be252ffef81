"""Finding the programs that bash-agent runs for itself, and so with no sandbox and no question.

A workspace's folders are often on PATH, as an active virtual environment's is, and a confined command can put
its own `git` or `bash` there.
"""

import contextlib
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import PurePath

_writable: set[str] = set()


def distrust(*folders: str) -> None:
    """Commands may write there unasked, or may have."""
    _writable.update(map(os.path.realpath, folders))


def own_path() -> str:
    """PATH without those folders and the current one. One that holds the whole home only comes last."""
    folders = _writable.copy()
    with contextlib.suppress(OSError):
        folders.add(os.getcwd())
    return _path_without(folders, os.get_exec_path())


def path_outside(environment: Mapping[str, str], workspace: str) -> str:
    """The PATH of `environment` without those folders, and without `workspace` even if it holds the home."""
    entries = filter(os.path.isabs, os.get_exec_path(environment))
    outside = (each for each in entries if not PurePath(os.path.realpath(each)).is_relative_to(workspace))
    return _path_without(_writable | {workspace}, outside)


def _path_without(folders: set[str], entries: Iterable[str]) -> str:
    home, first, last = PurePath(os.path.realpath(os.path.expanduser("~"))), list[str](), list[str]()
    for entry in filter(os.path.isabs, entries):
        # Also as written, since a link in the workspace can be made to lead anywhere.
        ways = (PurePath(entry), PurePath(os.path.realpath(entry)))
        around = folders.intersection(str(each) for way in ways for each in (way, *way.parents))
        if all(map(home.is_relative_to, around)):
            (last if around else first).append(entry)
    return os.pathsep.join([*first, *last]) or os.devnull


def find_program(name: str) -> str | None:
    return shutil.which(name, path=own_path())
