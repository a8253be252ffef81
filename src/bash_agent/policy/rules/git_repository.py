"""Whether a repository could make a reading git command start a program.

A repository may come from a stranger's archive, so its settings are read here, without git. The user's
own global settings are trusted.
"""

import os
import re

from bash_agent.policy import git_settings

# These may start a program, but not in a command that only reads.
_IDLE_KEY = re.compile(
    r"""(?x) core\.(editor|hookspath|sshcommand|worktree) | merge\.tool | remote\..*\.(url|pushurl)
    | (branch|pull|push|fetch|init|gc|gui|rebase|commit|tag|alias|url|http|credential|maintenance|receive
        |mergetool|difftool)\..+ | submodule\..*\.url"""
)
# These name no program, but make a reader start git's own: to fetch, or to check a signature.
_WAKING_KEY = re.compile(r"remote\..*\.(promisor|partialclonefilter)|extensions\.partialclone|format\..+")
# In the index, the mode of a nested repository. Its flags follow 36 bytes on, and then its path.
_NESTED_MODE = re.compile(rb"\x00\x00(?=[\xe0-\xef].{36})", re.S)
_MAX_REPOSITORIES = 50
_MAX_BYTES = 64_000_000


class _HazardError(Exception):
    """Its message says how the repository could start a program."""


def hazard(folder: str, *, committing: bool = False) -> str:
    """Why git is not safe to run unasked in `folder`, or nothing."""
    try:
        path = os.path.realpath(folder)
        seen: set[str] = set()
        while True:
            if os.path.lexists(os.path.join(path, "HEAD")):  # A bare repository can hide in any folder.
                _check(path, path, seen, committing)
            marker = os.path.join(path, ".git")
            if os.path.lexists(marker) and _check(_git_folder(path), path, seen, committing):
                return ""
            if path == "/":
                return ""
            path = os.path.dirname(path)
    except _HazardError as error:
        return str(error)
    except (OSError, ValueError):
        return "the repository's settings cannot be read"


def remote_urls(folder: str) -> dict[str, str]:
    """The remotes of the repository that holds `folder`, as far as its settings can be read."""
    while folder != "/" and not os.path.lexists(os.path.join(folder, ".git")):
        folder = os.path.dirname(folder)
    try:
        settings = git_settings.parse(_read(f"{_common_folder(_git_folder(folder))}/config"))
    except (OSError, ValueError):
        return {}
    return {match[1]: url for key, url in settings if (match := re.fullmatch(r"remote\.(.+)\.url", key))}


def _read(path: str) -> bytes:
    if not os.path.exists(path):
        return b""
    if not os.path.isfile(path) or os.path.getsize(path) > _MAX_BYTES:
        raise OSError(path)
    with open(path, "rb") as file:
        return file.read()


def _git_folder(tree: str) -> str:
    marker = os.path.join(tree, ".git")
    if os.path.isdir(marker):
        return marker
    return os.path.join(tree, os.fsdecode(_read(marker)).removeprefix("gitdir: ").rstrip("\r\n"))


def _common_folder(git_folder: str) -> str:
    return os.path.join(git_folder, os.fsdecode(_read(f"{git_folder}/commondir")).rstrip("\r\n"))


def _check(git_folder: str, tree: str, seen: set[str], committing: bool) -> bool:
    """Returns whether git would take this for a repository, and look no further up."""
    if len(seen) > _MAX_REPOSITORIES:
        raise _HazardError("the repository has too many nested ones to check")
    seen.add(tree)
    common = _common_folder(git_folder)
    settings = git_settings.parse(_read(f"{common}/config")) + git_settings.parse(
        _read(f"{git_folder}/config.worktree")
    )
    hook_folders = [f"{common}/hooks"]
    for key, value in settings:
        is_harmless = _IDLE_KEY.fullmatch(key) or git_settings.is_inert(key, value)
        if (
            not is_harmless
            or _WAKING_KEY.fullmatch(key)
            or (committing and re.match(r"core\.editor|commit\.|gc\.", key))
        ):
            raise _HazardError(f"the repository's own setting {key[:40]!r} may start a program")
        if key in ("core.hookspath", "core.worktree") and re.search(r'["\\#;%~]', value):
            raise OSError(value)
        if key == "core.hookspath":
            hook_folders.append(os.path.join(tree, value))
        elif key == "core.worktree" and os.path.realpath(os.path.join(git_folder, value)) != tree:
            raise _HazardError("the repository's files are somewhere else")
    for hooks in filter(os.path.isdir, hook_folders):
        # Even `git status` runs the post-index-change hook, when it refreshes the index.
        active = [name for name in os.listdir(hooks) if not name.endswith(".sample")]
        if "post-index-change" in active or (committing and active):
            raise _HazardError("the repository has a hook that git would run")
    _check_nested(
        git_folder, tree, seen, plain_names=all(key != "extensions.objectformat" for key, _ in settings)
    )
    head = re.match(rb"ref: refs/|[0-9a-f]{40}", _read(f"{git_folder}/HEAD"))
    return bool(head) and all(os.access(f"{common}/{name}/", os.X_OK) for name in ("objects", "refs"))


def _check_nested(git_folder: str, tree: str, seen: set[str], *, plain_names: bool) -> None:
    """`git status` and `git diff` run in each nested repository too, under its settings."""
    index = _read(f"{git_folder}/index")
    if not index:
        return
    is_split = any(name.startswith("sharedindex.") for name in os.listdir(git_folder))
    if is_split or ((index[4:8] > b"\0\0\0\3" or not plain_names) and b"\0\0\xe0\0" in index):
        raise _HazardError("the repository's nested ones cannot be checked")
    for match in _NESTED_MODE.finditer(index):
        start = match.start() + (40 if index[match.start() + 36] & 0x40 else 38)
        name = index[start : start + 4096].partition(b"\0")[0]
        nested = os.path.join(tree, os.fsdecode(name))
        if os.path.lexists(os.path.join(nested, ".git")) and (nested := os.path.realpath(nested)) not in seen:
            _check(_git_folder(nested), nested, seen, committing=False)
