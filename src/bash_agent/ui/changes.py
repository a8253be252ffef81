"""Changes to files in words: folded to a few lines, or listed whole."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from bash_agent.changes.change import DATE_ONLY, Change, format_size
from bash_agent.changes.summary import STEERING, Summary, is_real_loss
from bash_agent.ui.text import counted, one_line, short_path

# Losses first, and in capitals, because colour is never the only sign.
_VERBS = {
    "DELETES": ("DELETED", "bold red"),
    "OVERWRITES": ("OVERWROTE", "bold red"),
    "removes": ("removed", "yellow"),
    "modifies": ("modified", "yellow"),
    "moves": ("moved", "cyan"),
    "creates": ("created", "green"),
}
_BY_KIND = {"deleted": "removes", "modified": "modifies", "moved": "moves", "created": "creates"}
_LABEL_WIDTH = 20
_MOST_FACTS = 5
_MOST_GENERATED = 100
_Entries = list[tuple[Change, str]]


def _name(change: Change, base: str, *, source: bool = True) -> str:
    name = short_path(change.path, base) + "/" * change.is_folder
    return f"{short_path(change.source, base)} -> {name}" if change.source and source else name


def _grouped(changes: Sequence[Change], base: str) -> dict[str, _Entries]:
    groups: dict[str, _Entries] = {verb: [] for verb in _VERBS}
    for change in changes:
        if is_loss := is_real_loss(change):
            about = format_size(change.size) + ", uncommitted" * (change.role == "uncommitted")
            verb = "DELETES" if change.kind == "deleted" else "OVERWRITES"
            groups[verb].append(
                (change, _name(change, base, source=False) + f" ({about})" * (not change.is_folder))
            )
        if change.source or not is_loss:
            detail = f" ({one_line(change.detail)})" if change.detail else ""
            groups[_BY_KIND[change.kind]].append((change, _name(change, base) + detail))
    inside = base.rstrip("/") + "/"

    def surprise(entry: tuple[Change, str]) -> tuple[bool, ...]:
        """What lies outside the workspace, or is in no commit, must not be the part that is cut off."""
        change = entry[0]
        is_hidden = change.role in ("cache", "ignored") or change.is_git_data
        return (
            is_hidden,
            change.path.startswith(inside),
            change.role != "uncommitted",
            change.detail == DATE_ONLY,
        )

    return {verb: sorted(entries, key=surprise) for verb, entries in groups.items() if entries}


def _counted(verb: str, entries: _Entries) -> str:
    folders = sum(change.is_folder for change, _ in entries)
    counts = [counted(n, noun) for n, noun in ((len(entries) - folders, "file"), (folders, "folder")) if n]
    if verb.isupper() and len(entries) > 1 and folders < len(entries):
        counts.append(format_size(sum(change.size for change, _ in entries)))
    return f"{verb} {', '.join(counts)}"


def _row(label: str, style: str, names: Sequence[str], width: int | None = None) -> Text:
    """As many of `names` as fit, but always the first."""
    line = Text.assemble("  ", (label, style))
    gap = _LABEL_WIDTH + 2 - line.cell_len
    line.append(" " * (gap if gap > 0 else 2 - label.endswith(":")) + names[0])
    for number, name in enumerate(names[1:], 2):
        if width and line.cell_len + cell_len(name) + len(", , ..." if number < len(names) else ", ") > width:
            return line.append(", ...")
        line.append(f", {name}")
    return line


def _lost_work(summary: Summary, base: str, width: int | None, past: bool) -> Iterator[Text]:
    label = "LOST WORK" if past else "LOSES WORK"
    if names := [_name(change, base) for change in summary.discarded]:
        many = f"{len(names):,} files: " * (len(names) > 2)
        names[0] = f"{'discarded' if past else 'discards'} uncommitted changes to {many}{names[0]}"
        yield _row(label, "bold red", names, width)
    for place, facts in summary.git:
        where = f"in {short_path(place, base)}: " if place else ""
        losses = [where + one_line(fact.words(past=past)) for fact in facts if fact.is_loss]
        yield from _sentences(label, "bold red", losses, whole=not width)


def _sentences(label: str, style: str, sentences: list[str], *, whole: bool) -> Iterator[Text]:
    if not whole and len(sentences) > _MOST_FACTS:
        sentences = [*sentences[: _MOST_FACTS - 1], f"and {len(sentences) - _MOST_FACTS + 1:,} more"]
    for number, sentence in enumerate(sentences):
        yield _row("" if number else label, style, [sentence])


def _git_label(place: str, base: str) -> str:
    return f"git in {short_path(place, base)}" if place else "git"


def _git(summary: Summary, base: str, *, whole: bool, past: bool) -> Iterator[Text]:
    for change in summary.steering:
        for verb, [(_, name)] in _grouped([change], base).items():
            past_tense, style = _VERBS[verb]
            label = f"{past_tense if past else verb} {STEERING[change.role]}"
            yield _row(label, style if verb.isupper() else "bold yellow", [name])
    for place, facts in summary.git:
        told = [one_line(fact.words(past=past)) for fact in facts if not fact.is_loss]
        yield from _sentences(_git_label(place, base), "cyan", told, whole=whole)
        if not facts:
            yield _dim(_row(_git_label(place, base), "", ["only its own bookkeeping"]))


def _dim(line: Text) -> Text:
    line.style = "dim"
    return line


def _generated(summary: Summary, base: str, width: int, *, past: bool) -> Iterator[Text]:
    if roots := [short_path(root, base) for root in summary.generated_roots]:
        yield _dim(_row(f"{summary.generated_words(past=past)}:", "", roots, width))


def folded(changes: list[Change], base: str, width: int, *, past: bool = False) -> Iterator[Text]:
    summary = Summary(changes, base)
    yield from _lost_work(summary, base, width, past)
    for verb, entries in _grouped(summary.files, base).items():
        past_tense, style = _VERBS[verb]
        yield _row(
            _counted(past_tense if past else verb, entries), style, [name for _, name in entries], width
        )
    yield from _git(summary, base, whole=False, past=past)
    yield from _generated(summary, base, width, past=past)


def restored(changes: list[Change], base: str, width: int, *, past: bool, back: bool) -> Iterator[Text]:
    """An undo or a redo loses nothing, so it need not shout. The facts are those of its steps."""
    summary = Summary(changes, base)
    files = sorted([*summary.discarded, *summary.files], key=lambda change: change.is_git_data)
    verbs = ("restored", "moved", "removed") if past else ("restores", "moves", "removes")
    for verb, kinds in zip(verbs, (("created", "modified"), ("moved",), ("deleted",)), strict=True):
        if entries := [(change, _name(change, base)) for change in files if change.kind in kinds]:
            yield _row(_counted(verb, entries), "", [name for _, name in entries], width)
        for change in (change for change in summary.steering if change.kind in kinds):
            yield _row(f"{verb} {STEERING[change.role]}", "", [_name(change, base)])
    deed = ("took back: " if past else "takes back: ") if back else ""
    for place, facts in summary.git:
        told = [deed + one_line(fact.words(past=past or back)) for fact in facts]
        yield from _sentences(_git_label(place, base), "", told or ["its own files"], whole=False)
    yield from _generated(summary, base, width, past=past)


def listed(changes: list[Change], base: str) -> Iterator[Text]:
    summary = Summary(changes, base)
    yield from _lost_work(summary, base, None, False)
    for verb, entries in _grouped(summary.files, base).items():
        yield Text.assemble("  ", (_counted(verb, entries), _VERBS[verb][1]))
        yield Text("\n".join(f"    {name}" for _, name in entries))
    yield from _git(summary, base, whole=True, past=False)
    if generated := sorted(summary.generated, key=lambda change: not change.is_loss):
        yield Text(f"  {summary.generated_words(past=False)}", "dim")
        for change in generated[:_MOST_GENERATED]:
            yield Text(f"    {_BY_KIND[change.kind]} {_name(change, base)}", "dim")
        if (more := len(generated) - _MOST_GENERATED) > 0:
            yield Text(f"    and {more:,} more", "dim")
