"""One thing that happened to a repository, and its words."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

# Each kind's verb now and afterwards, and the rest of its sentence. Steps store the kinds.
_WORDS = {
    "new repository": ("", "", "new repository"),
    "deleted repository": ("deletes", "deleted", "the repository, with its history"),
    "moved repository": ("moves", "moved", "the repository"),
    "new worktree": ("", "", "new worktree {name}"),
    "deleted worktree": ("removes", "removed", "worktree {name}"),
    "new": ("", "", "new {name}"),
    "deleted": ("deletes", "deleted", "{name}"),
    "deleted unmerged": ("deletes", "deleted", "{name}, with {count} commit{s} on no other branch"),
    "renamed": ("renames", "renamed", "{name}"),
    "updated": ("updates", "updated", "{name}"),
    "switched": ("switches", "switched", "to {name}"),
    "commits": ("", "", "{count} commit{s} on {name}"),
    "rewritten": ("rewrites", "rewrote", "{count} commit{s} on {name}"),
    "rewound": ("moves", "moved", "{name} back by {count} commit{s}"),
    "dropped": ("drops", "dropped", "{count} commit{s} from {name}"),
    "undone": ("drops", "dropped", "{count} commit{s} from {name}, keeping the changes"),
    "rebasing": ("stops", "stopped", "in the middle of a rebase"),
    "stashed": ("stashes", "stashed", "uncommitted changes"),
    "popped": ("applies and removes", "applied and removed", "{count} stash{es}"),
    "dropped stash": ("drops", "dropped", "{count} stash{es}"),
    "staged": ("stages", "staged", "{name}"),
    "unstaged": ("unstages", "unstaged", "{name}"),
    "conflicts": ("leaves", "left", "merge conflicts in {name}"),
    "aborted": ("aborts", "aborted", "the {name}"),
    "packed": ("repacks", "repacked", "its objects"),
}
_LOSSES = {"deleted repository", "deleted unmerged", "dropped", "dropped stash"}
_PASSING = {"staged", "unstaged", "conflicts", "rebasing"}
_CONCLUDING = {"commits", "rewritten", "stashed", "aborted"}
# A dropped commit is told even if it was new: it may have held the user's earlier work.
_TAKES_BACK = {
    "undone": "commits",
    "rewound": "commits",
    "rewritten": "commits",
    "deleted": "new",
    "popped": "stashed",
}
_NAMED = 3
_MOST_NETTED = 500


class Fact(NamedTuple):
    kind: str
    name: str = ""
    number: int = 0

    @property
    def is_loss(self) -> bool:
        return self.kind in _LOSSES

    def words(self, *, past: bool = False) -> str:
        *verbs, rest = _WORDS.get(self.kind, ("", "", "{name}"))
        many = self.number != 1
        rest = rest.format(name=self.name, count=f"{self.number:,}", s="s" * many, es="es" * many)
        return f"{verbs[past]} {rest}".lstrip(" ")


def some_names(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = len(ordered) - _NAMED
    return ", ".join(ordered[:_NAMED]) + f" and {more:,} more" * (more > 0)


def net_facts(facts: Sequence[Fact]) -> list[Fact]:
    """Of several commands, in order. Commits add up, and what a later one took back is no longer news."""
    if len(facts) > _MOST_NETTED:  # as after fetching thousands of tags
        return [*facts]
    net: list[Fact] = []
    for fact in facts:
        if fact.kind in _CONCLUDING:
            net = [each for each in net if each.kind not in _PASSING]
        elif fact.kind == "switched":
            net = [each for each in net if each.kind != fact.kind]
        taken, same = (_find(net, kind, fact.name) for kind in (_TAKES_BACK.get(fact.kind), fact.kind))
        if taken is not None and (left := max(net[taken].number, 1) - max(fact.number, 1)) >= 0:
            if fact.kind != "rewritten":
                net[taken : taken + 1] = [net[taken]._replace(number=left)] * bool(left)
        elif same is None or fact.kind == "stashed":
            net.append(fact)
        elif fact.number:
            net[same] = fact._replace(number=net[same].number + fact.number)
    return net


def _find(facts: list[Fact], kind: str | None, name: str) -> int | None:
    return next((n for n, fact in enumerate(facts) if fact[:2] == (kind, name)), None)
