"""Rows for the task service's JSON, which its page and `bash-agent tasks` only style."""

from collections.abc import Iterable
from typing import Any

from bash_agent.core import Effect, Verdict
from bash_agent.events import Account
from bash_agent.wording.changes import WHAT_CHANGED, change_rows, say_unseen
from bash_agent.wording.effects import limit_rows, remark_rows, say_hosts
from bash_agent.wording.impacts import impact_rows
from bash_agent.wording.text import Row, first_lines

Json = dict[str, Any]
_MOST_ITEMS = 1000
OUTCOMES = {
    "waiting": Row("waiting", "caution"),
    "failed": Row("failed", "danger"),
    "command_failed": Row("command failed", "danger"),
    "refused": Row("refused", "caution"),
    "partly_refused": Row("partly refused", "caution"),
    "partly_undone": Row("partly undone", "caution"),
    "draft": Row("draft waits", "caution"),
    "running": Row("running"),
    "queued": Row("queued"),
    "cancelled": Row("cancelled", "quiet"),
    "discarded": Row("draft discarded", "quiet"),
    "undone": Row("undone", "move"),
    "done": Row("done", "new"),
}
"""Those that need attention come first. A filter names the last word of a key."""


def question_rows(effect: Effect, verdict: str, reason: str, *, is_held: bool = False) -> Json:
    """The fields of a question that hold rows: those above its diff, and those below."""
    why = Row(reason, "caution" if is_held or verdict == Verdict.UNLISTED else "quiet")
    above = [*limit_rows(effect, whole=True), why, *change_rows(effect.changes, effect.workspace, whole=True)]
    return {"rows": rows_json(above), "last_rows": rows_json(remark_rows(effect))}


def account_json(account: Account) -> Json:
    made = [
        *impact_rows(account.impacts, account.workspace, past=True, whole=True),
        *change_rows(account.changes, account.workspace, past=True, whole=True),
    ]
    remarks = [
        say_unseen(account),
        say_hosts(account.hosts) if account.hosts else "",
        *(f"(what job {number} changed is not listed, and can be undone)" for number in account.jobs),
    ]
    rows = [Row(WHAT_CHANGED, "quiet"), *made] if made else []
    return {
        "rows": rows_json([*rows, *(Row(remark, "quiet") for remark in remarks if remark)]),
        "may_have_changed": bool(made or account.is_blind or account.jobs),
    }


def queued_row(job: str, worker: str, *, is_away: bool) -> Row:
    """`job` is undo, redo, apply or discard."""
    when = "is back" if is_away else "has room for it"
    return Row(f"The {job} is queued, and will be done when {worker} {when}.", "caution")


def rows_json(rows: Iterable[Row]) -> list[Json]:
    return [
        {"text": "  " * row.depth + row.text, "tone": row.tone, "items": first_lines(row.items, _MOST_ITEMS)}
        for row in rows
    ]
