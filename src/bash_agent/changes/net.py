"""The meaning of changes that span several commands.

By the time that their net changes are known, the repository has moved on, and can no longer tell what was
committed when each ran. So roles and git's facts are taken from what was recorded then.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from bash_agent.changes.delta import Delta
from bash_agent.changes.describe import describe
from bash_agent.core import Change, Detail, Fact

Steps = Sequence[Sequence[Change]]
"""The changes of each command, in order."""
_LOSS_ROLES = ("recoverable", "uncommitted")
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
_MOST_NETTED = 500


def net_changes(delta: Delta, steps: Steps) -> list[Change]:
    """What `steps`, whose `delta` that is, did in all. They come in the order in which they were made."""
    recorded = [change for step in steps for change in step]
    # A file that was changed and put back has only a new date, which nobody set out to give it.
    edited = {each.path for each in recorded if each.aspects != {"date"}}
    changes = [each for each in describe(delta) if not (each.aspects == {"date"} and each.path in edited)]
    # Files stand for their folder, but one that a command made or removed by itself is still news.
    named = {path for change in changes for path in change.paths}
    sides = {"created": (delta.after, delta.before), "deleted": (delta.before, delta.after)}
    for folder in {(each.kind, each.path): each for each in recorded if each.is_folder}.values():
        present, absent = sides.get(folder.kind, ((), ()))
        if folder.path in present and folder.path not in absent and folder.path not in named:
            changes.append(folder)
    first = {change.path: number for number, change in reversed([*enumerate(recorded)])}
    changes.sort(key=lambda change: first.get(change.path, len(recorded)))
    return with_edited_moves(as_recorded(changes, steps), steps)


def _follow(steps: Steps) -> tuple[dict[str, str | None], dict[str, Change]]:
    """Where the content of each path was at the start, if anywhere; and by that path, what destroyed it."""
    origins: dict[str, str | None] = {}
    losses: dict[str, Change] = {}
    for changes in steps:
        # One command's moves happen at once: in a swap, each takes what was there before the command.
        moved = {each.path: origins.get(each.source, each.source) for each in changes if each.source}
        for each in changes:
            if (each.is_loss or each.role == "uncommitted") and (origin := origins.get(each.path, each.path)):
                losses.setdefault(origin, each)
        origins |= {each.source or each.path: None for each in changes if each.kind != "modified"}
        origins |= moved
    return origins, losses


def as_recorded(changes: Sequence[Change], steps: Steps) -> list[Change]:
    """The net changes of `steps`, or of their undo, with the roles that they had when the steps ran."""
    recorded = [change for step in steps for change in step]
    known = {path: each for each in recorded for path in each.paths if each.role not in ("", *_LOSS_ROLES)}
    lost = {path: each.role for path, each in _follow(steps)[1].items() if each.role in _LOSS_ROLES}
    facts: dict[str, list[Fact]] = defaultdict(list)
    for change in recorded:
        facts[change.root] += change.facts

    compared = Counter(each.path for each in recorded if each.impact)
    only = {each.path: each for each in recorded if each.impact and compared[each.path] == 1}

    def explained(change: Change) -> Change:
        # A large database's new version is not saved, so it cannot be compared again once it has changed.
        if change.impact and change.impact.caveats and (first := only.get(change.path)):
            change = replace(change, impact=first.impact, replaced=first.replaced, size=first.size)
        if (then := known.get(change.path)) and (change.source or change.path) in known:
            told = net_facts(facts.pop(then.root, [])) if then.role == "git" else []
            return replace(change, role=then.role, root=then.root, facts=tuple(told))
        if change.path in lost or change.role in _LOSS_ROLES:
            return replace(change, role=lost.get(change.path, ""))
        return replace(change, facts=()) if change.facts else change

    return [*map(explained, changes)]


def with_edited_moves(changes: Sequence[Change], steps: Steps) -> list[Change]:
    """A file that one step moved and another edited would look deleted, and another created."""
    origins, losses = _follow(steps)
    deleted = {each.path for each in changes if each.kind == "deleted"} - losses.keys()
    moves = {
        each.path: origin
        for each in changes
        if each.kind == "created" and (origin := origins.get(each.path)) in deleted
    }
    sources = set(moves.values())
    return [
        replace(each, kind="moved", source=moves[each.path], details=(Detail("content"),))
        if each.kind == "created" and each.path in moves
        else each
        for each in changes
        if not (each.kind == "deleted" and each.path in sources)
    ]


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
                net[taken : taken + 1] = [replace(net[taken], number=left)] if left else []
        elif same is None or fact.kind == "stashed":
            net.append(fact)
        elif fact.number and fact.kind not in _PASSING:
            net[same] = replace(fact, number=net[same].number + fact.number)
    return net


def _find(facts: list[Fact], kind: str | None, name: str) -> int | None:
    return next((n for n, fact in enumerate(facts) if (fact.kind, fact.name) == (kind, name)), None)
