"""A draft in words: its account, what came of applying it, and what the model is told."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from bash_agent.changes import places
from bash_agent.core import Change, Draft
from bash_agent.undo.reversal import Outcome
from bash_agent.wording.caveats import say
from bash_agent.wording.changes import change_json, database_rows, file_rows
from bash_agent.wording.text import Row, first_few, first_lines, near
from bash_agent.wording.undo import about_paths, say_problems

if TYPE_CHECKING:
    from bash_agent.drafts.applying import Applied

_NAMED = 20
_MOST_IN_JSON = 1000


def draft_rows(draft: Draft, *, past: bool = False, whole: bool = False) -> Iterator[Row]:
    """Losses come first. What lies outside the workspace, or will run later, is also named apart."""
    workspace, later = draft.workspace, set(draft.runs_later)

    def rows(changes: list[Change]) -> Iterator[Row]:
        return file_rows(changes, workspace, past=past, whole=whole)

    def is_inside(change: Change) -> bool:
        """A repository around the workspace is the project's own."""
        is_own_git = change.role == "git" and places.within(workspace, change.root.removesuffix("/.git"))
        return is_own_git or all(places.within(path, workspace) for path in change.paths)

    others = [each for each in draft.changes if each.path not in later]
    yield from database_rows(draft.changes, workspace, past=past, whole=whole)
    yield from (row for row in rows([*draft.changes]) if row.tone == "loss")
    yield from (row for row in rows([*filter(is_inside, others)]) if row.tone != "loss")
    if outside := [each for each in others if not is_inside(each)]:
        yield Row("outside the workspace:", "steering")
        yield from (row._replace(depth=row.depth + 1) for row in rows(outside))
    if later:
        names = [near(each.path, workspace) for each in draft.changes if each.path in later]
        yield Row("will run later:", "steering", names, is_list=True)
    if not past:
        yield from (Row(say(each, workspace), "caution") for each in draft.caveats[-_NAMED:])


def say_waiting(draft: Draft) -> str:
    """The heading of its account."""
    return f"{'The rest of draft' if draft.picked else 'Draft'} {draft.id}, not applied yet:"


def say_ways_on(prefix: str, which: str = "") -> str:
    """`prefix` is what the user types before a command, and `which` what follows it."""
    return (
        f"{prefix}diff{which} shows it, {prefix}apply{which} makes it real, {prefix}discard{which} drops it"
    )


def say_obstacles(outcome: Outcome, workspace: str) -> list[str]:
    """Why a draft was not applied."""
    reasons = [*about_paths(outcome.conflicts, workspace), *say_problems(outcome, workspace)]
    blockers = [f"it needs the undone step {step.number}" for step in outcome.blockers]
    return first_lines(reasons or blockers, _NAMED)


def say_applied(applied: "Applied") -> str:
    if applied.outcome.complete:
        return f"Applied {'draft' if applied.is_all else 'a part of draft'} {applied.draft.id}"
    if applied.outcome.changes:
        return f"Draft {applied.draft.id} was only partly applied"
    return f"Draft {applied.draft.id} was not applied, and nothing was changed"


def applied_rows(applied: "Applied", *, with_changes: bool = True, whole: bool = False) -> Iterator[Row]:
    outcome, workspace = applied.outcome, applied.draft.workspace
    if not outcome.complete:
        yield from (Row(f"conflict: {each}", "danger") for each in say_obstacles(outcome, workspace))
        return
    if with_changes:
        yield from draft_rows(applied.draft, past=True, whole=whole)
    merged = [f"{near(path, workspace)} is merged: your edits stay" for path in outcome.merged]
    yield from map(Row, first_lines(merged, _NAMED))
    if applied.left:
        names = [near(path, workspace) for path in applied.left]
        yield Row("generated meanwhile, and left as they are:", "quiet", names)
    yield from (Row(f"your version is kept as {near(path)}", "caution") for path in outcome.kept)


def note_for_model(draft: Draft, picked_before: int, *, is_latest: bool) -> str:
    """What has become of it. Its paths are absolute, since the shell may be anywhere."""
    picked = first_few(draft.picked[picked_before:], _NAMED)
    which = "the draft" if is_latest else "the draft before the present one"
    if draft.ending == "applied":
        return f"I applied {which}, so its changes are real."
    if not draft.ending:
        return f"Of {which} I applied only {picked}. The rest is still only in the draft."
    but = f" apart from {first_few(draft.picked, _NAMED)}, which I had applied" if draft.picked else ""
    return f"I discarded {which}. What its commands did to files and to the shell is gone{but}."


def draft_json(draft: Draft) -> dict[str, Any]:
    return {
        "id": draft.id,
        "changes": [change_json(each, draft.workspace) for each in draft.changes[:_MOST_IN_JSON]],
    }
