"""What the user has allowed with the answer `a`, for this session or for good."""

import fcntl
import json
import os
import shlex
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import get_args

from bash_agent.core import Grant, GrantSort
from bash_agent.errors import AgentError, UsageError
from bash_agent.paths import make_private_dir, write_private

FORMAT_VERSION = 3
"""Versions 2 and 3 only added `project` and sorts, so older files are read as they are."""


BACKGROUND = Grant("kind", "background", label="background jobs")
# Part of the stored format: the subject of a grant for a program's read-only uses is this and its name.
_READ = "read "
_READING_LABEL = "read-only uses of {}"


def reading_grant(program: str) -> Grant:
    return Grant("kind", _READ + program, label=_READING_LABEL.format(program))


def is_reading_grant(grant: Grant) -> bool:
    return grant.sort == "kind" and grant.subject.startswith(_READ)


def describe_grants(grants: Iterable[Grant]) -> str:
    """Their labels, with neighbouring reading grants under one: "npm test; read-only uses of sort, head"."""
    labels = []
    for is_reading, run in groupby(grants, is_reading_grant):
        if is_reading:
            labels.append(
                _READING_LABEL.format(", ".join(grant.subject.removeprefix(_READ) for grant in run))
            )
        else:
            labels += [grant.label for grant in run]
    return "; ".join(labels)


class Grants:
    """Session grants in memory, and kept ones in the file at `path`, which other agents may share."""

    def __init__(self, path: Path | None = None, project: str = "") -> None:
        self._path, self._project = path, project
        self._lock = threading.Lock()
        self._session: Sequence[Grant] = ()
        self._read()  # Report a damaged file at the start, not in the middle of a turn.

    def add(self, grant: Grant) -> None:
        with self._lock:
            self._session = (*_without(self._session, grant), grant)

    def keep(self, grant: Grant, *, for_project: bool = False) -> None:
        """Store it for this project, or else for all."""
        if self._path is None:
            raise UsageError("Grants cannot be kept for good here: there is no grants file.")
        kept = replace(grant, project=self._project if for_project else "")
        with _locked(self._path):
            others = _without(self._read(), replace(grant, project=self._project))
            _write(self._path, (*_without(others, kept), kept))
        self.forget(grant)

    def revoke(self, grant: Grant) -> None:
        self.forget(grant)
        if self._path and grant in self._read():
            with _locked(self._path):
                _write(self._path, _without(self._read(), grant))

    def covers(self, wanted: Grant) -> bool:
        return any(grant.covers(wanted) for grant in self.in_force())

    def in_force(self) -> Sequence[Grant]:
        """Read the file afresh, so that a grant revoked by another agent stops at once."""
        try:
            kept = self._kept_here()
        except UsageError:
            kept = ()
        return (*self._session, *kept)

    def list(self) -> list[tuple[Grant, bool]]:
        """Each grant, and whether it is kept for good."""
        kept = self._kept_here()
        return [(grant, True) for grant in kept] + [(g, False) for g in self._session if g not in kept]

    def _kept_here(self) -> Sequence[Grant]:
        return [grant for grant in self._read() if grant.project in ("", self._project)]

    def forget(self, grant: Grant) -> None:
        """For this session. A kept one stays."""
        with self._lock:
            self._session = _without(self._session, grant)

    def _read(self) -> Sequence[Grant]:
        if self._path is None:
            return ()
        try:
            document = json.loads(self._path.read_bytes())
            if document["version"] > FORMAT_VERSION:
                raise UsageError(f"{self._path} is from a newer bash-agent. Upgrade, or delete the file.")
            return [_decode(entry) for entry in document["grants"]]
        except FileNotFoundError:
            return ()
        except OSError as error:
            raise UsageError(f"Cannot read {self._path}: {error.strerror}.") from error
        except json.JSONDecodeError as error:
            raise UsageError(
                f"{self._path} is damaged: line {error.lineno} is not JSON. Correct it, or delete the file."
            ) from error
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise UsageError(
                f"{self._path} is damaged: its keys or values are not those of grants. Correct or delete it."
            ) from error


def _without(grants: Sequence[Grant], unwanted: Grant) -> tuple[Grant, ...]:
    return tuple(grant for grant in grants if grant != unwanted)


def _decode(entry: dict[str, str]) -> Grant:
    grant = Grant(**entry)  # type: ignore[arg-type]
    if grant.sort not in get_args(GrantSort) or not all(isinstance(v, str) for v in entry.values()):
        raise ValueError(entry)
    if grant.sort == "words" and not shlex.split(grant.subject):
        raise ValueError(entry)
    return grant


def _write(path: Path, grants: Sequence[Grant]) -> None:
    document = {"version": FORMAT_VERSION, "grants": [asdict(grant) for grant in grants]}
    write_private(path, json.dumps(document, indent=2).encode() + b"\n")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    # The file itself is replaced on each write, so the lock is on its folder.
    try:
        descriptor = os.open(make_private_dir(path.parent), os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
    except OSError as error:
        raise AgentError(f"Cannot write {path}: {error.strerror}.") from error
