"""What a run left behind, in a form that can be compared."""

import hashlib
import os
import re
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.everyday.stage import Stage

State = dict[str, str]
"""A description for each path, and for each fact about a repository."""

_AGENT_FOLDERS = (".cache/bash-agent", ".local/share/bash-agent", ".config/bash-agent")

# Git is asked what these hold. An index has inode numbers and times, and the others have several spellings.
_GIT_STORAGE = re.compile(r"index|config|packed-refs|refs/.*|objects/(?!info/alternates).*")
_GIT_FACTS = {
    "refs": ("for-each-ref", "--format=%(refname) %(objectname) %(symref)"),
    "index": ("ls-files", "--stage", "-v"),
    "config": ("config", "--local", "--list"),
    "stash": ("reflog", "show", "refs/stash", "--"),
    "objects": ("cat-file", "--batch-all-objects", "--batch-check"),
    "packing": ("count-objects", "-v"),
}

# Of these, only the name and mode are compared: their content differs between two bare runs.
_UNSTABLE_CONTENT = (
    "*.dist-info/uv_cache.json",  # the times of the project's files
    "target/.rustc_info.json",  # a hash table, in random order
    "incremental/*/*/query-cache.bin",  # rustc's notes for its next build
)
# rustc names the folder of each incremental build after the time and a random number.
_BUILD_NAME = re.compile(r"(/incremental/[^/]+/s)-\w+-\w+")


def _walk(top: Path, skipped: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Each folder comes before what it holds."""
    for path in sorted(top.iterdir()):
        if path not in skipped:
            yield path
            if _is_folder(path):
                yield from _walk(path, skipped)


def _is_folder(path: Path) -> bool:
    return stat.S_ISDIR(path.lstat().st_mode)


def _is_git_folder(path: Path) -> bool:
    return (path / "HEAD").is_file() and ((path / "objects").is_dir() or (path / "commondir").is_file())


def _git_facts(folder: Path) -> Iterator[tuple[str, str]]:
    environment = {"PATH": os.environ["PATH"], "GIT_DIR": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
    for fact, arguments in _GIT_FACTS.items():
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=environment, capture_output=True, text=True
        )
        lines = done.stdout.splitlines()
        if fact == "config":  # order matters only among the values of one key
            lines.sort(key=lambda line: line.partition("=")[0])
        if fact == "packing":  # sizes depend on the file system
            lines = [line for line in lines if not line.startswith("size")]
        yield fact, "\n".join([f"exit {done.returncode}", *lines])


def _content(path: Path) -> bytes:
    if any(map(path.match, _UNSTABLE_CONTENT)):
        return b""
    content = path.read_bytes()
    if path.suffix == ".pyc":  # its header has the time of the source file
        return content[:8] + content[12:]
    if path.match("*.dist-info/RECORD"):  # it has the hash of uv_cache.json
        return re.sub(rb"(?<=/uv_cache\.json),.*", b"", content)
    return content


def _describe(path: Path) -> str:
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return f"link to {os.readlink(path)}"
    if not stat.S_ISREG(mode):
        return stat.filemode(mode)
    return f"{stat.filemode(mode)} {hashlib.sha256(_content(path)).hexdigest()[:16]}"


def results(stage: Stage) -> State:
    """The project, every repository and worktree beside it, and the remotes."""
    state: State = {}
    git_folders: list[str] = []
    for path in (*_walk(stage.work), *_walk(stage.remotes)):
        name = str(path.relative_to(stage.root))
        owner = next((each for each in reversed(git_folders) if name.startswith(each)), None)
        if _is_folder(path) and _is_git_folder(path):
            git_folders.append(f"{name}/")
            state |= {f"{name} ({fact})": text for fact, text in _git_facts(path)}
        elif owner and (_is_folder(path) or _GIT_STORAGE.fullmatch(name.removeprefix(owner))):
            continue
        state[_BUILD_NAME.sub(r"\1", name)] = _describe(path)
    return state


def caches(stage: Stage) -> State:
    """Every other file, since settings can move a cache anywhere. Rewriting one counts as a change."""
    skipped = frozenset({stage.work, stage.remotes, *(stage.home / each for each in _AGENT_FOLDERS)})
    return {
        str(path.relative_to(stage.root)): f"{_describe(path)} {path.lstat().st_mtime_ns}"
        for path in _walk(stage.root, skipped)
        if not _is_folder(path)
    }


def differences(first: State, second: State) -> list[str]:
    found = []
    for name in sorted({name for name, _ in first.items() ^ second.items()}):
        old, new = (state.get(name, "absent").splitlines() for state in (first, second))
        gone, come = [line for line in old if line not in new], [line for line in new if line not in old]
        found.append(f"{name}: {'; '.join(gone[:3]) or '-'} -> {'; '.join(come[:3]) or '-'}")
    return found
