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
from bash_agent.wording.text import first_lines

Json = dict[str, Any]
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
    return str(task["label"]["text"])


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


def _headed(rows: list[Json]) -> list[str]:
    """The first row is the heading of the others."""
    return [line.removeprefix("  ") for line in _rows(rows[:1])] + [*_rows(rows[1:])]


def account(task: Json) -> list[str]:
    return _headed(task["account"])


def _command(cmd: str) -> str:
    return "$ " + exact(cmd).replace("\n", "\n> ")


def _diff(shown: Json) -> list[str]:
    diff = shown["diff"].removesuffix("\n").split("\n") if shown["diff"] else []
    more = (
        ["... the page and --json show more"] if len(diff) > _MOST_DIFF_LINES or shown["diff_is_cut"] else []
    )
    return [f"  | {exact(line)}" for line in (*diff[:_MOST_DIFF_LINES], *more)]


def draft(task: Json, server: str | None) -> list[str]:
    if not (shown := task["draft"]) or shown["status"] != "waiting":
        return draft_ended([task]) if shown else []
    apply = shlex.join(
        ["bash-agent", "tasks", *(["--server", server] if server else []), "apply", task["id"]]
    )
    return [
        "Its draft, not applied yet:",
        *_rows(shown["rows"]),
        *_diff(shown),
        *_rows(shown["last_rows"]),
        one_line(f"{apply} makes it real, and discard drops it."),
    ]


def draft_ended(tasks: list[Json]) -> list[str]:
    return _headed(tasks[0]["draft"]["last_rows"])


def question(task: Json, *, with_command: bool = True) -> list[str]:
    asked = task["question"]
    lines = [*filter(None, [harmless(asked["words"]), _command(asked["cmd"])])] if with_command else []
    lines += ["  " + one_line(f"on {task['worker']}, in {asked['cwd']}"), *_rows(asked["rows"])]
    lines += _diff(asked)
    offer = (
        [f"  a always in this task, ap in this project: {one_line(asked['offers'])}"]
        if asked["offers"]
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
    what = "Allow that" if task["question"]["held"] else "Run it"
    what = "Apply the draft first" if task["question"]["applies_draft"] else what
    typed = Asker(Screen(sys.stderr), terminal, Cancel()).line(f"{what} on {one_line(task['worker'])}? [y/N]")
    if typed.lower() in ("y", "yes"):
        return "yes", ""
    if task["question"]["offers"] and (lasting := {"a": "always", "ap": "project"}.get(typed.lower())):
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
        *account(task),
        *draft(task, server),
        *(line for field in ("undo", "redo") if task[field] for line in reversal(tasks, field)),
    ]


def reversal(tasks: list[Json], field: str) -> list[str]:
    """`field` is undo, redo or plan."""
    if not (shown := tasks[0][field]):  # from another terminal, the opposite was done at once
        return listing(tasks)
    return _headed(shown["rows"]) or [f"{tasks[0]['worker']} has yet to say what that would do. Try again."]


class Follower:
    """As with -p, the answer goes to stdout and all else to stderr."""

    def __init__(self) -> None:
        self.has_ended = False
        self._has_output = False
        """Whether what the latest command printed was shown as it came."""

    def show(self, event: Json) -> None:
        match event["type"]:
            case "proposal":
                self._has_output = False
                tell(_command(event["cmd"]))
            case "output":
                self._has_output = True
                tell(harmless_output(event["text"]).removesuffix("\n"))
            case "result":
                if (whole := event["stdout"] + event["stderr"]) and not self._has_output:
                    tell(harmless_output(whole).removesuffix("\n"))
                for line in _rows(event["rows"]):
                    tell(line)
            case "rows":
                for line in _rows(event["rows"]):
                    tell(line)
            case "words" | "notice" | "error":
                tell(event.get("text") or event["message"])
            case "answer":
                print(harmless(event["text"]), flush=True)
            case "end":
                self.has_ended = True
