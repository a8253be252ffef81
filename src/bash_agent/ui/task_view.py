"""The task service's JSON, as lines for a terminal."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from typing import Any

from bash_agent.cancel import Cancel
from bash_agent.ui.asker import Asker
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.text import clipped, exact, harmless, harmless_output, one_line, tell
from bash_agent.wording.tasks import undo_rows, with_question_rows
from bash_agent.wording.text import first_lines

Json = dict[str, Any]
LIVE_OUTPUT_ENDS = "\n[The rest is shown when the command ends.]\n"
_MOST_CHANGES, _MOST_DIFF_LINES = 20, 40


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
    status += ", draft waits" if (task.get("draft") or {}).get("status") == "waiting" else ""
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


def _rows(rows: list[Json]) -> Iterator[str]:
    for row in rows:
        if row["text"]:
            yield f"  {one_line(row['text'])}"
        yield from (f"    {one_line(item)}" for item in first_lines(row["items"], _MOST_CHANGES))


def _command(cmd: str) -> str:
    return "$ " + exact(cmd).replace("\n", "\n> ")


def _diff(shown: Json) -> list[str]:
    diff = shown["diff"].removesuffix("\n").split("\n") if shown["diff"] else []
    more = (
        ["... the page and --json show more"] if len(diff) > _MOST_DIFF_LINES or shown["diff_is_cut"] else []
    )
    return [f"  | {exact(line)}" for line in (*diff[:_MOST_DIFF_LINES], *more)]


def draft(task: Json, server: str | None) -> list[str]:
    if not (shown := task.get("draft")) or shown["status"] != "waiting":
        return draft_ended([task]) if shown else []
    apply = shlex.join(
        ["bash-agent", "tasks", *(["--server", server] if server else []), "apply", task["id"]]
    )
    account = [*_rows(shown["rows"]), *_diff(shown), *_rows(shown["last_rows"])]
    return [
        "Its draft, not applied yet:",
        *account,
        one_line(f"{apply} makes it real, and discard drops it."),
    ]


def draft_ended(tasks: list[Json]) -> list[str]:
    shown = tasks[0]["draft"]
    if shown["status"] == "queued":
        return ["The draft is queued, and will be dealt with when the worker can."]
    outcome, *rest = _rows(shown["last_rows"])
    return [outcome.strip(), *rest]


def question(task: Json, *, with_command: bool = True) -> list[str]:
    asked = with_question_rows(task["question"])
    lines = [_command(asked["cmd"])] if with_command else []
    lines += ["  " + one_line(f"on {task['worker']}, in {asked['cwd']}"), *_rows(asked["rows"])]
    lines += _diff(asked)
    offer = (
        [f"  a always in this task, ap in this project: {one_line(asked['offers'])}"]
        if asked.get("offers")
        else []
    )
    return [*lines, *_rows(asked["last_rows"]), *offer]


def how_to_answer(task: Json, server: str | None) -> str:
    where = ["--server", server] if server else []
    line = shlex.join(["bash-agent", "tasks", *where, "answer", task["id"], task["question"]["id"]])
    return f"To answer, add yes, or no and a reason:\n  {line}"


def ask(task: Json) -> tuple[str, str] | None:
    """The choice and its reason. None if there is no terminal."""

    if not (terminal := Terminal.find()):
        return None
    what = "Allow that" if task["question"].get("held") else "Run it"
    what = "Apply the draft first" if task["question"].get("applies_draft") else what
    typed = Asker(Screen(sys.stderr), terminal, Cancel()).line(f"{what} on {one_line(task['worker'])}? [y/N]")
    if typed.lower() in ("y", "yes"):
        return "yes", ""
    if task["question"].get("offers") and (lasting := {"a": "always", "ap": "project"}.get(typed.lower())):
        return lasting, ""
    return "no", "" if typed.lower() in ("n", "no") else typed


def details(tasks: list[Json], server: str | None) -> list[str]:
    (task,) = tasks
    trace = f", trace {task['trace_id']}" if task["trace_id"] else ""
    return [
        one_line(f"{task['id']}: {_status(task)} on {task['worker'] or 'any worker'}{trace}"),
        f"> {harmless(task['request'])}",
        *([*question(task), harmless(how_to_answer(task, server))] if task["question"] else []),
        *(harmless(text) for text in (task["answer"], task["error"]) if text),
        *draft(task, server),
        *(undone(tasks) if task["undo"] else []),
    ]


def undone(tasks: list[Json]) -> list[str]:
    outcome, *rest = undo_rows(tasks[0]["undo"])
    return [outcome["text"], *_rows(rest[:_MOST_CHANGES])]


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
                code = f"exit {event['exit_code']}" if event["exit_code"] else ""
                for remark in filter(None, [code, event.get("changes"), event.get("note")]):
                    tell(f"  {remark}")
            case "notice" | "error":
                tell(event.get("text") or event["message"])
            case "answer":
                print(harmless(event["text"]), flush=True)
            case "end":
                self.has_ended = True
                for row in event.get("last_rows", ()):
                    tell(one_line(row["text"]))
