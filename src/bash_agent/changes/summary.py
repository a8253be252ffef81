"""Changes sorted by what they mean. Every account of them is worded from this."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

from bash_agent.changes import places
from bash_agent.core import Change, Fact, Impact

STEERING_ROLES = ("hook", "config")
"""Git's hooks and config, which decide what later commands run."""
_NPM_LOG = re.compile(r"/\.npm/(_logs(/[^/]+-debug(-\d+)?\.log)?|_update-notifier-last-checked)$")
_IN_HOME = r"""
    \.(bashrc|profile)(\.d)? | \.bash_(profile|login|logout|aliases) | \.z(shrc|shenv|profile|login|logout)
    | \.((k|c|tc)shrc|login|x(initrc|profile|session(rc)?)|pam_environment|oh-my-zsh/custom|inputrc)
    | \.(g?vimrc|vim|emacs(\.d)?|tmux\.conf|screenrc|gdbinit|psqlrc|sqliterc)
    | \.(npmrc|curlrc|wgetrc|cargo/(bin|env|config(\.toml)?)|gradle/init\.(d|gradle)|pip/pip\.conf|forward)
    | \.ssh/(authorized_keys2?|config|rc|environment) | (\.local/|go/)?bin
    | \.config/(autostart|systemd|environment\.d|fish|zsh|nushell|nvim|tmux|direnv|pip|plasma-workspace)
    | \.local/share/(applications|systemd|bash-completion|dbus-1)
    | \.local/lib/python[^/]*/site-packages/([^/]+\.pth|(site|user)customize\.py)
"""
_IN_PROJECT = r"""
    \.envrc | \.(husky|githooks|devcontainer) | \.pre-commit-config\.yaml | \.vscode/(tasks|settings)\.json
    | \.github/workflows | \.gitlab-ci\.yml | \.mcp\.json | \.claude/settings[^/]*\.json
    | (AGENTS|CLAUDE)\.md | \.(agents|claude)/skills
"""
_STARTS_IN_HOME = re.compile(rf"(?x) /({_IN_HOME}) (/|$)")
_STARTS_IN_PROJECT = re.compile(rf"(?x) /({_IN_PROJECT}) (/|$)")
_DEPENDENCY = re.compile(r"/(node_modules|site-packages)/")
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


def runs_later(change: Change, home: str) -> bool:
    """Whether git, a shell, the desktop or an editor will act on the file without being told to."""
    if change.kind == "deleted" or change.is_folder:
        return False
    in_home = change.path.startswith(f"{home}/") and _STARTS_IN_HOME.match(change.path, len(home))
    in_project = _STARTS_IN_PROJECT.search(change.path) and not _DEPENDENCY.search(change.path)
    return change.role in STEERING_ROLES or bool(in_home or in_project)


def is_real_loss(change: Change) -> bool:
    return change.is_loss and change.role != "recoverable"


def loses_work(fact: Fact) -> bool:
    return fact.kind in _LOST_FROM_GIT


def databases_in(changes: Iterable[Change]) -> list[Impact]:
    """Those that lose most come first."""
    impacts = (each.impact for each in changes if each.impact)
    return sorted(impacts, key=lambda each: -sum(table.removed + table.changed for table in each.tables))


class Summary:
    def __init__(self, changes: Iterable[Change], workspace: str) -> None:
        self.files: list[Change] = []
        self.discarded: list[Change] = []
        """Files that git put back, over changes that it does not hold."""
        self.steering: list[Change] = []
        self.generated: list[Change] = []
        facts: dict[str, list[Fact]] = defaultdict(list)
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
