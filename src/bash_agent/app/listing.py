"""A folder's files in a few hundred bytes, for a model that would otherwise guess at names."""

import itertools
import os
import shlex
from collections import deque

_DEPTH = 4
_FOLDERS = 60
_ENTRIES_READ = 500
_NOT_ENTERED = frozenset({"node_modules", "__pycache__", "venv", "site-packages"})


def quoted(name: str) -> str:
    """As it would be typed in bash, and on one line."""
    if not name.isprintable():
        escaped = os.fsencode(name).decode("latin-1").encode("unicode_escape").decode()
        return "$'" + escaped.replace("'", "\\'") + "'"
    return name if all(c.isalnum() or c in "/._-+@=" for c in name) else shlex.quote(name)


def listing(folder: str, budget: int) -> str:
    """Relative paths in about `budget` bytes, shallow ones first. A folder that is cut short says so."""
    shown: dict[str, list[str]] = {}
    entries: dict[str, list[str]] = {}
    waiting = deque([""])
    while waiting and len(entries) < _FOLDERS:
        here = waiting.popleft()
        entries[here], shown[here] = _names(os.path.join(folder, here)), []
        waiting += (here + name for name in entries[here] if _is_entered(here, name))
    # In turns, so that one large folder cannot crowd out the others. The top folder gets more turns.
    for rank in range(_ENTRIES_READ):
        for here, names in entries.items():
            parent, _, own = here.rstrip("/").rpartition("/")
            is_reached = not here or f"{own}/" in shown[f"{parent}/" if parent else ""]
            for name in names[len(shown[here]) :][: 1 if here else 8] if is_reached else ():
                budget -= len(quoted(here + name).encode()) + 2
                if budget < 0:
                    return ", ".join(_paths("", shown, entries))
                shown[here].append(name)
        if rank and all(len(shown[here]) == len(names) for here, names in entries.items()):
            break
    return ", ".join(_paths("", shown, entries))


def _names(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as found:
            names = [
                f"{entry.name}/" if entry.is_dir(follow_symlinks=False) else entry.name
                for entry in itertools.islice(found, _ENTRIES_READ)
                if entry.name != ".git"
            ]
    except OSError:
        return []
    return sorted(names, key=lambda name: (name.startswith("."), name))


def _is_entered(here: str, name: str) -> bool:
    is_plain_folder = name.endswith("/") and not name.startswith(".") and name[:-1] not in _NOT_ENTERED
    return is_plain_folder and here.count("/") < _DEPTH - 1


def _paths(here: str, shown: dict[str, list[str]], entries: dict[str, list[str]]) -> list[str]:
    paths = []
    for name in shown[here]:
        paths += _paths(here + name, shown, entries) if shown.get(here + name) else [quoted(here + name)]
    if left_out := len(entries[here]) - len(shown[here]):
        count = f"{left_out}+" if len(entries[here]) >= _ENTRIES_READ else left_out
        paths.append(f"({count} more in {quoted(here or './')})")
    return paths
