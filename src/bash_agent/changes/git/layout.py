"""Where a path lies with regard to git, and what the files of a git directory are for."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from bash_agent.changes import places
from bash_agent.changes.delta import Tree
from bash_agent.core import Role

_WORK_TREE = r"(worktrees/[^/]+/)?"
_CONFIG = re.compile(_WORK_TREE + r"config(\.worktree)?|info/attributes")
_OWN_CONFIG = re.compile(r".*/(\.gitconfig|\.config/git/config)|/etc/gitconfig", re.DOTALL)
OBJECTS = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/[\w.-]+|info/(packs|commit-graph.*))")
SHARED_INDEX = re.compile(_WORK_TREE + r"sharedindex\.(?P<hash>([0-9a-f]{2})+)")
REF_TABLES = re.compile(_WORK_TREE + r"reftable/(tables\.list|0x[0-9a-fx-]+\.(ref|log))")
# Any other file in a git directory is listed by name.
BOOKKEEPING = re.compile(
    rf"{OBJECTS.pattern}|{SHARED_INDEX.pattern}|{REF_TABLES.pattern}|packed-refs|shallow|info/refs"
    rf"|gc\.(pid|log)|rr-cache/.+|lfs/(objects|tmp)/.+|worktrees/[^/]+/(commondir|gitdir|locked)|{_WORK_TREE}"
    r"((logs/)?(HEAD|refs/.+)|index|[A-Z_]+_(HEAD|MSG|EDITMSG|MODE|RR)|AUTO_MERGE|BISECT_[A-Z_]+"
    r"|(rebase-merge|rebase-apply|sequencer)/.+)"
)
_OWN_FOLDERS = re.compile(
    r"branches|hooks|info|lfs|logs|modules|objects|rebase-(merge|apply)|refs|reftable|rr-cache|sequencer"
    r"|worktrees"
)
TEMPLATE = re.compile(r"hooks/[\w-]+\.sample|description|info/exclude")
_USUAL_SETTING = re.compile(
    r'\[(core|extensions|(remote|branch) "[^"]*")\]|(repositoryformatversion|filemode|bare|logallrefupdates'
    r"|ignorecase|precomposeunicode|symlinks|objectformat|refstorage|url|fetch|remote|merge) = (?!ext::).*|"
)
_HOOKS_PATH = re.compile(r'(?im)^\s*hookspath\s*=\s*"?([^"\n\0]+)')


class WorkTree(NamedTuple):
    top: str
    git_dir: str
    """Its own git directory, with its HEAD and index."""
    repository: str
    """The one that it shares with linked work trees."""


def steering_role(name: str) -> Role:
    """For a file of a git directory that decides what later git commands run."""
    if name == "hooks" or name.startswith("hooks/"):
        return "hook"
    return "config" if _CONFIG.fullmatch(name) else ""


def is_own_config(path: str) -> bool:
    return path.endswith("config") and bool(_OWN_CONFIG.fullmatch(path))


def is_usual_config(text: str) -> bool:
    """As `git init` and `git clone` write it."""
    return bool(text) and all(_USUAL_SETTING.fullmatch(line.strip()) for line in text.split("\n"))


def uses_sha256(config: str) -> bool:
    return bool(re.search(r"(?im)^\s*objectformat\s*=\s*sha256", config))


def hooks_folder(config: str, top: str) -> str | None:
    named = _HOOKS_PATH.findall(config)
    return os.path.normpath(os.path.join(top, os.path.expanduser(named[-1].strip()))) if named else None


def git_dir_of(path: str, repository: str) -> str:
    linked = re.match(r"/worktrees/[^/]+(?=/)", path[len(repository) :])
    return repository + (linked[0] if linked else "")


def shared_parts(index: bytes, names: Iterable[str]) -> list[str]:
    """Of the files beside an index, those that it needs. A split one holds the hash in such a name."""
    shared = filter(None, map(SHARED_INDEX.fullmatch, names))
    return [each[0] for each in shared if bytes.fromhex(each["hash"]) in index]


def _is_named_so(folder: str) -> bool:
    return folder.endswith(".git") or ".git/modules/" in folder


class Layout:
    def __init__(self, old: Tree, new: Tree) -> None:
        self._trees = old, new
        self._repositories: dict[str, str | None] = {}
        self._work_trees: dict[str, WorkTree | None] = {}

    def repository(self, folder: str) -> str | None:
        """The innermost git directory that is `folder` or holds it."""
        for each, parent in places.not_yet_in(self._repositories, folder):
            above = self._repositories.get(parent)
            # A git directory of another name may have the user's folders in it, such as work trees.
            if above == parent and not (
                _is_named_so(parent) or _OWN_FOLDERS.fullmatch(os.path.basename(each))
            ):
                above = None
            self._repositories[each] = each if self._is_repository(each) else above
        return self._repositories[folder]

    def work_tree(self, folder: str) -> WorkTree | None:
        for each, parent in places.not_yet_in(self._work_trees, folder):
            self._work_trees[each] = self._starting_at(each) or self._work_trees.get(parent)
        return self._work_trees[folder]

    def _is_repository(self, folder: str) -> bool:
        old, new = self._trees
        if _is_named_so(folder):
            return any(tree.has(f"{folder}/HEAD") and tree.has(f"{folder}/config") for tree in self._trees)
        # Or a command could have a folder of the user's pass for one, by adding three names to it.
        return places.is_git_folder(folder, old.has) or (
            places.is_git_folder(folder, new.has) and not old.has(folder)
        )

    def _starting_at(self, top: str) -> WorkTree | None:
        git_dir = os.path.join(top, ".git")
        if not (tree := next((tree for tree in self._trees if tree.has(git_dir)), None)):
            return None
        if (link := tree.text(git_dir)).startswith("gitdir: ") and "\0" not in link:
            git_dir = os.path.realpath(os.path.join(top, link.removeprefix("gitdir: ")))
        repository = self.repository(git_dir)
        return WorkTree(top, git_dir, repository) if repository else None
