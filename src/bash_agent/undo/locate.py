"""Which store is meant: that of a folder above, or of a workspace that has been renamed or removed."""

import contextlib
import ctypes
import hashlib
import json
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bash_agent import paths
from bash_agent.changes import places

_PLACE_FILE = "place.json"
_AT_FDCWD, _STATX_BTIME, _BTIME_OFFSET = -100, 0x800, 80


class StorePlace(NamedTuple):
    workspace: str
    identity: str
    """Of the workspace's folder when the last command began."""
    taken_away: bool = False
    """That command removed or renamed the folder, so undoing it brings the old path back."""


def store_path(stores: Path, workspace: str) -> Path:
    return stores / hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]


def identity_of(folder: str) -> str:
    """Survives a rename. A new folder may get a freed inode number at once, so its birth time counts too."""
    try:
        status = os.stat(folder)
    except OSError:
        return ""
    birth: object = getattr(status, "st_birthtime", status.st_dev)
    result, statx = ctypes.create_string_buffer(256), getattr(ctypes.CDLL(None), "statx", None)
    if statx and statx(_AT_FDCWD, os.fsencode(folder), 0, _STATX_BTIME, result) == 0:
        has_birth = struct.unpack_from("I", result)[0] & _STATX_BTIME
        birth = struct.unpack_from("qI", result, _BTIME_OFFSET) if has_birth else birth
    return f"{status.st_ino} {birth}"


def read_place(store: Path) -> StorePlace | None:
    try:
        return StorePlace(**json.loads((store / _PLACE_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def write_place(store: Path, place: StorePlace) -> None:
    if read_place(store) != place:
        with contextlib.suppress(OSError):  # on a full disk, the store is still found by its path
            paths.write_private(store / _PLACE_FILE, json.dumps(place._asdict()).encode())


def _all_places(stores: Path) -> Iterator[StorePlace]:
    return filter(None, (read_place(file.parent) for file in stores.glob(f"*/{_PLACE_FILE}")))


def _former_place(stores: Path, folder: str) -> StorePlace | None:
    identity = identity_of(folder)
    same = (place for place in _all_places(stores) if identity and place.identity == identity)
    return next((place for place in same if identity_of(place.workspace) != identity), None)


def follow_rename(stores: Path, workspace: str) -> None:
    """If the user has renamed a workspace to `workspace`, give its store the new name."""
    store = store_path(stores, workspace)
    if not os.path.exists(store) and (place := _former_place(stores, workspace)) and not place.taken_away:
        with contextlib.suppress(OSError):  # another agent has just done it
            store_path(stores, place.workspace).rename(store)
            write_place(store, place._replace(workspace=workspace))


def nearby_workspaces(stores: Path, start: str) -> tuple[list[str], list[str]]:
    """Those that have a store: at or above `start`, nearest first; and those below it that were removed."""
    above = []
    for folder in (start, *places.ancestors(start)):
        follow_rename(stores, folder)
        if os.path.exists(store_path(stores, folder)):
            above.append(folder)
        if (place := _former_place(stores, folder)) and place.taken_away:
            above.append(place.workspace)
    below = [
        place.workspace
        for place in _all_places(stores)
        if place.workspace != start and places.within(place.workspace, start)
        if place.taken_away
        or (os.path.dirname(place.workspace) == start and not identity_of(place.workspace))
    ]
    return above, below
