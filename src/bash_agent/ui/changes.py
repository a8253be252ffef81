"""Changes to files in words: folded to a few lines, or listed whole."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from bash_agent.effects.changes import Change, format_size
from bash_agent.ui.text import counted, exact, short_path

# Losses first, and in capitals, because colour is never the only sign.
_VERBS = {
    "DELETES": ("DELETED", "bold red"),
    "OVERWRITES": ("OVERWROTE", "bold red"),
    "modifies": ("modified", "yellow"),
    "moves": ("moved", "cyan"),
    "creates": ("created", "green"),
}
_BY_KIND = {"deleted": "DELETES", "modified": "modifies", "moved": "moves", "created": "creates"}
_LABEL_WIDTH = 20


def _grouped(changes: list[Change], base: str) -> dict[str, list[tuple[Change, str]]]:
    groups: dict[str, list[tuple[Change, str]]] = {verb: [] for verb in _VERBS}
    for change in changes:
        name = short_path(change.path, base) + "/" * change.is_folder
        lost = name if change.is_folder else f"{name} ({format_size(change.size)})"
        if change.overwrites or change.replaced:
            groups["OVERWRITES"].append((change, lost))
        if change.source:
            groups["moves"].append((change, f"{short_path(change.source, base)} -> {name}"))
        elif change.kind == "deleted":
            groups["DELETES"].append((change, lost))
        elif not change.replaced:
            groups[_BY_KIND[change.kind]].append(
                (change, f"{name} ({exact(change.detail)})" if change.detail else name)
            )
    # What lies outside the workspace is the bigger surprise, so it must not be folded away.
    inside = base.rstrip("/") + "/"
    return {
        verb: sorted(entries, key=lambda entry: entry[0].path.startswith(inside))
        for verb, entries in groups.items()
        if entries
    }


def _label(verb: str, entries: list[tuple[Change, str]], past: bool) -> Text:
    folders = sum(change.is_folder for change, _ in entries)
    counts = [counted(n, noun) for n, noun in ((len(entries) - folders, "file"), (folders, "folder")) if n]
    if verb.isupper() and len(entries) > 1 and folders < len(entries):
        counts.append(format_size(sum(change.size for change, _ in entries)))
    past_tense, style = _VERBS[verb]
    return Text.assemble("  ", (f"{past_tense if past else verb} {', '.join(counts)}", style))


def folded(changes: list[Change], base: str, width: int, *, past: bool = False) -> Iterator[Text]:
    for verb, entries in _grouped(changes, base).items():
        line = _label(verb, entries, past)
        line.append(" " * max(_LABEL_WIDTH + 2 - len(line), 2) + entries[0][1])
        for _, name in entries[1:]:
            if line.cell_len + cell_len(name) + len(", , ...") > width:
                line.append(", ...")
                break
            line.append(f", {name}")
        yield line


def listed(changes: list[Change], base: str) -> Iterator[Text]:
    for verb, entries in _grouped(changes, base).items():
        yield _label(verb, entries, past=False)
        yield Text("\n".join(f"    {name}" for _, name in entries))


def coloured_diff(diff: str) -> Iterator[Text]:
    styles = {"+++": "bold", "---": "bold", "@@": "cyan", "+": "green", "-": "red"}
    for line in diff.rstrip("\n").split("\n") if diff else ():
        yield Text(
            exact(line), next((style for start, style in styles.items() if line.startswith(start)), "")
        )
