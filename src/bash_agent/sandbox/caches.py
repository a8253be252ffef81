"""A project's own layers over the tools' caches: each shows the real cache, and takes the changes to it."""

import contextlib
import fcntl
import hashlib
import itertools
import os
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from bash_agent import paths
from bash_agent.changes import places
from bash_agent.sandbox.holder import NamespaceHolder
from bash_agent.sandbox.tool_settings import Cache

_UNUSED_SECONDS = 30 * 86_400
_LOCK = "lock"


class _Layer(NamedTuple):
    point: str
    """Where the holder has mounted it."""
    upper: int
    kept_in: str
    """Empty if it ends with the conversation."""
    told: set[str]


class Filled(NamedTuple):
    path: str
    kept_in: str


class Caches:
    def __init__(self, holder: NamespaceHolder, workspace: str, *, lasting: bool) -> None:
        self._holder, self._workspace, self._is_lasting = holder, workspace, lasting
        self._layers: dict[str, _Layer | None] = {}
        self._store: Path | None = None
        self._opened = contextlib.ExitStack()
        self.close = self._opened.close

    def layers(self, caches: Iterable[Cache], *, lasting: bool = True) -> dict[str, str]:
        """For each cache that can have a layer, where that is mounted. One inside another needs none."""
        found: dict[str, str] = {}
        for cache in sorted(caches, key=lambda each: (each.folder, not each.may_create)):
            if places.within_any(folder := cache.folder, found):
                continue
            if cache.may_create:
                self._make_mount_point(folder)
            if folder not in self._layers and os.path.isdir(folder) and os.access(folder, os.W_OK):
                self._layers[folder] = self._mount(folder, lasting and self._is_lasting)
            if (layer := self._layers.get(folder)) and os.path.isdir(folder):
                found[folder] = layer.point
        return found

    def _make_mount_point(self, folder: str) -> None:
        """It goes again with the conversation, unless something real is in it by then."""
        missing = itertools.takewhile(
            lambda each: not os.path.lexists(each), [folder, *places.ancestors(folder)]
        )
        with contextlib.suppress(OSError):
            for each in reversed([*missing]):
                os.mkdir(each, 0o700)
                self._opened.callback(_remove_if_empty, each)

    def _mount(self, folder: str, lasting: bool) -> _Layer | None:
        """In memory where the disk cannot hold a layer, as NFS cannot."""
        name = layer_name(folder)
        point = f"{self._holder.memory}/{name}"
        upper, kept_in = None, ""
        with contextlib.suppress(OSError):
            if lasting:
                top = str(self._own_store() / name)
                upper, kept_in = self._holder.mount_on_disk(folder, point, top), top
        with contextlib.suppress(OSError):
            upper = upper or self._holder.descriptor(
                "layer", folder, point, f"{point}.upper", f"{point}.work"
            )
        with contextlib.suppress(OSError):
            if not upper and folder == "/dev/shm":
                upper = self._holder.descriptor("empty", point)
        if not upper:
            return None
        self._opened.callback(os.close, upper)
        return _Layer(point, upper, kept_in, set(os.listdir(upper)))

    def _own_store(self) -> Path:
        """A layer can be mounted only once at a time, so a conversation beside another has its own."""
        if self._store is None:
            projects = _projects()
            for number in itertools.count(1):
                folder = paths.make_private_dir(projects / f"{_digest(self._workspace)}-{number}")
                with contextlib.suppress(BlockingIOError):
                    self._opened.enter_context(_locked(folder))
                    break
            (folder / _LOCK).touch()
            self._store = folder
            _remove_unused(projects)
        return self._store

    def named_in(self, text: str) -> list[str]:
        """The caches that differ from the real ones, and that `text` names."""
        named = (folder for folder in self._layers if is_named(folder, text))
        return [folder for folder in named if (layer := self._layers[folder]) and os.listdir(layer.upper)]

    def take_filled(self, main: str, quiet: Collection[str], cmd: str) -> Iterator[Filled]:
        """What is new in a layer, by each tool's part of the `main` one. Or a layer that `cmd` names."""
        for folder, layer in self._layers.items():
            if not layer or folder in quiet:
                continue
            new = sorted(set(os.listdir(layer.upper)) - layer.told)
            names = new if folder == main else [""] if new and not layer.told else []
            if not names and "" not in layer.told and folder in self.named_in(cmd):
                names = [""]
            layer.told.update(new, names)
            for name in names:
                kept_in = layer.kept_in and os.path.join(layer.kept_in, name).rstrip("/")
                yield Filled(os.path.join(folder, name).rstrip("/"), kept_in)


def is_named(folder: str, text: str) -> bool:
    return folder.removeprefix(places.home()) in text


def stored_layers(workspace: str) -> set[str]:
    """The names of those that earlier conversations have written to."""
    return {path.parent.name for path in _projects().glob(f"{_digest(workspace)}-1/*/*")}


def layer_name(folder: str) -> str:
    return f"{os.path.basename(folder).lstrip('.')[:40]}-{_digest(folder)}"


def _projects() -> Path:
    return paths.cache_dir().resolve() / "projects"


def _remove_if_empty(folder: str) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(folder)


def _digest(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:8]


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with (folder / _LOCK).open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def _remove_unused(projects: Path) -> None:
    for folder in projects.iterdir():
        with contextlib.suppress(OSError):
            if (folder / _LOCK).stat().st_mtime > time.time() - _UNUSED_SECONDS:
                continue
            with _locked(folder):
                paths.remove_tree(str(folder))
