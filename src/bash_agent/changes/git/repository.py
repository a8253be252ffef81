"""One repository on both sides of a command: its refs, index and objects."""

import hashlib
import os
import re
import zlib
from collections.abc import Collection, Iterable
from functools import cached_property, partial
from typing import NamedTuple

from bash_agent.changes import places
from bash_agent.changes.delta import Tree
from bash_agent.changes.git.layout import shared_parts, uses_sha256
from bash_agent.changes.git.scratch import Deadline, ScratchGit, Unreadable, config_for
from bash_agent.changes.versions import list_quietly

_LOOSE_OR_PACK = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/pack-\w+\.(pack|idx))")
_MAX_BYTES = 32 << 20
_MAX_LIST_BYTES = 8 << 20
_MAX_PATHSPECS = 50
_PSEUDO_REFS = ("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")
"""Files in one format of refs, and entries of the tables in the other."""
_REF_STORAGE = ("HEAD", *_PSEUDO_REFS, "refs", "packed-refs", "logs", "reftable")


class Head(NamedTuple):
    branch: str
    """Empty if it is detached."""
    commit: str
    """Empty before the first."""


class Repository:
    """Whatever cannot be read raises `Unreadable`. A `git_dir` is that of one work tree."""

    def __init__(self, folder: str, old: Tree, new: Tree, deadline: Deadline) -> None:
        self.folder, self.old, self.new, self._deadline = folder, old, new, deadline
        self._lent: dict[tuple[Tree, str], str] = {}
        self._answers: dict[tuple[str, ...], list[str]] = {}
        self._scratch: ScratchGit | None = None

    def close(self) -> None:
        if self._scratch:
            self._scratch.close()

    @cached_property
    def is_sha256(self) -> bool:
        return uses_sha256(self.config(self.new))

    def config(self, tree: Tree) -> str:
        return tree.text(f"{self.folder}/config", _MAX_LIST_BYTES)

    def refs(self, tree: Tree) -> dict[str, str]:
        if not tree.has(f"{self.folder}/HEAD"):
            return {}
        rows = self._ask(tree, self.folder, "for-each-ref", "--format=%(refname) %(objectname) %(symref)")
        return {name: value for name, value, target in (row.split(" ") for row in rows) if not target}

    def head(self, tree: Tree, git_dir: str) -> Head:
        if not (target := self._ask(tree, git_dir, "symbolic-ref", "--quiet", "HEAD", worst=1)):
            return Head("", self._ask(tree, git_dir, "rev-parse", "--verify", "HEAD")[0])
        if not target[0].startswith("refs/heads/"):
            raise Unreadable
        return Head(target[0].removeprefix("refs/heads/"), self.refs(tree).get(target[0], ""))

    def has_marker(self, tree: Tree, git_dir: str, name: str) -> bool:
        """One that git keeps while something is under way, such as MERGE_HEAD."""
        if name not in _PSEUDO_REFS:
            return tree.has(f"{git_dir}/{name}")
        return bool(self._ask(tree, git_dir, "rev-parse", "--quiet", "--verify", name, worst=1))

    def _reflog(self, tree: Tree, git_dir: str, ref: str, form: str) -> list[str]:
        """Newest first."""
        if not (self.head(tree, git_dir).commit if ref == "HEAD" else ref in self.refs(tree)):
            return []
        return self._ask(tree, git_dir, "log", "--walk-reflogs", f"--format=tformat:{form}", ref, "--")

    def reflog_actions(self, git_dir: str, ref: str) -> list[str]:
        """What a reflog has gained, such as "commit (amend)" and "checkout"."""
        if not self._touched:
            return []
        old, new = (self._reflog(tree, git_dir, ref, "%gs") for tree in (self.old, self.new))
        return [line.partition(":")[0] for line in new[: max(len(new) - len(old), 0)]]

    def stashes(self, tree: Tree) -> set[str]:
        if not (latest := self.refs(tree).get("refs/stash")):
            return set()
        return {latest, *self._reflog(tree, self.folder, "refs/stash", "%H")}

    def stash_parts(self, stash: str) -> list[str]:
        """The commit it was made on, that of its index, and that of its untracked files if there is one."""
        return self._git.run("rev-parse", f"{stash}^@")

    def _rev_list(self, tip: str, without: Iterable[str], *options: str) -> list[str]:
        lines = [tip, *(f"^{each}" for each in set(without) if each)]
        return self._git.run("rev-list", *options, "--stdin", lines=lines)

    def count(self, tip: str, without: Iterable[str]) -> int:
        """The commits that lead to `tip`, and to none of the others."""
        return int(self._rev_list(tip, without, "--count")[0]) if tip else 0

    def knows(self, commit: str) -> bool:
        return not self._git.run("cat-file", "--batch-check", lines=[commit])[0].endswith("missing")

    def commits(self, tip: str, without: Iterable[str], most: int) -> tuple[int, tuple[str, ...]]:
        """As `count`, with the subjects of the latest. What is not here among the others is passed over."""
        walk = partial(self._rev_list, tip, set(without), "--ignore-missing")
        shown = walk(f"--max-count={most}", "--format=>%<(60,trunc)%s")
        return int(walk("--count")[0]), tuple(line[1:].rstrip() for line in shown if line.startswith(">"))

    def differing(self, first: str, second: str) -> list[str]:
        return self._git.run("diff-tree", "-r", "-z", "--name-only", first, second, end="\0")

    def files(self, commit: str, names: Collection[str] = ()) -> dict[str, str]:
        """The blob of each file, or at least of those in `names`."""
        if not commit:
            return {}
        wanted = names if len(names) <= _MAX_PATHSPECS else ()
        rows = self._git.run("--literal-pathspecs", "ls-tree", "-rz", commit, "--", *wanted, end="\0")
        return {name: about.split()[2] for about, _, name in (row.partition("\t") for row in rows)}

    def index(self, tree: Tree, git_dir: str) -> dict[str, str]:
        """The blob of each file. Empty for one with a conflict."""
        if not self._lend_index(tree, git_dir):
            return {}
        rows = (row.partition("\t") for row in self._git.run("ls-files", "-sz", end="\0"))
        return {name: about.split()[1] if about.endswith("0") else "" for about, _, name in rows}

    def staged(self, tree: Tree, git_dir: str) -> dict[str, str]:
        """How each staged file differs from the last commit. A conflict ends in U."""
        if not self._lend_index(tree, git_dir):
            return {}
        base = self.head(tree, git_dir).commit or self._object_id(b"tree", b"")
        fields = self._git.run("diff-index", "--cached", "--ita-invisible-in-index", "-z", base, end="\0")
        return dict(zip(fields[1::2], fields[::2], strict=False))

    def blob_id(self, content: bytes) -> str:
        return self._object_id(b"blob", content)

    def known_before(self, blobs: Iterable[str]) -> set[str]:
        paths = {blob: f"{self.folder}/objects/{blob[:2]}/{blob[2:]}" for blob in blobs}
        old = [blob for blob, path in paths.items() if self.old.has(path) or not self.new.has(path)]
        rows = self._git.run("cat-file", "--batch-check", lines=old) if old else []
        return {row.split()[0] for row in rows if not row.endswith("missing")}

    def _object_id(self, kind: bytes, content: bytes) -> str:
        data = b"%s %d\0%s" % (kind, len(content), content)
        return hashlib.new("sha256" if self.is_sha256 else "sha1", data, usedforsecurity=False).hexdigest()

    def _whole(self, tree: Tree, path: str, limit: int) -> bytes:
        """Empty if there is no such file."""
        if (content := tree.read(path, limit)) is None and tree.has(path):
            raise Unreadable
        return content or b""

    def _lend_index(self, tree: Tree, git_dir: str) -> bool:
        if not tree.has(path := f"{git_dir}/index"):
            return False
        self._git.put(".git/index", index := self._whole(tree, path, _MAX_BYTES))
        for name in shared_parts(index, self._names_in(tree, git_dir)):
            self._git.put(f".git/{name}", self._whole(tree, f"{git_dir}/{name}", _MAX_BYTES))
        return True

    def _ask(self, tree: Tree, git_dir: str, *arguments: str, worst: int = 0) -> list[str]:
        """Run git on the refs as they are on that side. It only warns of a damaged one, and leaves it out."""
        question = (f"--git-dir={self._lend_refs(tree if self._touched else self.new, git_dir)}", *arguments)
        if question not in self._answers:
            self._answers[question] = self._git.run(*question, worst=worst, strict=True)
        return self._answers[question]

    def _lend_refs(self, tree: Tree, git_dir: str) -> str:
        """Returns a git directory of our own that has them."""
        if (tree, git_dir) not in self._lent:
            common = None if git_dir == self.folder else self._lend_refs(tree, self.folder)
            self._lent[tree, git_dir] = own = f"lent{len(self._lent)}"
            if common:
                self._git.put(f"{own}/commondir", f"../{common}".encode())
            else:
                reftable = bool(re.search(r"(?im)^\s*refstorage\s*=\s*reftable", self.config(tree)))
                self._git.put(f"{own}/config", config_for(sha256=self.is_sha256, reftable=reftable))
                self._git.place(f"{own}/objects").symlink_to("../.git/objects")
            self._mirror(tree, git_dir, own)
        return self._lent[tree, git_dir]

    def _mirror(self, tree: Tree, git_dir: str, own: str) -> None:
        """A folder that the command left alone is only linked, since it may hold thousands of refs."""
        pending = [name for name in _REF_STORAGE if tree.has(f"{git_dir}/{name}")]
        while pending:
            self._deadline.check()
            path, copy = f"{git_dir}/{(name := pending.pop())}", self._git.place(f"{own}/{name}")
            if not (tree.touched[path].is_folder if path in tree.touched else os.path.isdir(path)):
                copy.write_bytes(self._whole(tree, path, _MAX_BYTES))
            elif path in self._touched:
                copy.mkdir()
                pending += (f"{name}/{each}" for each in self._names_in(tree, path))
            else:
                copy.symlink_to(path)

    @cached_property
    def _touched(self) -> dict[str, set[str]]:
        """Each path in the git directory that was touched or holds such a one, with their names in it."""
        paths = {each for each in (*self.old.touched, *self.new.touched) if places.within(each, self.folder)}
        names: dict[str, set[str]] = {path: set() for path in paths | places.folders_above(paths)}
        for folder, name in map(os.path.split, names):
            names[folder].add(name)
        return names

    def _names_in(self, tree: Tree, folder: str) -> list[str]:
        names = {*self._touched.get(folder, ()), *(list_quietly(folder) if os.path.isdir(folder) else ())}
        return [name for name in names if tree.has(f"{folder}/{name}")]

    @property
    def _git(self) -> ScratchGit:
        if self._scratch is None:
            self._scratch = ScratchGit(self._deadline, sha256=self.is_sha256)
            if os.path.isdir(objects := f"{self.folder}/objects"):
                self._scratch.borrow_objects(objects)
            if shallow := self.new.read(f"{self.folder}/shallow", _MAX_LIST_BYTES):
                self._scratch.put(".git/shallow", shallow)
            self._copy_new_objects(self._scratch)
        return self._scratch

    def _copy_new_objects(self, scratch: ScratchGit) -> None:
        """Those of a rehearsal are not on the disk. History needs no blobs, which are most of them."""
        room = _MAX_BYTES
        names = (
            places.shown(path, self.folder) for path, new in self.new.touched.items() if not new.is_folder
        )
        for name in filter(_LOOSE_OR_PACK.fullmatch, names):
            self._deadline.check()
            if os.path.lexists(path := f"{self.folder}/{name}") or _is_blob(self.new.start(path, 512)):
                continue
            if content := self.new.read(path, room):
                room -= len(content)
                scratch.put(f".git/{name}", content)


def _is_blob(start: bytes | None) -> bool:
    try:
        return zlib.decompressobj().decompress(start or b"", 4) == b"blob"
    except zlib.error:
        return False
