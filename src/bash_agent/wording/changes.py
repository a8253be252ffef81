"""Changes to files in words: as rows for a person, as a sentence for the model, and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

from bash_agent.changes import places
from bash_agent.changes.summary import Summary, databases_in, is_real_loss, loses_work
from bash_agent.core import Caveat, Change, Fact
from bash_agent.events import Account, Changed, Result
from bash_agent.wording.caveats import say
from bash_agent.wording.impacts import impact_fields, impact_rows, impacts_for_model
from bash_agent.wording.text import Row, Tone, counted, first_lines, format_size, near

# Each verb now and afterwards, in the order in which they are told.
_VERBS: dict[str, tuple[str, str, Tone]] = {
    "lost": ("DELETES", "DELETED", "loss"),
    "overwritten": ("OVERWRITES", "OVERWROTE", "loss"),
    "deleted": ("removes", "removed", "caution"),
    "modified": ("modifies", "modified", "caution"),
    "moved": ("moves", "moved", "move"),
    "created": ("creates", "created", "new"),
}
_DETAILS = {
    "content": "content",
    "type": "{} -> {}",
    "mode": "mode {} -> {}",
    "owner": "owner {} -> {}",
    "target": "target {} -> {}",
    "attributes": "extended attributes",
    "date": "date only",
}
# Each kind's verb now and afterwards, and the rest of its sentence. Steps store the kinds.
_GIT_FACTS = {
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
    "staged": ("stages", "staged", "{name}{more}"),
    "unstaged": ("unstages", "unstaged", "{name}{more}"),
    "conflicts": ("leaves", "left", "merge conflicts in {name}{more}"),
    "aborted": ("aborts", "aborted", "the {name}"),
    "packed": ("repacks", "repacked", "its objects"),
}
_STEERING = {"hook": "git hook", "config": "git config"}
_MOST_FACTS, _MOST_GENERATED, _MOST_FOR_MODEL, _MOST_DATABASES = 5, 100, 8, 3
NO_CHANGES = "changed no files"
WHAT_CHANGED, NO_COMMAND = "What really changed:", "(no command was run)"
HELD_BYTES = 1_000_000
"""From this size on, it is worth saying that removed files still take space."""
_Entries = list[tuple[Change, str]]


# For a person.


def change_rows(
    changes: Sequence[Change], workspace: str, *, past: bool = False, whole: bool = False
) -> Iterator[Row]:
    """Losses come first. Unless `whole`, git's facts are cut short and generated files only counted."""
    yield from database_rows(changes, workspace, past=past, whole=whole)
    yield from file_rows(changes, workspace, past=past, whole=whole)


def database_rows(changes: Sequence[Change], workspace: str, *, past: bool, whole: bool) -> Iterator[Row]:
    every = databases_in(changes)
    shown = every if whole else every[:_MOST_DATABASES]
    yield from impact_rows(shown, workspace, past=past, whole=whole)
    if others := [near(each.place, workspace) for each in every[len(shown) :]]:
        yield Row(f"and {counted(len(others), 'more database')}:", "caution", others)


def file_rows(changes: Sequence[Change], workspace: str, *, past: bool, whole: bool) -> Iterator[Row]:
    summary = Summary(changes, workspace)
    yield from _lost_work(summary, workspace, past=past, whole=whole)
    for group, entries in _grouped(summary.files, workspace).items():
        label = _counted(_verb(group, past), entries, with_size=_VERBS[group][2] == "loss")
        yield Row(label, _VERBS[group][2], [name for _, name in entries], is_list=whole)
    for change in summary.steering:
        for group, [(_, name)] in _grouped([change], workspace).items():
            tone: Tone = "loss" if _VERBS[group][2] == "loss" else "steering"
            yield Row(f"{_verb(group, past)} {_STEERING[change.role]}", tone, [name])
    for place, facts in summary.git:
        told = [say_fact(fact, past=past) for fact in facts if not loses_work(fact)]
        yield from _one_each(_git_label(place, workspace), "move", told, whole=whole)
        if not facts:
            yield Row(_git_label(place, workspace), "quiet", ["only its own bookkeeping"])
    yield from _generated(summary, workspace, past=past, whole=whole)


def restored_rows(changes: Sequence[Change], workspace: str, *, past: bool, back: bool) -> Iterator[Row]:
    """An undo or a redo loses nothing, so it need not shout. The facts are those of its steps."""
    summary = Summary(changes, workspace)
    files = sorted([*summary.discarded, *summary.files], key=_is_git_data)
    verbs = ("restored", "moved", "removed") if past else ("restores", "moves", "removes")
    for verb, kinds in zip(verbs, (("created", "modified"), ("moved",), ("deleted",)), strict=True):
        if entries := [(change, _name(change, workspace)) for change in files if change.kind in kinds]:
            yield Row(_counted(verb, entries), "plain", [name for _, name in entries])
        for change in (change for change in summary.steering if change.kind in kinds):
            yield Row(f"{verb} {_STEERING[change.role]}", "plain", [_name(change, workspace)])
    lead = ("took back: " if past else "takes back: ") if back else ""
    for place, facts in summary.git:
        told = [lead + say_fact(fact, past=past or back) for fact in facts]
        yield from _one_each(_git_label(place, workspace), "plain", told or ["its own files"], whole=False)
    yield from _generated(summary, workspace, past=past, whole=False)


def say_fact(fact: Fact, *, past: bool = False) -> str:
    now, then, rest = _GIT_FACTS.get(fact.kind, ("", "", "{name}"))
    s, es = ("", "") if fact.number == 1 else ("s", "es")
    more = f" and {fact.number:,} more" if fact.number else ""
    rest = rest.format(name=fact.name, count=f"{fact.number:,}", s=s, es=es, more=more)
    return f"{then if past else now} {rest}".lstrip(" ")


def say_details(change: Change) -> str:
    """Empty for the plain edit of a file."""
    if change.aspects == {"content"}:
        return "and changed" if change.source else ""
    return ", ".join(_DETAILS[each.aspect].format(each.old, each.new) for each in change.details)


def _verb(group: str, past: bool) -> str:
    now, then, _ = _VERBS[group]
    return then if past else now


def _is_git_data(change: Change) -> bool:
    return "/.git/" in change.path


def _with_slash(name: str, change: Change) -> str:
    return f"{name}/" if change.is_folder else name


def _remarked(name: str, *remarks: str) -> str:
    return f"{name} ({', '.join(filter(None, remarks))})" if any(remarks) else name


def _name(change: Change, workspace: str) -> str:
    name = _with_slash(near(change.path, workspace), change)
    return f"{near(change.source, workspace)} -> {name}" if change.source else name


def _lost_name(change: Change, workspace: str) -> str:
    name = near(change.path, workspace)
    if change.is_folder:
        return f"{name}/"
    size = "" if change.size is None else format_size(change.size)
    return _remarked(name, size, "uncommitted" if change.role == "uncommitted" else "")


def _grouped(changes: Sequence[Change], workspace: str) -> dict[str, _Entries]:
    groups: dict[str, _Entries] = {group: [] for group in _VERBS}
    for change in changes:
        if is_loss := is_real_loss(change):
            groups["lost" if change.kind == "deleted" else "overwritten"].append(
                (change, _lost_name(change, workspace))
            )
        if change.source or not is_loss:
            groups[change.kind].append((change, _remarked(_name(change, workspace), say_details(change))))

    def least_expected_first(entry: tuple[Change, str]) -> tuple[bool, ...]:
        """What lies outside the workspace, or is in no commit, must not be the part that is cut off."""
        change = entry[0]
        return (
            change.role in ("cache", "ignored") or _is_git_data(change),
            change.path != workspace and places.within(change.path, workspace),
            change.role != "uncommitted",
            change.aspects == {"date"},
        )

    return {group: sorted(entries, key=least_expected_first) for group, entries in groups.items() if entries}


def _counted(verb: str, entries: _Entries, *, with_size: bool = False) -> str:
    folders = sum(change.is_folder for change, _ in entries)
    counts = [counted(n, noun) for n, noun in ((len(entries) - folders, "file"), (folders, "folder")) if n]
    sizes = [change.size for change, _ in entries if change.size is not None]
    if with_size and len(sizes) > 1 and folders < len(entries):
        counts.append(format_size(sum(sizes)))
    return f"{verb} {', '.join(counts)}"


def _lost_work(summary: Summary, workspace: str, *, past: bool, whole: bool) -> Iterator[Row]:
    label = "LOST WORK" if past else "LOSES WORK"
    if names := [_name(change, workspace) for change in summary.discarded]:
        many = f"{len(names):,} files: " if len(names) > 2 else ""
        names[0] = f"{'discarded' if past else 'discards'} uncommitted changes to {many}{names[0]}"
        yield Row(label, "loss", names, is_list=whole and len(names) > 1)
    for place, facts in summary.git:
        where = f"in {near(place, workspace)}: " if place else ""
        losses = [where + say_fact(fact, past=past) for fact in facts if loses_work(fact)]
        yield from _one_each(label, "loss", losses, whole=whole)


def _one_each(label: str, tone: Tone, sentences: list[str], *, whole: bool) -> Iterator[Row]:
    if not whole and len(sentences) > _MOST_FACTS:
        sentences = first_lines(sentences, _MOST_FACTS - 1)
    for number, sentence in enumerate(sentences):
        yield Row("" if number else label, tone, [sentence])


def _git_label(place: str, workspace: str) -> str:
    return f"git in {near(place, workspace)}" if place else "git"


def _generated(summary: Summary, workspace: str, *, past: bool, whole: bool) -> Iterator[Row]:
    if summary.generated and whole:
        changes = sorted(summary.generated, key=lambda change: not change.is_loss)
        names = [f"{_verb(change.kind, past)} {_name(change, workspace)}" for change in changes]
        yield Row(
            _count_generated(summary, past=past), "quiet", first_lines(names, _MOST_GENERATED), is_list=True
        )
    elif summary.generated:
        roots = [near(root, workspace) for root in summary.generated_roots]
        yield Row(f"{_count_generated(summary, past=past)}:", "quiet", roots)


def _count_generated(summary: Summary, *, past: bool) -> str:
    """Such as "writes 3 and removes 1 cached or ignored files"."""
    files = [each for each in summary.generated if not each.is_folder] or summary.generated
    removed = sum(each.kind == "deleted" for each in files)
    verbs = ("wrote", "removed") if past else ("writes", "removes")
    counts = zip(verbs, (len(files) - removed, removed), strict=True)
    noun = "folder" if files[0].is_folder else "file"
    told = " and ".join(f"{verb} {number:,}" for verb, number in counts if number)
    return f"{told} cached or ignored {noun}{'s' if len(files) > 1 else ''}"


# What a turn or a command really did.


def result_rows(result: Result) -> Iterator[Row]:
    """Why a command did not run, or how it ended."""
    match result.cause:
        case "guard" | "folder":
            yield Row(str(result.error), "danger")
        case "nobody":
            yield Row("declined: nobody to ask", "quiet")
        case "user" | "interrupt" | "failure":  # a failure is told as the error that follows
            yield Row("not run", "quiet")
        case None if result.status == "ran" and result.exit_code:
            yield Row(f"exit code {result.exit_code}", "danger")
    if result.status != "interrupted":
        yield from (Row(note, "caution") for note in result.notes)


def say_unwatched(unwatched: Sequence[Caveat], workspace: str) -> str:
    return f"not watched: {'; '.join(say(each, workspace) for each in unwatched)}"


def say_unseen(account: Account) -> str:
    """What the changes of a turn leave to be said. Nothing is called unchanged that was not watched."""
    if account.is_blind:
        return f"({'other changes' if account.changes else 'changes'} to files were not watched)"
    remarks = []
    if not (account.changes or account.jobs or account.draft):
        remarks.append("no changes to files were seen" if account.unwatched else "no files were changed")
    if account.unwatched:
        remarks.append(say_unwatched(account.unwatched, account.workspace))
    return f"({'; '.join(remarks)})" if remarks else ""


def for_model(changed: Changed, cwd: str, *, is_in_doubt: bool = False, most: int = _MOST_FOR_MODEL) -> str:
    """Such as "deleted 2: a, b; created 1: c". The model takes a relative path to start at `cwd`."""
    summary, parts = Summary(changed.changes, changed.workspace), []

    def name(change: Change) -> str:
        path = _with_slash(places.shown(change.path, cwd), change)
        overwritten = "overwritten" if is_real_loss(change) and change.kind != "deleted" else ""
        source = f"{places.shown(change.source, cwd)} -> " if change.source else ""
        return _remarked(source + path, say_details(change), overwritten)

    def some(names: list[str]) -> str:
        return ", ".join([*names[:most], "..."] if len(names) > most else names)

    if summary.discarded:
        names = [places.shown(change.path, cwd) for change in summary.discarded]
        parts.append(f"discarded uncommitted changes to {some(names)}")
    if databases := databases_in(changed.changes):
        parts.append(impacts_for_model(databases[:most], cwd))
    for kind in ("deleted", "moved", "modified", "created"):
        if names := [name(change) for change in summary.files if change.kind == kind]:
            parts.append(f"{kind} {len(names)}: {some(names)}")
    parts += [f"{each.kind} {_STEERING[each.role]} {name(each)}" for each in summary.steering]
    for place, facts in summary.git:
        where = f" in {places.shown(place, cwd)}" if place else ""
        told = some([say_fact(fact, past=True) for fact in facts])
        parts.append(f"git{where}: {told}" if told else f"updated git's own files{where}")
    if summary.generated:
        roots = [places.shown(root, cwd) for root in summary.generated_roots]
        parts.append(f"{_count_generated(summary, past=True)}: {some(roots)}")
    if changed.unwatched:
        words = (
            f"{'; '.join(parts) or 'no changes seen'} ({say_unwatched(changed.unwatched, changed.workspace)})"
        )
    else:
        words = "; ".join(parts) or NO_CHANGES
    if is_in_doubt:
        words += "; some of that may be another program's work"
    if changed.held >= HELD_BYTES:
        words += f"; undo holds the {format_size(changed.held)} removed or replaced, so it is not freed"
    return words


# As JSON, on which scripts depend.


def change_json(change: Change, workspace: str) -> dict[str, Any]:
    entry: dict[str, Any] = {"kind": change.kind, "path": places.shown(change.path, workspace)}
    if change.source is not None:
        entry |= {"from": places.shown(change.source, workspace), "overwrites": change.overwrites}
    if change.role:
        entry["role"] = change.role
    if change.facts:
        entry["git"] = "; ".join(map(say_fact, change.facts))
    return entry | (impact_fields(change.impact) if change.impact else {})
