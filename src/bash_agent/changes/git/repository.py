"""One repository on both sides of a command: its refs, index and objects."""

import hashlib
import os
import re
import zlib
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from bash_agent.changes.delta import Tree
from bash_agent.changes.git.scratch import Deadline, ScratchGit, Unreadable

OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_LOOSE_OR_PACK = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/pack-\w+\.(pack|idx))")
_MAX_BYTES = 32 << 20
_MAX_LIST_BYTES = 8 << 20
_MAX_PATHSPECS = 50


class Head(NamedTuple):
    branch: str
    """Empty if it is detached."""
    commit: str
    """Empty before the first."""


class Repository:
    """Whatever cannot be read raises `Unreadable`. A `git_dir` is that of one work tree."""

    def __init__(self, folder: str, old: Tree, new: Tree, deadline: Deadline) -> None:
        self.folder, self.old, self.new, self._deadline = folder, old, new, deadline
        self._refs: dict[Tree, dict[str, str]] = {}
        self._scratch: ScratchGit | None = None

    def close(self) -> None:
        if self._scratch:
            self._scratch.close()

    @cached_property
    def is_sha256(self) -> bool:
        return bool(re.search(r"(?im)^\s*objectformat\s*=\s*sha256", self.config(self.new)))

    def config(self, tree: Tree) -> str:
        return tree.text(f"{self.folder}/config", _MAX_LIST_BYTES)

    def touched(self, tree: Tree, under: str) -> list[str]:
        """Files, relative to the git directory."""
        start, paths = f"{self.folder}/{under}/", tree.touched.items()
        cut = len(self.folder) + 1
        return [path[cut:] for path, version in paths if path.startswith(start) and not version.is_folder]

    def refs(self, tree: Tree) -> dict[str, str]:
        if tree not in self._refs:
            packed = os.fsdecode(self._whole(tree, f"{self.folder}/packed-refs", _MAX_LIST_BYTES))
            rows = (line.partition(" ") for line in packed.split("\n") if line[:1] not in "#^")
            refs = {name: value for value, _, name in rows}
            names = set(self.touched(tree, "refs"))
            for folder, _, files in os.walk(f"{self.folder}/refs"):
                names.update(f"{folder[len(self.folder) + 1 :]}/{name}" for name in files)
            for name in names:
                self._deadline.check()
                if tree.has(path := f"{self.folder}/{name}") and not name.endswith(".lock"):
                    refs[name] = tree.text(path)
            refs = {name: value for name, value in refs.items() if not value.startswith("ref: refs/")}
            if not all(map(OBJECT_ID.fullmatch, refs.values())):
                raise Unreadable
            self._refs[tree] = refs
        return self._refs[tree]

    def head(self, tree: Tree, git_dir: str) -> Head:
        text = tree.text(f"{git_dir}/HEAD")
        if text.startswith("ref: refs/heads/") and not text.endswith("/.invalid"):  # as with a reftable
            return Head(text.removeprefix("ref: refs/heads/"), self.refs(tree).get(text[5:], ""))
        if OBJECT_ID.fullmatch(text):
            return Head("", text)
        raise Unreadable

    def _log(self, tree: Tree, path: str) -> list[str]:
        return [line for line in tree.text(path, _MAX_LIST_BYTES).split("\n") if line]

    def reflog_actions(self, path: str) -> list[str]:
        """What a reflog has gained, such as "commit (amend)" and "checkout"."""
        gained = self._log(self.new, path)[len(self._log(self.old, path)) :]
        return [line.partition("\t")[2].partition(":")[0] for line in gained]

    def stashes(self, tree: Tree) -> set[str]:
        if not (latest := self.refs(tree).get("refs/stash")):
            return set()
        log = self._log(tree, f"{self.folder}/logs/refs/stash")
        logged = (line.partition(" ")[2].partition(" ")[0] for line in log)
        return {latest, *filter(OBJECT_ID.fullmatch, logged)}

    def stash_parts(self, stash: str) -> list[str]:
        """The commit it was made on, that of its index, and that of its untracked files if there is one."""
        return self._git.run("rev-parse", f"{stash}^@")

    def count(self, tip: str, without: Iterable[str]) -> int:
        """The commits that lead to `tip`, and to none of the others."""
        lines = [tip, *(f"^{each}" for each in set(without) if each)]
        return int(self._git.run("rev-list", "--count", "--stdin", lines=lines)[0]) if tip else 0

    def knows(self, commit: str) -> bool:
        return not self._git.run("cat-file", "--batch-check", lines=[commit])[0].endswith("missing")

    def commits(self, tip: str, without: Iterable[str], most: int) -> tuple[int, tuple[str, ...]]:
        """As `count`, with the subjects of the latest. What is not here among the others is passed over."""
        lines, walk = (
            [tip, *(f"^{each}" for each in set(without))],
            ("rev-list", "--ignore-missing", "--stdin"),
        )
        shown = self._git.run(*walk, f"--max-count={most}", "--format=>%<(60,trunc)%s", lines=lines)
        subjects = tuple(line[1:].rstrip() for line in shown if line.startswith(">"))
        return int(self._git.run(*walk, "--count", lines=lines)[0]), subjects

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
        self._git.put(".git/index", self._whole(tree, path, _MAX_BYTES))
        return True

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
        for name in filter(_LOOSE_OR_PACK.fullmatch, self.touched(self.new, "objects")):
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
