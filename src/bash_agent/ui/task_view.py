"""The task service's JSON, as lines for a terminal."""

import shlex
import shutil
import sys
from typing import Any

from bash_agent.cancel import Cancel
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.text import clipped, counted, exact, harmless, harmless_output, one_line, tell

Json = dict[str, Any]
LIVE_OUTPUT_ENDS = "\n[The rest is shown when the command ends.]\n"
_MOST_CHANGES, _MOST_DIFF_LINES = 20, 40
_PRESENT = {
    "created": "creates",
    "modified": "modifies",
    "overwritten": "overwrites",
    "deleted": "deletes",
    "moved": "moves",
}
_RESTORED = {"created": "restored", "modified": "restored", "deleted": "removed"}
_UNDONE = {
    "queued": "The undo is queued, and will be done when the worker can.",
    "done": "Undone.",
    "partial": "Only partly undone.",
    "failed": "Could not undo.",
    "nothing": "There is nothing to undo.",
}


def _table(rows: list[list[str]]) -> list[str]:
    """The last column is cut to the terminal's width."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return (
        [clipped(line, shutil.get_terminal_size().columns) for line in lines]
        if sys.stdout.isatty()
        else lines
    )


def _status(task: Json) -> str:
    status = "cancelling" if task["cancelling"] else task["status"]
    return f"{status}, worker away" if task["worker_away"] and task["exit_code"] is None else str(status)


def listing(tasks: list[Json]) -> list[str]:
    def subject(task: Json) -> str:
        return f"$ {task['question']['cmd']}" if task["question"] else str(task["request"])

    rows = [[each["id"], _status(each), each["worker"] or "any", subject(each)[:200]] for each in tasks]
    return _table([[*map(one_line, row)] for row in rows]) or ["There are no tasks."]


def workers(known: list[Json]) -> list[str]:
    rows = [
        [
            each["name"],
            each["status"],
            f"{each['running']}/{each['jobs']}",
            each["approve"],
            each["workspace"],
        ]
        for each in known
    ]
    return _table(
        [["NAME", "STATUS", "BUSY", "APPROVE", "WORKSPACE"], *([*map(one_line, row)] for row in rows)]
    )


def _changes(changes: list[Json], verbs: dict[str, str], more: int = 0) -> list[str]:
    lines = [
        one_line(
            f"{verbs.get(each['kind'], each['kind'])} "
            f"{each['from'] + ' -> ' if 'from' in each else ''}{each['path']}"
        )
        + " (overwrites it)" * each.get("overwrites", False)
        for each in changes[:_MOST_CHANGES]
    ]
    more += len(changes) - len(lines)
    return [f"  {line}" for line in [*lines, *[f"and {counted(more, 'more change')}"] * bool(more)]]


def _command(cmd: str) -> str:
    return "$ " + exact(cmd).replace("\n", "\n> ")


def question(task: Json, *, with_command: bool = True) -> list[str]:
    asked = task["question"]
    reason = "  " + one_line(asked["reason"])
    overwritten = set(asked["overwritten"])
    listed = [
        each | {"kind": "overwritten"} if each["path"] in overwritten else each for each in asked["changes"]
    ]
    changes = _changes(listed, _PRESENT, asked["more_changes"])
    diff = asked["diff"].removesuffix("\n").split("\n") if asked["diff"] else []
    alerts = asked.get("alerts", [])  # a question of an older worker has none
    limits = [
        *alerts,
        *(f"warning: {each}" for each in asked["warnings"]),
        f"preview incomplete: {asked['incomplete']}" * bool(asked["previewed"] and asked["incomplete"]),
    ]
    remarks = [
        "no changes to files"
        * (asked["previewed"] and not (asked["incomplete"] or asked["changes"] or alerts)),
        f"would exit with code {asked['exit_code']}" * bool(asked["exit_code"]),
        *asked["caveats"],
    ]
    return [
        *[_command(asked["cmd"])] * with_command,
        "  " + one_line(f"on {task['worker']}, in {asked['cwd']}"),
        *("  " + one_line(each) for each in limits if each),
        *[reason] * (reason not in changes),
        *changes,
        *(f"  | {exact(line)}" for line in diff[:_MOST_DIFF_LINES]),
        *["  | ... the page and --json show more"] * (len(diff) > _MOST_DIFF_LINES or asked["diff_is_cut"]),
        *(f"  {one_line(each)}" for each in remarks if each),
    ]


def how_to_answer(task: Json, server: str | None) -> str:
    where = ["--server", server] if server else []
    line = shlex.join(["bash-agent", "tasks", *where, "answer", task["id"], task["question"]["id"]])
    return f"To answer, add yes, or no and a reason:\n  {line}"


def ask(task: Json) -> tuple[str, str] | None:
    """The choice and its reason. None if there is no terminal."""
    from bash_agent.ui.question import Asker
    from bash_agent.ui.screen import Screen

    if not (terminal := Terminal.find()):
        return None
    typed = Asker(Screen(sys.stderr), terminal, Cancel()).line(f"Run it on {one_line(task['worker'])}? [y/N]")
    if typed.lower() in ("y", "yes"):
        return "yes", ""
    return "no", "" if typed.lower() in ("n", "no") else typed


def details(tasks: list[Json], server: str | None) -> list[str]:
    (task,) = tasks
    trace = f", trace {task['trace_id']}" * bool(task["trace_id"])
    return [
        one_line(f"{task['id']}: {_status(task)} on {task['worker'] or 'any worker'}{trace}"),
        f"> {harmless(task['request'])}",
        *([*question(task), harmless(how_to_answer(task, server))] if task["question"] else []),
        *(harmless(text) for text in (task["answer"], task["error"]) if text),
        *(undone(tasks) if task["undo"] else []),
    ]


def undone(tasks: list[Json]) -> list[str]:
    undo = tasks[0]["undo"]
    problems = [f"  {one_line(each)}" for each in undo["problems"][:_MOST_CHANGES]]
    return [_UNDONE[undo["status"]], *_changes(undo["changes"], _RESTORED), *problems]


class Follower:
    """As with -p, the answer goes to stdout and all else to stderr."""

    def __init__(self) -> None:
        self.has_ended = False
        self._is_shown = False
        """Whether all that the latest command printed has been shown as it came."""

    def show(self, event: Json) -> None:
        match event["type"]:
            case "proposal":
                self._is_shown = False
                tell(_command(event["cmd"]))
            case "output":
                self._is_shown = not event["text"].endswith(LIVE_OUTPUT_ENDS)
                tell(harmless_output(event["text"]).removesuffix("\n"))
            case "result":
                if (whole := event["stdout"] + event["stderr"]) and not self._is_shown:
                    tell(harmless_output(whole).removesuffix("\n"))
                code = f"exit {event['exit_code']}" * bool(event["exit_code"])
                for remark in filter(None, [code, event.get("changes"), event.get("note")]):
                    tell(f"  {remark}")
            case "notice" | "error":
                tell(event.get("text") or event["message"])
            case "answer":
                print(harmless(event["text"]), flush=True)
            case "end":
                self.has_ended = True
