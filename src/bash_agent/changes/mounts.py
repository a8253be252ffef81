"""The mounts that a process sees."""

import functools
import os
from typing import NamedTuple


class Mount(NamedTuple):
    number: int
    device: bytes
    root: str
    """The folder of its file system that it shows."""
    point: str
    kind: str


def read_mounts(process: int | str) -> list[Mount]:
    """Empty on a system without /proc."""
    try:
        with open(f"/proc/{process}/mountinfo", "rb") as file:
            return _parse(file.read())
    except OSError:
        return []


@functools.lru_cache(maxsize=2)
def _parse(table: bytes) -> list[Mount]:
    rows = (line.split(b" ") for line in table.split(b"\n") if line)
    return [
        Mount(
            int(row[0]), row[2], _unescape(row[3]), _unescape(row[4]), _unescape(row[row.index(b"-", 6) + 1])
        )
        for row in rows
    ]


def _unescape(field: bytes) -> str:
    first, *others = field.split(b"\\")
    return os.fsdecode(first + b"".join(bytes([int(part[:3], 8)]) + part[3:] for part in others))
