"""What came of a task, as a list tells it. The status `done` only says that the model has answered."""

from collections.abc import Iterable, Mapping
from typing import Any

from bash_agent.core import Verdict
from bash_agent.errors import ExitCode

Json = dict[str, Any]


def ending_of(status: str, exit_code: int | None, records: Iterable[Json]) -> str:
    """`records` are the turn's, from its transcript or its `--json` events."""
    if status != "done":
        return status
    verdicts: dict[str, str] = {}
    reads: list[Json] = []
    writes: list[Json] = []
    for record in records:
        if record["type"] == "proposal":
            verdicts[record["id"]] = record["verdict"]
        elif record["type"] == "result" and record["status"] not in ("declined", "denied"):
            (reads if verdicts.get(record["id"]) == Verdict.READ_ONLY else writes).append(record)
    if exit_code == ExitCode.DECLINED:
        return "partly_refused" if writes else "refused"
    # Looking into a failure afterwards does not mend it, and a later try may.
    last = (writes or reads)[-1:]
    has_failed = any(each["status"] != "ran" or each["exit_code"] for each in last)
    return "command_failed" if has_failed else "done"


def has_taken_effect(reversal: Json | None) -> bool:
    """Of a task's `undo` or `redo`."""
    return reversal is not None and reversal["status"] in ("done", "partial")


def outcome_of(task: Mapping[str, Any]) -> str | None:
    """Its ending, or what has become of its work since."""
    if has_taken_effect(task["undo"]):
        is_whole = task["undo"]["status"] == "done" and not has_taken_effect(task["redo"])
        return "undone" if is_whole else "partly_undone"
    if task["ending"] == "done" and task["draft"]:
        return {"waiting": "draft", "discarded": "discarded"}.get(task["draft"]["status"], "done")
    ending: str | None = task["ending"]
    return ending
