"""A watch's journal, format 1: what a command has done to files so far, as lines of JSON, and then zeros.

    ["start", token]                     names this journal
    ["around", folder, version]          a folder before its entries first changed
    ["old", path, version, file, disk]   a path before the command changed it; `file` numbers the inode
    ["held", file, name, is_copy]        where the old content of that inode is, from the store's folder
    ["length", file]                     it is only appended to, so it begins with its old content
    ["altered", file]                    it has several names, and changes under all of them
    ["busy", path]                       another program has it open for writing
    ["left", path, version, name]        the path as the command left it, perhaps with its content
    ["again", path]                      the command has come back to it
    ["obstacle", kind, subject, size, fate]
    ["reached"]                          it has connected to another program

The monitor holds the file's lock during each call. The agent takes the lock to make a step of the journal,
and puts an empty one in its place for what the command's jobs do later, or none to end the recording.
"""

import fcntl
import json
import os
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypedDict

FORMAT = 1
ORDERS, JOURNAL = "orders.json", "journal"
OWNER, MONITOR = "owner", "scribe"
"""Files that the agent and the undo monitor keep locked while they live."""
ROOM_BYTES = 64 << 10
_OBSTACLE_BYTES = 32 << 10

ObstacleKind = Literal["budget", "disk", "unreadable", "store", "program", "foreign", "hidden"]
Fate = Literal["stopped", "refused", "passed"]


class Obstacle(NamedTuple):
    """Why a file cannot be saved unasked, or, from `program` on, why a command cannot be recorded."""

    kind: ObstacleKind
    subject: str = ""
    size: int = 0

    @property
    def bars_recording(self) -> bool:
        return self.kind in ("program", "foreign", "hidden")


class Blocked(Exception):
    def __init__(self, kind: ObstacleKind, subject: str = "", size: int = 0) -> None:
        self.obstacle = Obstacle(kind, subject, size)


class WatchSettings(TypedDict):
    """The content of the file `ORDERS`, which the agent writes before the command starts."""

    format: int
    cmd: str
    conversation: str
    turn: str
    is_unasked: bool
    """It runs in the sandbox, and nobody has read it."""
    room: int
    """How many bytes may be copied."""
    waived: list[ObstacleKind]
    """The obstacles to which the user has said yes."""
    excluded: list[str]
    """Folders whose changes are not recorded."""


def is_locked(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def records(content: bytes) -> Iterator[list[Any]]:
    """Up to the first that a kill or a power cut has torn."""
    for line in content.partition(b"\0")[0].split(b"\n")[:-1]:
        try:
            yield json.loads(line)
        except ValueError:
            return


class Journal:
    """Its space is allocated in advance, so that a full disk can still be reported in it."""

    def __init__(self, folder: str) -> None:
        self._descriptor = os.open(f"{folder}/{JOURNAL}", os.O_WRONLY)
        self._end, self._size = 0, os.fstat(self._descriptor).st_size

    def lock(self) -> bool:
        """False if the agent has taken it meanwhile."""
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        return os.fstat(self._descriptor).st_nlink > 0

    def unlock(self) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def add(self, *record: object) -> None:
        if not self._end and record[0] != "start":
            self.add("start", os.urandom(8).hex())
        line = json.dumps(record).encode() + b"\n"
        if self._end + len(line) > self._size - _OBSTACLE_BYTES and record[0] != "obstacle":
            os.posix_fallocate(self._descriptor, self._size, len(line) + ROOM_BYTES)
            self._size += len(line) + ROOM_BYTES
        self._end += os.pwrite(self._descriptor, line, self._end)

    def flush(self) -> None:
        os.fdatasync(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)
