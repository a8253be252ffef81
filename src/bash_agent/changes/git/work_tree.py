"""Whether git still holds what a command took from the files of a work tree."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from bash_agent.changes import places
from bash_agent.changes.delta import Tree
from bash_agent.changes.git.repository import Repository
from bash_agent.core import Change

_MAX_FILES = 5000
_MAX_FILE_BYTES = 4 << 20
_MAX_BYTES = 16 << 20
_CHECKING_OUT = ("checkout", "reset", "merge", "pull", "rebase", "cherry-pick", "revert")


def _was_busy(repository: Repository, git_dir: str, change: Change) -> bool:
    """Git locks the index to write a file, which moves its folder's date. An edit leaves that alone."""
    written = repository.new.touched.get(change.path)
    return git_dir in repository.new.touched or not written or os.stat(git_dir).st_mtime_ns >= written.mtime


def explain_files(repository: Repository, git_dir: str, top: str, files: list[Change]) -> Iterator[Change]:
    """`files` are modified or deleted, in the work tree `top`. Yields those that it can explain."""
    changes = {places.shown(each.path, top): each for each in files if _was_busy(repository, git_dir, each)}
    if not 0 < len(changes) <= _MAX_FILES:
        return
    old, new = repository.old, repository.new
    head, new_head = (repository.head(tree, git_dir).commit for tree in (old, new))
    committed = repository.files(head, changes)
    stashes = repository.stashes(new) - repository.stashes(old)
    reflog_actions = repository.reflog_actions(git_dir, "HEAD")
    # A deletion that is then committed was still the command's own.
    checks_out = "commit" not in reflog_actions and (
        bool(stashes)
        or (head != new_head and any(action.startswith(_CHECKING_OUT) for action in reflog_actions))
        or any(
            repository.has_marker(old, git_dir, name) != repository.has_marker(new, git_dir, name)
            for name in ("MERGE_HEAD", "REBASE_HEAD")
        )
    )
    savers = {*repository.refs(new).values(), new_head} - {*repository.refs(old).values(), head}
    savers.update(part for stash in stashes for part in repository.stash_parts(stash)[1:])
    saved = [committed, *(repository.files(commit, changes) for commit in sorted(savers)[:8])]
    before, after = (dict(_blobs(repository, tree, changes)) for tree in (old, new))
    index = repository.index(old, git_dir) if after else {}
    familiar = repository.known_before(blob for blobs in after.values() for blob in blobs)
    familiar.discard(repository.blob_id(b""))
    has_filters = "filter=" in old.text(f"{top}/.gitattributes", _MAX_FILE_BYTES)
    for name, blobs in before.items():
        change, size = changes[name], old.touched[changes[name].path].size
        if any(files.get(name) in blobs for files in saved):
            if checks_out and change.is_loss:
                yield replace(change, role="recoverable")
        elif change.kind == "deleted":
            # With a filter such as LFS, a committed file never equals its blob.
            if size and (name not in committed or not has_filters):
                yield replace(change, role="uncommitted")
        elif (
            (now := after.get(name, set())) != blobs
            and name in index
            and now & {*familiar, index[name], committed.get(name)}
        ):
            yield replace(change, role="uncommitted")


def _blobs(
    repository: Repository, tree: Tree, changes: Mapping[str, Change]
) -> Iterator[tuple[str, set[str]]]:
    """The ids that each file could have, as git may turn CRLF into LF."""
    room = _MAX_BYTES
    for name, change in changes.items():
        if (content := tree.read(change.path, min(room, _MAX_FILE_BYTES))) is not None:
            room -= len(content)
            yield name, set(map(repository.blob_id, {content, content.replace(b"\r\n", b"\n")}))
