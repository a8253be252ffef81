"""What a confined command may not touch although it is within its reach: what runs later with full rights."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bash_agent import paths
from bash_agent.changes import places
from bash_agent.changes.versions import read_start
from bash_agent.core import Change
from bash_agent.sandbox import bubblewrap

_CONFIG_BYTES = 1 << 20
_IN_GIT_FOLDER = (
    r"/\.git(?:/modules/.+?|/worktrees/[^/]+)?(?:/(config|config\.worktree|commondir|hooks(?:/.*)?))?$"
)
_NAMED_IN_CONFIG = r'(?im)^\s*(hookspath|path)\s*=\s*"?([^"\n#;]*[^"\s#;])'
# What `git init` and `git clone` write, and a name to commit under. None of it starts a program.
_HARMLESS_CONFIG = r"""(?ix) \s* ( \[ (core|user|extensions|(remote|branch)\ "[^"\\]*") \]
    | (repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|precomposeunicode
      |objectformat|refstorage|name|email|url|fetch|remote|merge) \s*=\s* (?!.*::) [^\\]* )? \s*"""


def own_places(others: Iterable[str]) -> list[str]:
    """The settings and the undo store, or a command could loosen its own guard."""
    own = {*places.own_folders(), os.path.realpath(paths.config_dir()), *others}
    with contextlib.suppress(OSError):  # a dotfile manager leaves symlinks here
        own.update(str(file.resolve()) for file in paths.config_dir().iterdir() if file.exists())
    return sorted(own)


def symlink_to_own_folders(workspace: str) -> str | None:
    """No mount can stop a command from pointing such a link somewhere else."""
    for folder in (paths.config_dir(), paths.data_dir(), paths.cache_dir()):
        for step in (folder, *folder.parents):
            if step.is_symlink() and places.within(os.path.realpath(step.parent), workspace):
                return str(step)
    return None


def installation() -> list[str]:
    """The code that builds the sandbox for the next command."""
    program = os.path.join(bubblewrap.PACKAGE_PARENT, "bash_agent")
    return [os.path.realpath(path) for path in (program, sys.base_prefix)]


def home_settings(workspace: str) -> list[str]:
    """Such as ~/.bashrc, where the workspace holds the home folder."""
    if not places.within(home := places.home(), workspace):
        return []
    named = [os.path.join(home, name) for name in os.listdir(home) if _is_setting(name)]
    return [*named, *map(os.path.realpath, named)]


def _is_setting(name: str) -> bool:
    return name.startswith(".") and name not in (".cache", ".npm", ".git")


def text_of(path: str) -> str:
    return os.fsdecode(read_start(path, _CONFIG_BYTES) or b"") if os.path.isfile(path) else ""


def linked_git_folder(workspace: str) -> str | None:
    """The repository of which `workspace` is a linked worktree. Both must say so."""
    marker = os.path.join(workspace, ".git")
    own = os.path.realpath(os.path.join(workspace, text_of(marker).removeprefix("gitdir:").strip()))
    points_back = os.path.realpath(os.path.join(own, text_of(f"{own}/gitdir").strip())) == marker
    is_linked = points_back and os.path.basename(os.path.dirname(own)) == "worktrees"
    return os.path.dirname(os.path.dirname(own)) if is_linked else None


def git_settings(git_folder: str) -> Iterator[str]:
    """Its hooks and config, those of its submodules and worktrees, and the files that the config names."""
    if not os.path.isdir(git_folder):
        yield git_folder  # a file that says where the repository is
        return
    for name in ("hooks", "config", "config.worktree", "commondir"):
        if os.path.lexists(path := os.path.join(git_folder, name)):
            yield from {path, os.path.realpath(path)}
    with contextlib.suppress(OSError):
        hooks = Path(git_folder, "hooks").iterdir()
        yield from [os.path.realpath(hook) for hook in hooks if hook.is_symlink()]
    for key, value in re.findall(_NAMED_IN_CONFIG, text_of(f"{git_folder}/config")):
        base = git_folder if key.lower() == "path" else os.path.dirname(git_folder)
        named = os.path.realpath(os.path.join(base, os.path.expanduser(value)))
        yield named.removesuffix("/_")  # husky's hooks call the scripts one folder up
    for pattern in ("modules/*/HEAD", "modules/*/*/HEAD", "worktrees/*/HEAD"):
        for head in Path(git_folder).glob(pattern):
            yield from git_settings(str(head.parent))


def runs_later(changes: Iterable[Change], workspace: str, guarded: Sequence[str]) -> list[str]:
    """The hooks and settings that `changes` have put in place. A mount can guard only what already exists."""
    home = places.home()

    def is_hook_or_setting(change: Change) -> bool:
        path = change.path
        if places.within_any(path, guarded):
            return True
        in_home = places.within(path, home) and places.within(home, workspace)
        if in_home and _is_setting(path[len(home) + 1 :].partition("/")[0]):
            return True
        if not (found := re.search(_IN_GIT_FOLDER, path)) or change.kind == "deleted":
            return False
        was = re.search(_IN_GIT_FOLDER, change.source or "")
        if (
            path.endswith(".sample")
            or (was and was[0] == found[0])
            or (change.is_folder and not change.source)
        ):
            return False
        lines = text_of(path).split("\n") if found[1] == "config" and not os.path.islink(path) else ["?"]
        return not (os.path.isfile(path) and all(re.fullmatch(_HARMLESS_CONFIG, line) for line in lines))

    return [change.path for change in changes if is_hook_or_setting(change)]
