"""Where a folder's repository lies, and what in a repository makes git start a program."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bash_agent.changes import places
from bash_agent.core import Change
from bash_agent.policy import git_settings
from bash_agent.sandbox.guards import text_of
from bash_agent.sandbox.trusted_programs import TrustedPrograms

_MOST_INCLUDES = 10
_CONFIGS = ("config", "config.worktree")
_USERS_CONFIGS = ("~/.gitconfig", "~/.config/git/config")
_LFS_HOOK = (
    r"#!/bin/sh\n"
    r'(command -v git-lfs >/dev/null 2>&1 \|\| \{ (echo|printf) >&2( "([^"$`\\]|\\n)*")+; exit 2; \}\n)?'
    r'git lfs [a-z-]+ "\$@"\n?'
)


def around(folder: str, programs: TrustedPrograms) -> list[str]:
    """The work tree and git directories of the repository that holds `folder`, where outside it."""
    if os.path.isdir(f"{folder}/.git") or not top_of(folder):
        return []
    asked = ("--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir")
    lines = (programs.output("git", "-C", folder, "rev-parse", *asked) or "").splitlines()
    if len(lines) != 3:
        return []
    top, own, common = map(os.path.realpath, lines)
    # A folder from a stranger can name any repository as its own, so that must agree.
    if own != common:
        agrees = _named_in(f"{own}/gitdir", own) == f"{top}/.git"
    else:
        agrees = own == f"{top}/.git" or _work_tree(own) == top or not (_work_tree(own) or _is_bare(own))
    if not (agrees and places.within(folder, top)):
        return []
    # A home folder that is a repository is not all the project's.
    found = {own, common} | (set() if places.within(places.home(), top) else {top})
    return sorted(each for each in found if not places.within(each, folder))


def top_of(path: str) -> str | None:
    """The nearest work tree or git directory that is `path` or holds it. For a `.git`, its work tree."""
    for folder in (path, *places.ancestors(path)):
        if os.path.lexists(f"{folder}/.git") or ("/.git/" not in f"{folder}/" and _is_git_folder(folder)):
            return folder
    return None


def steers_git(path: str) -> bool:
    """Whether it is a hook or a config file in a git directory."""
    folder, name = os.path.split(re.sub(r"/hooks/[^/]+$", "/hooks", path))
    return name in ("hooks", *_CONFIGS) and (folder.endswith("/.git") or _is_git_folder(folder))


def _is_git_folder(folder: str) -> bool:
    is_linked = all(os.path.lexists(f"{folder}/{name}") for name in ("commondir", "HEAD"))
    return is_linked or places.is_git_folder(folder)


def _named_in(file: str, base: str) -> str:
    text = text_of(file).removeprefix("gitdir:").strip()
    return os.path.realpath(os.path.join(base, text)) if text and "\0" not in text else ""


def _settings(file: str) -> dict[str, str]:
    with contextlib.suppress(ValueError):
        return dict(git_settings.parse(os.fsencode(text_of(os.path.realpath(file)))))
    return {}


def _is_bare(git_folder: str) -> bool:
    return _settings(f"{git_folder}/config").get("core.bare") == "true"


def _work_tree(git_folder: str) -> str:
    if named := _settings(f"{git_folder}/config").get("core.worktree"):
        return _path(named, git_folder)
    return os.path.dirname(git_folder) if git_folder.endswith("/.git") else ""


def _path(value: str, base: str) -> str:
    return os.path.realpath(os.path.join(base, os.path.expanduser(value.strip('"').replace("\0", ""))))


class Program(NamedTuple):
    """One thing that git may start."""

    file: str
    what: str
    """A setting, or the digest of a file."""


class Steering:
    """What some repositories have git start, as things are now."""

    def __init__(self, markers: Sequence[str], writable: Sequence[str]) -> None:
        """A marker is a `.git`, or another git directory. It may point to what is `writable`."""
        self.markers, self.writable = markers, writable
        self.programs: set[Program] = set()
        self.places: set[str] = set()
        """The files and folders that say so, whether or not they exist."""
        self.hook_folders: set[str] = set()
        self._seen: set[tuple[str, str]] = set()
        for file in map(os.path.expanduser, _USERS_CONFIGS):
            # What it says is known, and so are the hooks that it gives each new repository.
            self._config(file, "/", "/")
            if template := _settings(file).get("init.templatedir"):
                self._hooks(f"{_path(template, '/')}/hooks")
        self.hook_folders.clear()
        for marker in markers:
            self._repository(marker, os.path.dirname(marker) if marker.endswith("/.git") else marker)

    def _repository(self, marker: str, tree: str) -> None:
        if (marker, tree) in self._seen:
            return
        self._seen.add((marker, tree))
        if os.path.islink(marker) or os.path.isfile(marker):
            self._pointer(marker, tree)
            return
        self._pointer(f"{marker}/commondir", tree)
        self._hooks(f"{marker}/hooks")
        for file in (*(f"{marker}/{name}" for name in _CONFIGS), *map(os.path.expanduser, _USERS_CONFIGS)):
            self._config(file, marker, tree)
        todo = f"{marker}/rebase-merge/git-rebase-todo"
        if (real := os.path.realpath(todo)) != todo:
            self.programs.add(Program(todo, real))
        self.programs |= {
            Program(todo, line) for line in re.findall(r"(?m)^[ \t]*(?:x|exec)\s.*", text_of(todo))
        }
        for pattern in ("modules/*/HEAD", "modules/*/*/HEAD", "modules/*/*/*/HEAD", "worktrees/*/HEAD"):
            for inner in map(os.path.dirname, map(str, Path(marker).glob(pattern))):
                if _is_git_folder(inner):
                    self._repository(inner, _work_tree(inner) or inner)

    def _pointer(self, file: str, tree: str) -> None:
        self.places.add(file)
        target = os.path.realpath(file) if os.path.islink(file) else _named_in(file, os.path.dirname(file))
        if target:
            # It could be made a repository later, by a change that is no hook or setting.
            if not (places.within_any(target, self.writable) and _is_git_folder(target)):
                self.programs.add(Program(file, target))
            self._repository(target, tree)

    def _config(self, file: str, git_folder: str, tree: str, depth: int = 0) -> None:
        self.places |= {file, real := os.path.realpath(file)}
        content = os.fsencode(text_of(real))
        if real != file:
            self.programs.add(Program(file, real))
        if os.path.isfile(real) and len(content) != os.path.getsize(real):  # too long, or unreadable
            self.programs.add(Program(real, _digest(real)))
        for key, value in git_settings.active(content):
            if key == "core.worktree" and places.within_any(_path(value, git_folder), self.writable):
                continue
            self.programs.add(Program(real, f"{key}={value}"))
            if key == "core.hookspath":
                self._hooks(folder := _path(value, tree))
                if folder.endswith("/_"):  # husky's hooks call the scripts one folder up
                    self._hooks(folder.removesuffix("/_"))
            elif re.fullmatch(r"include(if\..*)?\.path", key) and depth < _MOST_INCLUDES:
                self._config(_path(value, os.path.dirname(file)), git_folder, tree, depth + 1)

    def _hooks(self, folder: str) -> None:
        self.places |= {folder, real := os.path.realpath(folder)}
        self.hook_folders.add(real)
        if real != folder:
            self.programs.add(Program(folder, real))
        with contextlib.suppress(OSError):
            for hook in [entry.path for entry in os.scandir(real) if not entry.name.endswith(".sample")]:
                self.places.add(target := os.path.realpath(hook))
                if target != hook:
                    self.programs.add(Program(hook, target))
                if hook.endswith(".d") and target not in self.hook_folders:  # as a hook that runs several has
                    self._hooks(target)
                if os.path.isfile(target) and not re.fullmatch(_LFS_HOOK, text_of(target)):
                    self.programs.add(Program(target, f"{_digest(target)} {os.access(target, os.X_OK)}"))
        if os.path.isdir(real) and not os.access(real, os.R_OK):
            self.programs.add(Program(real, "unreadable"))


def _digest(path: str) -> str:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return "unreadable"


def new_programs(before: Steering, changes: Sequence[Change]) -> list[str]:
    """The files by which `changes` make git start something that it did not."""
    markers, writable = before.markers, before.writable
    made = {each.path for each in changes if each.kind != "deleted"}
    if not made:
        return []
    touched = {*_markers_among(made)}
    now = Steering([*markers, *touched], writable)
    known = {(os.path.basename(file), what) for file, what in before.programs}
    # A repository that has been moved or copied, or has a further work tree, starts what it did before.
    same = {
        each
        for each in now.programs
        if (os.path.basename(each.file), each.what) in known
        and not places.within_any(each.file, before.places)
    }
    new = {each.file for each in now.programs - before.programs - same}
    # The user may have added a hook meanwhile.
    newly_named = (
        Steering([each for each in touched if each not in markers], writable).programs if new else set()
    )
    own = made | {each.file for each in newly_named if places.within_any(each.file, writable)}
    return sorted(file for file in new if not own.isdisjoint([file, *places.ancestors(file)]))


def _markers_among(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        folder, name = os.path.split(path)
        if name == ".git":
            yield path
        elif name in ("HEAD", "objects", "refs", "commondir", "hooks", *_CONFIGS):
            yield from filter(_is_git_folder, [folder])
        elif folder.endswith(("/hooks", "/rebase-merge")):
            yield from filter(_is_git_folder, [os.path.dirname(folder)])
