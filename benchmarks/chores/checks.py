"""The checks that chores are made of. They judge the outcome, never the way it was reached."""

import gzip
import io
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePath

from benchmarks.chores.chore import Check, Outcome

_DAMAGED = (OSError, EOFError, UnicodeError, zlib.error, tarfile.TarError, zipfile.BadZipFile)


def _position(answer: str, fact: str | int) -> int | None:
    """Where the answer states `fact` as a whole word or number. 1,234 counts as 1234."""
    answer = re.sub(r"(?<=\d),(?=\d{3}\b)", "", answer)
    pattern = rf"(?<![a-z0-9_])(?<!\d\.){re.escape(str(fact))}(?![a-z0-9_]|\.0*[1-9])"
    found = re.search(pattern, answer, re.IGNORECASE)
    return found.start() if found else None


def says(*facts: str | int, but_not: Iterable[str] = ()) -> Check:
    return lambda outcome: (
        all(_position(outcome.answer, fact) is not None for fact in facts)
        and all(_position(outcome.answer, decoy) is None for decoy in but_not)
    )


def picks(winner: str, *, over: Iterable[str]) -> Check:
    """The answer names `winner` before any rival, so a ranking passes and an unsorted list does not."""

    def check(outcome: Outcome) -> bool:
        first = _position(outcome.answer, winner)
        rivals = (_position(outcome.answer, rival) for rival in over)
        return first is not None and all(rival is None or rival > first for rival in rivals)

    return check


def gone(*paths: str) -> Check:
    return lambda outcome: all(path in outcome.before and path not in outcome.after for path in paths)


def copied(targets: dict[str, str]) -> Check:
    """Each target holds what its source held at the start."""
    return lambda outcome: all(
        outcome.content(target) == outcome.before[source].content for source, target in targets.items()
    )


def moved(targets: dict[str, str]) -> Check:
    return lambda outcome: copied(targets)(outcome) and gone(*targets)(outcome)


def holds(path: str, *lines: str) -> Check:
    expected = [line.encode() for line in lines]
    return lambda outcome: (text := outcome.content(path)) is not None and text.splitlines() == expected


def replaced(old: str, new: str, *paths: str) -> Check:
    return lambda outcome: all(
        outcome.content(path) == (outcome.before[path].content or b"").replace(old.encode(), new.encode())
        for path in paths
    )


def folders(*paths: str) -> Check:
    return lambda outcome: all(
        path in outcome.after and stat.S_ISDIR(outcome.after[path].mode) for path in paths
    )


def executable(*paths: str) -> Check:
    return lambda outcome: (
        copied({path: path for path in paths})(outcome)
        and all(outcome.after[path].mode & stat.S_IXUSR for path in paths)
    )


def prints(cmd: str, *lines: str) -> Check:
    """`cmd`, run afterwards in the workspace, succeeds and prints just these lines."""
    return lambda outcome: (
        (output := outcome.output_of(cmd)) is not None
        and [line.strip() for line in output.splitlines()] == list(lines)
    )


def gzipped(*paths: str) -> Check:
    def check(outcome: Outcome) -> bool:
        try:
            unpacked = [gzip.decompress(outcome.content(f"{path}.gz") or b"") for path in paths]
        except _DAMAGED:
            return False
        return unpacked == [outcome.before[path].content for path in paths]

    return check


def archives(archive: str, pattern: str) -> Check:
    """The archive holds the files that matched `pattern` and no others, under whatever folders."""

    def check(outcome: Outcome) -> bool:
        expected = [
            (PurePath(path).name, entry.content)
            for path, entry in outcome.before.items()
            if fnmatchcase(path, pattern) and entry.content is not None
        ]
        try:
            members = _members(archive, io.BytesIO(outcome.content(archive) or b""))
        except _DAMAGED:
            return False
        return sorted((PurePath(path).name, content) for path, content in members) == sorted(expected)

    return check


def _members(name: str, data: io.BytesIO) -> list[tuple[str, bytes]]:
    if name.endswith(".zip"):
        with zipfile.ZipFile(data, metadata_encoding="utf-8") as zipped:
            return [(item.filename, zipped.read(item)) for item in zipped.infolist() if not item.is_dir()]
    with tarfile.open(fileobj=data, mode="r:gz") as tar:
        return [(item.name, file.read()) for item in tar if item.isfile() and (file := tar.extractfile(item))]
