"""What really happened to files: in words for the model, and summed over a turn for the user."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bash_agent.changes import places
from bash_agent.changes.change import Change
from bash_agent.changes.git.facts import Fact, net_facts
from bash_agent.changes.summary import STEERING, Summary, is_real_loss
from bash_agent.events import NO_CHANGES, Transient

EVERYWHERE = "all files"
HELD_BYTES = 1_000_000
"""From this size on, the user is told that removed files still take space."""
_NAMED = 8
_OF_A_LOSS = ("recoverable", "uncommitted")


@dataclass
class Changed(Transient):
    """What one action really did."""

    changes: list[Change]
    foreseen: bool
    """The preview had said exactly that."""
    unwatched: list[str]
    """Where a change would have gone unseen."""
    job: int = 0
    """The background job as which it goes on, so that more may follow."""
    held: int = 0
    """The size of what it removed, which takes space for as long as undo holds it."""
    as_at_first: list[str] = field(default_factory=list)
    """The files that it has made what they were before the turn."""


@dataclass
class Account(Transient):
    """What the actions of a turn did, in all."""

    changes: list[Change] = field(default_factory=list)
    unwatched: list[str] = field(default_factory=list)
    jobs: list[int] = field(default_factory=list)
    held: int = 0

    @classmethod
    def of(cls, actions: list[Changed]) -> "Account":
        unwatched = dict.fromkeys(place for action in actions for place in action.unwatched)
        restored: set[str] = set()
        for action in actions:
            restored -= {path for change in action.changes for path in change.paths}
            restored.update(action.as_at_first)
        net = net_changes(action.changes for action in actions)
        changes = [change for change in net if not (change.kind == "modified" and change.path in restored)]
        jobs = [action.job for action in actions if action.job]
        return cls(changes, [*unwatched], jobs, sum(action.held for action in actions))


def in_words(changes: list[Change], workspace: str, unwatched: list[str], cwd: str) -> str:
    """Such as "deleted 2: a, b; created 1: c". `unwatched` is where a change would have gone unseen."""
    summary, parts = Summary(changes, workspace), []
    if summary.discarded:
        names = [places.shown(change.path, cwd) for change in summary.discarded]
        parts.append(f"discarded uncommitted changes to {_some(names)}")
    for kind in ("deleted", "moved", "modified", "created"):
        if names := [_name(change, cwd) for change in summary.files if change.kind == kind]:
            parts.append(f"{kind} {len(names)}: {_some(names)}")
    parts += [f"{each.kind} {STEERING[each.role]} {_name(each, cwd)}" for each in summary.steering]
    for place, facts in summary.git:
        where = f" in {places.shown(place, cwd)}" if place else ""
        told = _some([fact.words(past=True) for fact in facts])
        parts.append(f"git{where}: {told}" if told else f"updated git's own files{where}")
    if summary.generated:
        roots = [places.shown(root, cwd) for root in summary.generated_roots]
        parts.append(f"{summary.generated_words(past=True)}: {_some(roots)}")
    return ("; ".join(parts) or NO_CHANGES) + (f" (not watched: {', '.join(unwatched)})" if unwatched else "")


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + ", ..." * (len(names) > _NAMED)


def _name(change: Change, cwd: str) -> str:
    name = places.shown(change.path, cwd) + "/" * change.is_folder
    if change.source:
        name = f"{places.shown(change.source, cwd)} -> {name}"
    is_overwritten = is_real_loss(change) and change.kind != "deleted"
    details = [change.detail, "overwritten" * is_overwritten]
    return f"{name} ({', '.join(filter(None, details))})" if any(details) else name


class _Content(NamedTuple):
    origin: str | None
    """Where it was at the start. None if it is new."""
    edit: Change | None
    """The latest change to it, other than a move."""
    is_folder: bool


def net_changes(commands: Iterable[list[Change]]) -> list[Change]:
    """One entry for each path, as if the commands, which are in order, had been one."""
    old: dict[str, Change] = {}  # what was there at the start, and the change that took it or first met it
    now: dict[str, _Content | None] = {}
    latest: dict[str, Change] = {}
    facts: dict[str, list[Fact]] = defaultdict(list)

    def lift(path: str, change: Change) -> _Content:
        content = now.get(path) or _Content(None if path in now else path, None, change.is_folder)
        now[path] = None
        if content.origin and not (content.origin in old and _took_content(old[content.origin])):
            old[content.origin] = change
        return content

    for changes in commands:
        # One command's moves happen at once: in a swap or a rotation, each takes what was there before it.
        moved = {
            each.path: lift(each.source, replace(each, overwrites=False)) for each in changes if each.source
        }
        for change in changes:
            latest[change.path] = change
            facts[change.root] += change.facts
            if change.source:
                if change.overwrites:
                    lift(change.path, change)
                now.pop(change.path, None)  # to be listed in its turn, even if it was lifted earlier
                now[change.path] = moved[change.path]
            elif change.kind == "created":
                now[change.path] = _Content(None, change, change.is_folder)
            else:
                content = lift(change.path, change)
                now[change.path] = content._replace(edit=change) if change.kind == "modified" else None
    lost = old.keys() - {content.origin for content in now.values() if content}
    net = (_net_change(path, content, old.get(path), path in lost) for path, content in now.items())
    return [_with_meaning(each, old.get(each.path), latest.get(each.path), facts) for each in net if each]


def _took_content(change: Change) -> bool:
    return change.is_loss or change.role == "uncommitted"


def _with_meaning(
    net: Change, first: Change | None, last: Change | None, facts: dict[str, list[Fact]]
) -> Change:
    """A loss is judged by the change that caused it. A repository's first change takes all its `facts`."""
    judged = first if first and (_took_content(net) or _took_content(first)) else last
    if not judged or not judged.role or (judged.role in _OF_A_LOSS and judged is not first):
        return replace(net, role="", root="", facts=()) if net.role else net
    if net.source and judged.role != "git" and not places.within(net.source, judged.root or "/"):
        return net
    told = net_facts(facts.pop(judged.root, [])) if judged.role == "git" else []
    return replace(net, role=judged.role, root=judged.root, facts=tuple(told))


def _net_change(path: str, content: _Content | None, old: Change | None, is_lost: bool) -> Change | None:
    size = old.size if old else 0
    if content is None:
        return Change("deleted", path, size=size, is_folder=old.is_folder) if old and is_lost else None
    if content.origin == path:
        return content.edit and replace(old if old and old.replaced else content.edit, path=path)
    if content.origin:
        detail = "and changed" if content.edit else ""
        return Change("moved", path, content.origin, is_lost, size, content.is_folder, detail)
    if is_lost:
        return None if content.is_folder else Change("modified", path, size=size, replaced=True)
    return Change("created", path, is_folder=content.is_folder)


def as_recorded(changes: list[Change], steps: list[list[Change]]) -> list[Change]:
    """Give the net changes of some steps, or of their undo, the meaning that the steps had when they ran.

    By now the repository has moved on, so it can no longer tell what was committed then.
    """
    recorded = [change for step in steps for change in step]
    places_of = {path: each for each in recorded for path in each.paths if each.role not in ("", *_OF_A_LOSS)}
    losses = {each.path: each.role for each in net_changes(steps) if each.role in _OF_A_LOSS}
    facts: dict[str, list[Fact]] = defaultdict(list)
    for change in recorded:
        facts[change.root] += change.facts

    def explained(change: Change) -> Change:
        if (known := places_of.get(change.path)) and (change.source or change.path) in places_of:
            told = net_facts(facts.pop(known.root, [])) if known.role == "git" else []
            return replace(change, role=known.role, root=known.root, facts=tuple(told))
        if change.path in losses or change.role in _OF_A_LOSS:
            return replace(change, role=losses.get(change.path, ""))
        return replace(change, facts=()) if change.facts else change

    return [*map(explained, changes)]
