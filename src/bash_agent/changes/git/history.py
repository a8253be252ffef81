"""The facts that tell how a repository's refs, stashes and index differ."""

import os
import re
from collections.abc import Collection, Iterator

from bash_agent.changes.git.repository import Repository
from bash_agent.core import Fact

_NAMED = 3
_HEADS = "refs/heads/"
_PREFIXES = {_HEADS: "branch ", "refs/tags/": "tag ", "refs/remotes/": "remote branch "}
_REWRITING = re.compile(r"amend|rebase")
_UNDER_WAY = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge/head-name": "rebase",
}


def named_ref(ref: str) -> str:
    return next((noun + ref[len(start) :] for start, noun in _PREFIXES.items() if ref.startswith(start)), ref)


def _about_files(kind: str, names: Collection[str]) -> Fact:
    """It names a few, and counts the others."""
    return Fact(kind, ", ".join(sorted(names)[:_NAMED]), max(len(names) - _NAMED, 0))


class History:
    def __init__(self, repository: Repository, git_dirs: Collection[str], changed: Collection[str]) -> None:
        """`git_dirs` are those that were touched, and `changed` the paths of all the command's changes."""
        self._repository, self._git_dirs, self._changed = repository, git_dirs, changed
        self._old, self._new = old, new = repository.old, repository.new
        self._is_new = not old.has(f"{repository.folder}/HEAD")
        self._before, self._after = repository.refs(old), repository.refs(new)
        self._heads = {
            git_dir: (repository.head(old, git_dir), repository.head(new, git_dir))
            for git_dir in git_dirs
            if old.has(f"{git_dir}/HEAD") and new.has(f"{git_dir}/HEAD")
        }
        # A stash holds on to the commit that it was made on, but nobody would look for it there.
        self._remaining = {
            *(commit for name, commit in self._after.items() if name != "refs/stash"),
            *(head.commit for _, head in self._heads.values()),
        }
        self._known = {*self._before.values(), *(head.commit for head, _ in self._heads.values())}
        self._changed_names = {*map(os.path.basename, changed)}
        self._renamed = dict(self._renames())

    def facts(self) -> Iterator[Fact]:
        if self._is_new:
            yield Fact("new repository")
        for git_dir in sorted(set(self._git_dirs) - self._heads.keys() - {self._repository.folder}):
            kind = "new worktree" if self._new.has(f"{git_dir}/HEAD") else "deleted worktree"
            yield Fact(kind, git_dir.rpartition("/")[2])
        for name in sorted({*self._before, *self._after} - {"refs/stash", *self._renamed.values()}):
            if self._before.get(name) != self._after.get(name) and (
                name.startswith(_HEADS) or not self._is_new
            ):
                yield from self._of_ref(name)
        yield from self._of_stashes()
        for git_dir in self._heads:
            yield from self._of_head(git_dir)
        for git_dir in self._git_dirs:
            if f"{git_dir}/index" in self._changed and self._new.has(f"{git_dir}/HEAD"):
                yield from self._of_index(git_dir)

    def _renames(self) -> Iterator[tuple[str, str]]:
        gone = {commit: name for name, commit in self._before.items() if name not in self._after}
        for name in self._after.keys() - self._before.keys():
            source = gone.get(self._after[name], "")
            if name.startswith(_HEADS) and source.startswith(_HEADS):
                yield name, gone.pop(self._after[name])

    def _of_ref(self, name: str) -> Iterator[Fact]:
        repository, old, new = self._repository, self._before.get(name, ""), self._after.get(name, "")
        short = name.removeprefix(_HEADS)
        if name in self._renamed:
            yield Fact("renamed", f"{named_ref(self._renamed[name])} to {short}")
        elif not new:
            lost = 0 if name.startswith("refs/remotes/") else repository.count(old, self._remaining)
            yield Fact("deleted unmerged" if lost else "deleted", named_ref(name), lost)
        elif not name.startswith(_HEADS):
            yield Fact("updated" if old else "new", named_ref(name))
        elif old:
            yield from self._of_move(short, old, new, (repository.folder, name))
        else:
            if not (self._is_new or any(head == (short, "") for head, _ in self._heads.values())):
                yield Fact("new", named_ref(name))
            if gained := repository.count(new, self._known):
                yield Fact("commits", short, gained)

    def _of_move(self, name: str, old: str, new: str, log: tuple[str, str]) -> Iterator[Fact]:
        repository = self._repository
        left, gained = repository.count(old, [new]), repository.count(new, [old])
        if left and gained >= left and any(map(_REWRITING.search, repository.reflog_actions(*log))):
            yield Fact("rewritten", name, left)
            gained -= left
        elif left and not repository.count(old, self._remaining):
            yield Fact("rewound", name, left)
        elif left:
            yield Fact("undone" if self._keeps_files(old, new, log) else "dropped", name, left)
        if gained:
            yield Fact("commits", name, gained)

    def _keeps_files(self, old: str, new: str, log: tuple[str, str]) -> bool:
        """As after `git reset --soft`, which leaves the commits' work in the work tree."""
        was_checked_out = any((a.commit, b.commit) == (old, new) for a, b in self._heads.values())
        if not was_checked_out or "reset" not in self._repository.reflog_actions(*log):
            return False
        return self._changed_names.isdisjoint(map(os.path.basename, self._repository.differing(old, new)))

    def _of_head(self, git_dir: str) -> Iterator[Fact]:
        repository, (old, new) = self._repository, self._heads[git_dir]
        log = git_dir, "HEAD"
        for marker, action in _UNDER_WAY.items():
            had_it = repository.has_marker(self._old, git_dir, marker)
            if had_it and not repository.has_marker(self._new, git_dir, marker):
                reflog_actions = repository.reflog_actions(*log)
                if any("abort" in each for each in reflog_actions) or (action != "rebase" and old == new):
                    yield Fact("aborted", action)
        is_rebasing = any(tree.has(f"{git_dir}/rebase-merge/head-name") for tree in (self._old, self._new))
        if old == new or (old.branch and old.branch == new.branch):
            return
        if is_rebasing:
            if old.branch and not new.branch:
                yield Fact("rebasing")
        elif not (old.branch or new.branch) and "checkout" not in repository.reflog_actions(*log):
            yield from self._of_move("the detached HEAD", old.commit, new.commit, log)
        elif self._renamed.get(_HEADS + new.branch) != _HEADS + old.branch:
            yield Fact("switched", f"branch {new.branch}" if new.branch else f"commit {new.commit[:7]}")
            if not old.branch and (lost := repository.count(old.commit, self._remaining)):
                yield Fact("dropped", "the detached HEAD", lost)
            if not new.branch and (gained := repository.count(new.commit, self._known)):
                yield Fact("commits", "the detached HEAD", gained)

    def _of_stashes(self) -> Iterator[Fact]:
        before, after = self._repository.stashes(self._old), self._repository.stashes(self._new)
        if after - before:
            yield Fact("stashed")
        popped = sum(map(self._was_applied, before - after))
        for kind, number in (("popped", popped), ("dropped stash", len(before - after) - popped)):
            if number:
                yield Fact(kind, "", number)

    def _was_applied(self, stash: str) -> bool:
        base, _, *untracked = self._repository.stash_parts(stash)
        names = self._repository.differing(base, stash) or self._repository.files("".join(untracked[:1]))
        return any(path.endswith(f"/{name}") for name in [*names][:10] for path in self._changed)

    def _of_index(self, git_dir: str) -> Iterator[Fact]:
        before, after = (self._repository.staged(tree, git_dir) for tree in (self._old, self._new))
        fresh = {name for name in after if after[name] != before.get(name)}
        if conflicts := [name for name in fresh if after[name].endswith("U")]:
            yield _about_files("conflicts", conflicts)
        elif fresh:
            yield _about_files("staged", fresh)
        heads = self._heads.get(git_dir)
        # A file that changed too was stashed or discarded, which is told already.
        gone = [
            name for name in before.keys() - after.keys() if os.path.basename(name) not in self._changed_names
        ]
        if gone and heads and heads[0] == heads[1]:
            yield _about_files("unstaged", gone)
