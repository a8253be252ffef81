"""Changes to files in words: folded to a few lines, or listed whole."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from bash_agent.effects.changes import Change, format_size
from bash_agent.ui.text import counted, exact, one_line, short_path

# Losses first, and in capitals, because colour is never the only sign.
_VERBS = {
    "DELETES": ("DELETED", "bold red"),
    "OVERWRITES": ("OVERWROTE", "bold red"),
    "modifies": ("modified", "yellow"),
    "moves": ("moved", "cyan"),
    "creates": ("created", "green"),
}
_BY_KIND = {"modified": "modifies", "moved": "moves", "created": "creates"}
_LABEL_WIDTH = 20
_Entries = list[tuple[Change, str]]


def _name(change: Change, base: str, *, source: bool = True) -> str:
    name = short_path(change.path, base) + "/" * change.is_folder
    return f"{short_path(change.source, base)} -> {name}" if change.source and source else name


def _grouped(changes: list[Change], base: str) -> dict[str, _Entries]:
    groups: dict[str, _Entries] = {verb: [] for verb in _VERBS}
    for change in changes:
        if change.is_loss:
            size = "" if change.is_folder else f" ({format_size(change.size)})"
            verb = "DELETES" if change.kind == "deleted" else "OVERWRITES"
            groups[verb].append((change, _name(change, base, source=False) + size))
        if change.source or not change.is_loss:
            detail = f" ({one_line(change.detail)})" if change.detail else ""
            groups[_BY_KIND[change.kind]].append((change, _name(change, base) + detail))
    # What lies outside the workspace is the bigger surprise, so it must not be folded away.
    inside = base.rstrip("/") + "/"
    return {
        verb: sorted(entries, key=lambda entry: (entry[0].is_git_data, entry[0].path.startswith(inside)))
        for verb, entries in groups.items()
        if entries
    }


def _label(verb: str, entries: _Entries, style: str) -> Text:
    folders = sum(change.is_folder for change, _ in entries)
    counts = [counted(n, noun) for n, noun in ((len(entries) - folders, "file"), (folders, "folder")) if n]
    if verb.isupper() and len(entries) > 1 and folders < len(entries):
        counts.append(format_size(sum(change.size for change, _ in entries)))
    return Text.assemble("  ", (f"{verb} {', '.join(counts)}", style))


def _line(verb: str, entries: _Entries, style: str, width: int) -> Text:
    line = _label(verb, entries, style)
    line.append(" " * max(_LABEL_WIDTH + 2 - len(line), 2) + entries[0][1])
    for _, name in entries[1:]:
        if line.cell_len + cell_len(name) + len(", , ...") > width:
            return line.append(", ...")
        line.append(f", {name}")
    return line


def folded(changes: list[Change], base: str, width: int, *, past: bool = False) -> Iterator[Text]:
    for verb, entries in _grouped(changes, base).items():
        past_tense, style = _VERBS[verb]
        yield _line(past_tense if past else verb, entries, style, width)


def restored(changes: list[Change], base: str, width: int, *, past: bool) -> Iterator[Text]:
    """An undo or a redo loses nothing, so it need not shout."""
    changes = sorted(changes, key=lambda change: change.is_git_data)
    verbs = ("restored", "moved", "removed") if past else ("restores", "moves", "removes")
    for verb, kinds in zip(verbs, (("created", "modified"), ("moved",), ("deleted",)), strict=True):
        if entries := [(change, _name(change, base)) for change in changes if change.kind in kinds]:
            yield _line(verb, entries, "", width)


def listed(changes: list[Change], base: str) -> Iterator[Text]:
    for verb, entries in _grouped(changes, base).items():
        yield _label(verb, entries, _VERBS[verb][1])
        yield Text("\n".join(f"    {name}" for _, name in entries))


def coloured_diff(diff: str) -> Iterator[Text]:
    styles = {"+++": "bold", "---": "bold", "@@": "cyan", "+": "green", "-": "red"}
    for line in diff.rstrip("\n").split("\n") if diff else ():
        yield Text(
            exact(line), next((style for start, style in styles.items() if line.startswith(start)), "")
        )
