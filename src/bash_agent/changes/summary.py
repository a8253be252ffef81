"""Changes sorted by what they mean. Every account of them is worded from this."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

from bash_agent.changes import places
from bash_agent.core import Change, GitFact

STEERING_ROLES = ("hook", "config")
"""Git's hooks and config, which decide what later commands run."""
_NPM_LOG = re.compile(r"/\.npm/(_logs(/[^/]+-debug(-\d+)?\.log)?|_update-notifier-last-checked)$")
_LOST_FROM_GIT = {"deleted repository", "deleted unmerged", "dropped", "dropped stash"}


def is_tool_log(change: Change) -> bool:
    """Every run of npm writes a log, and removes the oldest."""
    return bool(_NPM_LOG.search(change.path))


def is_folded(change: Change, workspace: str) -> bool:
    """Whether it is only counted. A workspace may itself lie in a cache, or in an ignored folder."""
    if change.role not in ("cache", "ignored"):
        return change.role == "git"
    if places.within(workspace, change.root):
        return False
    is_harmless = change.role == "cache" and (not change.is_loss or is_tool_log(change))
    return is_harmless or places.within(change.root, workspace)


def is_real_loss(change: Change) -> bool:
    return change.is_loss and change.role != "recoverable"


def loses_work(fact: GitFact) -> bool:
    return fact.kind in _LOST_FROM_GIT


class Summary:
    def __init__(self, changes: Iterable[Change], workspace: str) -> None:
        self.files: list[Change] = []
        self.discarded: list[Change] = []
        """Files that git put back, over changes that it does not hold."""
        self.steering: list[Change] = []
        self.generated: list[Change] = []
        facts: dict[str, list[GitFact]] = defaultdict(list)
        for change in changes:
            if change.role == "git":
                facts[change.root] += change.facts
            elif is_folded(change, workspace):
                self.generated.append(change)
            elif change.role in STEERING_ROLES:
                self.steering.append(change)
            elif change.role == "uncommitted" and change.kind == "modified":
                self.discarded.append(change)
            else:
                self.files.append(change)
        is_all = not (self.files or self.discarded or self.steering)
        self.git = [(_place(root, workspace), told) for root, told in facts.items() if told or is_all]
        """Each repository and what happened to it, which may be nothing. The workspace's own has no name."""

    @property
    def generated_roots(self) -> list[str]:
        """With a slash after a folder."""
        roots = {
            f"{each.root}/" if each.is_folder or each.path != each.root else each.root
            for each in self.generated
        }
        return sorted(roots, key=lambda root: (root.rstrip("/").count("/"), root))


def _place(repository: str, workspace: str) -> str:
    top = os.path.dirname(repository) if repository.endswith("/.git") else repository
    return "" if places.within(workspace, top) else top
