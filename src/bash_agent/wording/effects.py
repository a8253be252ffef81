"""What a command is expected to do, in words: the rows around its changes, its diff, and its JSON."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bash_agent.changes import places
from bash_agent.changes.diffs import edits_first
from bash_agent.core import Caveat, Change, Diff, Effect, Proposal, Rule
from bash_agent.wording.caveats import say, say_incomplete
from bash_agent.wording.changes import change_json, say_details
from bash_agent.wording.drafts import draft_rows
from bash_agent.wording.impacts import impact_json, impact_rows
from bash_agent.wording.text import Row, Tone, counted, first_few, near

_MISSING = {
    "binary": "(binary content)",
    "unread": "(too large to compare, or unreadable)",
    "secret": "(secret)",
}
# Why a preview is incomplete, where an alert or an impact names the server or the system.
_TOLD_ABOVE = ("preview.network", "preview.port", "preview.program")
_MOST_HOSTS = 30
_APPROVERS: dict[Rule, str] = {"grant": "a grant", "harmless": "it touches nothing", "joint_yes": "user"}


def sentences(caveats: Iterable[Caveat], effect: Effect) -> list[str]:
    return [say(each, effect.workspace, is_temporary=effect.undo_is_temporary) for each in caveats]


def limit_rows(effect: Effect, *, whole: bool = False) -> Iterator[Row]:
    """What cannot be previewed or undone, and what is no file. It comes before the changes."""
    for alert in effect.alerts:
        yield Row(say(alert, effect.workspace), "caution" if alert.kind == "alert.fetches" else "loss")
    yield from (Row(sentence, "danger") for sentence in sentences(effect.warnings, effect))
    yield from impact_rows(effect.impacts, effect.workspace, whole=whole)
    if effect.applies:
        yield Row(
            "a yes applies the draft first, and you are then asked about the command. The draft:", "caution"
        )
        yield from draft_rows(effect.applies)
    if effect.previewed and effect.incomplete:
        told = _TOLD_ABOVE if effect.alerts or effect.impacts else ()
        why = say_incomplete([each for each in effect.incomplete if each.kind not in told], effect.workspace)
        yield Row(f"preview incomplete: {why}" if why else "preview incomplete", "caution")


def remark_rows(effect: Effect) -> Iterator[Row]:
    """What comes after the changes."""
    if effect.changes_nothing:
        yield Row("no changes to files", "quiet")
    if effect.exit_code:
        yield Row(f"would exit with code {effect.exit_code}", "caution")
    remarks = sentences(effect.remarks, effect)
    if effect.is_contained:
        remarks = ["; ".join(["in the draft" if effect.is_drafted else "in the sandbox", *remarks])]
    tone: Tone = "quiet" if effect.undoable else "caution"
    yield from (Row(remark, tone) for remark in remarks)


def held_rows(proposal: Proposal) -> Iterator[Row]:
    yield Row(proposal.judgement.reason, "caution")
    yield from limit_rows(proposal.effect)
    yield from (Row(remark, "quiet") for remark in sentences(proposal.effect.remarks, proposal.effect))


def say_hosts(reached: Sequence[str]) -> str:
    return f"Hosts reached from the sandbox: {first_few(reached, _MOST_HOSTS)}"


def effect_json(effect: Effect) -> dict[str, Any]:
    """For `preview --json`."""
    return {
        "complete": effect.is_complete,
        "reason": say_incomplete(effect.incomplete, effect.workspace),
        "undoable": effect.undoable,
        "alerts": sentences(effect.alerts, effect),
        "exit_code": effect.exit_code,
        "changes": [change_json(change, effect.workspace) for change in effect.changes],
        "beyond": [*map(impact_json, effect.impacts)],
    }


def say_approver(rule: Rule, mode: str) -> str:
    """As a transcript has it."""
    return _APPROVERS.get(rule, f"--approve {mode}")


# Diffs.


def diff_lines(changes: Sequence[Change], workspace: str) -> Iterator[tuple[str, bool]]:
    """The lines of a unified diff, each with whether it is a file's header."""
    skipped = 0
    for change in changes:
        if not (diff := change.diff):
            continue
        if diff.missing == "skipped":
            skipped += 1
            continue
        name = diff_name(change, workspace)
        if diff.rows:  # `patch` passes over these lines
            yield f"Some of the rows in {name}:", True
            yield from ((row.replace("\n", "\\n"), False) for row in diff.rows)
            continue
        yield "--- /dev/null" if change.kind == "created" else f"--- a/{name}", True
        yield "+++ /dev/null" if change.kind == "deleted" else f"+++ b/{name}", True
        if diff.missing:
            yield _MISSING[diff.missing], False
        for hunk in diff.hunks:
            old, new = _span(hunk.old_start, hunk.old_count), _span(hunk.new_start, hunk.new_count)
            yield from ((line, False) for line in (f"@@ -{old} +{new} @@", *hunk.lines))
        if diff.lines_left_out:
            yield (
                f"... {diff.lines_left_out} more lines (+{diff.added_left_out} -{diff.removed_left_out})",
                False,
            )
    if skipped:
        yield f"... and {skipped} more files", False


def unified_diff(changes: Sequence[Change], workspace: str) -> str:
    return "".join(f"{line}\n" for line, _ in diff_lines(changes, workspace))


def effect_diff(effect: Effect) -> str:
    return unified_diff(edits_first(effect.changes), effect.workspace)


def diff_name(change: Change, workspace: str) -> str:
    """A newline in a name must not pass for a line of the diff."""
    return places.shown(change.path, workspace).lstrip("/").replace("\n", "\\n")


def line_counts(*diffs: Diff) -> tuple[int, int]:
    """Those added, and those removed."""
    signs = [line[:1] for diff in diffs for hunk in diff.hunks for line in hunk.lines]
    return (
        signs.count("+") + sum(diff.added_left_out for diff in diffs),
        signs.count("-") + sum(diff.removed_left_out for diff in diffs),
    )


def stat_name(change: Change, workspace: str) -> str:
    name = " -> ".join(near(path, workspace) for path in reversed(change.paths))
    return f"{name}/" if change.is_folder else name


def say_stat(change: Change) -> str:
    """What the counts of its lines leave unsaid."""
    kind = change.kind if change.kind in ("created", "deleted") else ""
    missing = _MISSING.get(change.diff.missing or "", "") if change.diff else ""
    return " ".join(filter(None, [kind, say_details(change), missing]))


def say_extent(diffs: Sequence[Diff], *, is_exact: bool) -> str:
    """Such as "40 lines added, 2 removed"."""
    added, removed = line_counts(*diffs)
    if added and removed:
        told = f"{counted(added, 'line')} added, {removed:,} removed"
    else:
        told = f"{counted(added, 'line')} added" if added else f"{counted(removed, 'line')} removed"
    return told if is_exact else f"at least {told}"


def _span(start: int, count: int) -> str:
    return str(start + 1) if count == 1 else f"{start + 1 if count else start},{count}"
