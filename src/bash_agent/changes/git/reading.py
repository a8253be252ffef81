"""Giving changes the meaning that git gives them."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from bash_agent.changes import places
from bash_agent.changes.delta import Tree
from bash_agent.changes.git import layout
from bash_agent.changes.git.history import History
from bash_agent.changes.git.layout import Layout, WorkTree
from bash_agent.changes.git.repository import Repository
from bash_agent.changes.git.scratch import Deadline, Unreadable
from bash_agent.changes.git.work_tree import explain_files
from bash_agent.core import Change, Fact, Role

FAILURES = (Unreadable, OSError, ValueError, IndexError)
"""All that a damaged repository, or a full disk, can lead to."""
_MAX_CONFIG_BYTES = 1 << 20


class GitReader:
    def __init__(self, old: Tree, new: Tree) -> None:
        self.old, self.new, self.deadline = old, new, Deadline()
        self.layout = Layout(old, new)
        self._open: dict[str, Repository] = {}

    def close(self) -> None:
        for repository in self._open.values():
            repository.close()

    def repository(self, folder: str) -> Repository:
        if folder not in self._open:
            self._open[folder] = Repository(folder, self.old, self.new, self.deadline)
        return self._open[folder]

    def own_files(self, changes: list[Change]) -> Iterator[Change]:
        """Those that are git's bookkeeping, hooks or config, each with its role."""
        inside: dict[str, list[Change]] = defaultdict(list)
        hooks: dict[WorkTree, set[str | None]] = {}
        for change in changes:
            folder = os.path.dirname(change.path)
            if repository := self.layout.repository(folder):
                inside[repository].append(change)
            elif layout.is_own_config(change.path):
                yield replace(change, role="config")
            elif tree := self.layout.work_tree(folder):
                if tree not in hooks:
                    configs = map(self.repository(tree.repository).config, (self.old, self.new))
                    hooks[tree] = {layout.hooks_folder(config, tree.top) for config in configs} - {tree.top}
                if folder in hooks[tree]:
                    yield replace(change, role="hook")
        changed = {path for change in changes for path in change.paths} if inside else set()
        for folder, own in inside.items():
            yield from self._of_repository(self.repository(folder), own, changed)

    def work_files(self, changes: list[Change]) -> Iterator[Change]:
        """Those of which git holds, or discards, the old content."""
        trees: dict[WorkTree, list[Change]] = defaultdict(list)
        for change in changes:
            folder = os.path.dirname(change.path)
            is_taken = change.kind in ("modified", "deleted") and not change.is_folder
            if is_taken and not self.layout.repository(folder) and (tree := self.layout.work_tree(folder)):
                trees[tree].append(change)
        for tree, files in trees.items():
            with contextlib.suppress(*FAILURES):
                yield from explain_files(self.repository(tree.repository), tree.git_dir, tree.top, files)

    def _of_repository(
        self, repository: Repository, changes: list[Change], changed: Collection[str]
    ) -> Iterator[Change]:
        try:
            facts = [*self._facts(repository, changes, changed)]
        except FAILURES:
            facts = None
        kinds = None if facts is None else {fact.kind for fact in facts}
        for change in changes:
            if role := self._role(repository, change, kinds):
                carried, facts = (facts or [], None) if role == "git" else ([], facts)
                yield replace(change, role=role, root=repository.folder, facts=tuple(carried))

    def _facts(
        self, repository: Repository, changes: list[Change], changed: Collection[str]
    ) -> Iterator[Fact]:
        folder = repository.folder
        if not any(self.new.has(f"{folder}/{name}") for name in ("HEAD", "objects", "refs")):
            yield Fact("deleted repository")
        elif any(each.path == f"{folder}/config" and each.source and not each.overwrites for each in changes):
            yield Fact("moved repository")
        else:
            repository.head(self.new, folder)
            git_dirs = {layout.git_dir_of(change.path, folder) for change in changes}
            yield from History(repository, sorted(git_dirs), changed).facts()
            packs = [each for each in changes if each.path.startswith(f"{folder}/objects/pack/")]
            if any(each.kind != "deleted" for each in packs) and any(
                each.is_loss and each.path.startswith(f"{folder}/objects/") for each in changes
            ):
                yield Fact("packed")

    def _role(self, repository: Repository, change: Change, kinds: set[str] | None) -> Role:
        """`kinds` are those of the facts, or None if the repository could not be read."""
        name, told = places.shown(change.path, repository.folder), kinds or set()
        if "deleted repository" in told or ("moved repository" in told and change.kind == "moved"):
            return "git"
        if "new repository" in told and (
            layout.TEMPLATE.fullmatch(name)
            or change.is_folder
            or (name == "config" and layout.is_usual_config(repository.config(self.new)))
        ):
            return "git"
        if role := layout.steering_role(name):
            # Git writes its config anew, unchanged, whenever it deletes a branch.
            return "git" if self._is_rewritten_alike(change) else role
        if not all(places.within(path, repository.folder) for path in change.paths):
            return ""
        if layout.OBJECTS.fullmatch(name):
            return "git" if not change.is_loss or "packed" in told or "/info/" in name else ""
        if kinds is None:
            return "git" if name.startswith("logs/") and not change.is_loss else ""
        if change.kind == "deleted" and (name in ("index", "logs/HEAD") or name.startswith("lfs/objects/")):
            return ""  # no fact tells of that loss
        return "git" if change.is_folder or layout.BOOKKEEPING.fullmatch(name) else ""

    def _is_rewritten_alike(self, change: Change) -> bool:
        old, new = self.old.touched.get(change.path), self.new.touched.get(change.path)
        if not (old and new and old.same_rights(new)):
            return False
        before, after = (tree.read(change.path, _MAX_CONFIG_BYTES) for tree in (self.old, self.new))
        return before is not None and before == after
