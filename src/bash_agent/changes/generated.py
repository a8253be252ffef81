"""Caches, ignored files and build output: what a tool can make again."""

import contextlib
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from bash_agent.changes import places
from bash_agent.changes.delta import Tree
from bash_agent.changes.git.reading import FAILURES, GitReader
from bash_agent.changes.git.scratch import ScratchGit
from bash_agent.changes.sqlite.files import is_database
from bash_agent.core import Change

_CACHE = re.compile(
    r"/(__pycache__(?=/[^/]+\.pyc$|$)|node_modules|site-packages|\.venv|\.(pytest|mypy|ruff)_cache|\.tox|\.nox|\.npm"
    r"|\.parcel-cache|\.cache|[^/]+\.egg-info)(?=/|$)"
)
_OF_A_VENV = re.compile(r"/(bin|lib|lib64|include|share|pyvenv\.cfg|\.gitignore)(/|$)")
_BUILD_FOLDER = re.compile(
    r"(^|/)(_?build|dist|target|out|obj|bin|venv|coverage|htmlcov|_site|cmake-build-\w+"
    r"|\.(next|nuxt|gradle|turbo|svelte-kit))/"
)
_ARTEFACT = re.compile(
    r"\.(py[co]|o|obj|a|so|dylib|class|d|gc(da|no)|tsbuildinfo|coverage|eslintcache)$"
    r"|/\.(pytest|mypy|ruff)_cache/|/node_modules/\.(cache|vite)/"
)
_PRECIOUS = re.compile(
    r"(^|/)\.env(rc|\.[^/]*)?$|\.(env|db|sqlite3?|duckdb|rdb|kdbx|key|pem|tfstate)(-wal|-journal)?$",
    re.IGNORECASE,
)
# Packages ship such files, and some tools keep their cache in a database.
_SHIPPED = re.compile(r"/(site-packages|node_modules)/[^/.][^/]*/|/\.(pytest|mypy|ruff)_cache/")
_COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"!<ar", b"\0asm")
_MAX_RULES_BYTES = 1 << 20


def is_artefact(path: str) -> bool:
    return bool(_ARTEFACT.search(path))


def _is_precious(change: Change) -> bool:
    return change.overwrites or bool(_PRECIOUS.search(change.path) and not _SHIPPED.search(change.path))


def _environment(path: str, environments: list[str]) -> str | None:
    """The virtual environment, of any name, that `path` is part of."""
    parts = (each for each in environments if path.startswith(each) and _OF_A_VENV.match(path, len(each)))
    return next(parts, None)


def caches(changes: list[Change], git: GitReader) -> Iterator[Change]:
    made = {each.path for each in changes if each.kind == "created"}
    environments = [os.path.dirname(path) for path in made if path.endswith("/pyvenv.cfg")]
    for change in changes:
        if change.path in made and (root := _environment(change.path, environments)):
            yield replace(change, role="cache", root=root)
            continue
        tree = git.layout.work_tree(os.path.dirname(change.path))  # which may itself lie in a cache
        found = _CACHE.search(change.path, len(tree.top) if tree else 0)
        if not found or (found.end() == len(change.path) and not change.is_folder):
            continue
        root = change.path[: found.end()]
        is_inside = all(places.within(path, root) for path in change.paths)
        if is_inside and (change.kind == "created" or not _is_precious(change)):
            yield replace(change, role="cache", root=root)


def rebuilt(changes: list[Change], old: Tree, new: Tree) -> Iterator[Change]:
    """A compiler's output in place of its earlier output. An installed program is not that."""
    for change in changes:
        is_candidate = change.replaced and not re.search(r"/s?bin/|^/usr/|^/lib", change.path)
        start = old.start(change.path, 4) if is_candidate else None
        if start in _COMPILED and start == new.start(change.path, 4):
            yield replace(change, role="recoverable")


def ignored(changes: list[Change], git: GitReader) -> Iterator[Change]:
    """Being ignored is not enough for a file that existed: people ignore their data and their secrets."""
    groups: dict[tuple[str, bool], dict[str, Change]] = defaultdict(dict)
    tops: dict[str, str | None] = {}
    for change in changes:
        if (folder := os.path.dirname(change.path)) not in tops:
            tops[folder] = _top(folder, git)
        if not (top := tops[folder]) or change.source or _is_precious(change):
            continue
        name, is_new = (
            places.shown(change.path, top) + ("/" if change.is_folder else ""),
            change.kind == "created",
        )
        if not name.endswith(".gitignore") and (is_new or _is_built(name, change, git.old)):
            groups[top, is_new][name] = change
    for (top, is_new), named in groups.items():
        with contextlib.suppress(*FAILURES):
            for name, root in _roots(top, [*named], git.new if is_new else git.old, git).items():
                change = named[name]
                if is_new or (_is_built(root, change, git.old) and not _is_database(change, git.old)):
                    yield replace(change, role="ignored", root=os.path.join(top, root).rstrip("/"))


def _is_built(name: str, change: Change, old: Tree) -> bool:
    """`name` is the file's, or that of a folder above it."""
    if _BUILD_FOLDER.search(name) or is_artefact(change.path):
        return True
    return bool(old.touched[change.path].mode & stat.S_IXUSR) and old.start(change.path, 4) in _COMPILED


def _is_database(change: Change, old: Tree) -> bool:
    return not is_artefact(change.path) and is_database(change.path, old)


def _top(folder: str, git: GitReader) -> str | None:
    """Where the rules begin. A repository of dot files ignores all else in the home folder."""
    if git.layout.repository(folder):
        return None
    tree = git.layout.work_tree(folder)
    ruled = (each for each in (folder, *places.ancestors(folder)) if git.new.has(f"{each}/.gitignore"))
    top = tree.top if tree else next(ruled, None)
    return top if top and not places.within(places.home(), top) else None


def _roots(top: str, names: list[str], tree: Tree, git: GitReader) -> dict[str, str]:
    """For each name that is ignored and not tracked, its topmost ignored folder, or else itself."""
    chains = {name: [name[: cut.end()] for cut in re.finditer("/", name)] + [name] for name in names}
    asked = {each for chain in chains.values() for each in chain}
    sources = {f"{each}.gitignore": f"{top}/{each}.gitignore" for each in ("", *asked) if each[-1:] in "/"}
    if work_tree := git.layout.work_tree(top):
        sources[".git/info/exclude"] = f"{work_tree.repository}/info/exclude"
    rules = {name: tree.read(path, _MAX_RULES_BYTES) or b"" for name, path in sources.items()}
    if not any(re.search(rb"(?m)^[^#\s]", text) for text in rules.values()):
        return {}
    with contextlib.closing(ScratchGit(git.deadline)) as scratch:
        for name in filter(rules.get, rules):
            scratch.put(name, rules[name])
        lines = (f"./{each}" for each in asked)  # a leading colon would be read as an option
        found = scratch.run("check-ignore", "--no-index", "--stdin", "-z", lines=lines, end="\0", worst=1)
    matched = {each.removeprefix("./") for each in found}
    roots = {
        name: next(each for each in chain if each in matched)
        for name, chain in chains.items()
        if name in matched
    }
    if roots and work_tree:
        tracked = git.repository(work_tree.repository).index(tree, work_tree.git_dir)
        return {name: root for name, root in roots.items() if name not in tracked}
    return roots
