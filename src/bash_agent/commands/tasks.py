"""`bash-agent tasks`: the task service from a terminal."""

import json
import re
from argparse import Namespace
from collections.abc import Callable
from functools import partial

from bash_agent.config.values import OPTIONS
from bash_agent.errors import AgentError, ExitCode, UsageError
from bash_agent.service.client import ENDED, Client, Json
from bash_agent.ui import task_view
from bash_agent.ui.text import tell
from bash_agent.wording.text import counted

_LISTED = 20
_OPEN = ["queued", "running", "waiting"]


def refuse_settings(args: Namespace, *, but: str | None = None) -> None:
    if flags := [OPTIONS[key].flag for key in args.flags if key != but]:
        raise UsageError(f"Each worker has its own settings. Give {flags[0]} to bash-agent serve or worker.")


class _Tasks:
    def __init__(self, args: Namespace) -> None:
        self._args, self._client = args, Client(args.server)

    def listing(self, *words: str) -> int:
        client, wanted = self._client, {"q": " ".join(words)}
        if self._args.json:
            return self._print(client.all_tasks(**wanted), task_view.listing)
        ended = client.get("/tasks", status=[*ENDED], limit=_LISTED, **wanted)
        return self._print([*reversed(ended), *client.all_tasks(status=_OPEN, **wanted)], task_view.listing)

    def workers(self) -> int:
        return self._print(self._client.get("/workers"), task_view.workers)

    def submit(self, request: str) -> int:
        args, client = self._args, self._client
        if args.follow and len(client.get("/workers") if args.all_workers else {*(args.worker or ())}) > 1:
            raise UsageError("--follow takes one task. For many, use bash-agent batch FILE --server URL.")
        where = {"all_workers": True} if args.all_workers else {"workers": args.worker}
        made = client.post("/tasks", request=request, workspace=args.workspace, key=args.key, **where)
        return self._made(made.get("ids") or {None: made["id"]})

    def reply(self, name: str, request: str) -> int:
        task = self._task(name)
        made = self._client.post(f"/tasks/{task['id']}/reply", request=request, key=self._args.key)
        return self._made({task["worker"]: made["id"]})

    def _made(self, ids: dict[str | None, str]) -> int:
        for worker, name in ids.items():
            if self._args.follow:
                tell(f"Task {name}")
                return self.follow(name)
            print(json.dumps({"id": name, "worker": worker}) if self._args.json else name, flush=True)
        return ExitCode.OK

    def show(self, name: str) -> int:
        return self._print([self._task(name)], partial(task_view.details, server=self._args.server))

    def follow(self, name: str) -> int:
        name, is_json = self._task(name)["id"], self._args.json
        view, asked = task_view.Follower(), None
        for event in self._client.events(name, live=not is_json, on_away=tell):
            if is_json:
                print(json.dumps(event), flush=True)
            elif event["type"] != "task":
                view.show(event)
            elif (question := event["task"]["question"]) and question["id"] != asked:
                asked = question["id"]
                try:
                    self._offer(event["task"], with_command=False)
                except AgentError as error:  # it may have been answered elsewhere
                    tell(str(error))
            elif event["task"]["worker_away"] and event["task"]["exit_code"] is None:
                tell(f"The worker {event['task']['worker']} is away. The task waits for it.")
        task = self._task(name)
        if not (is_json or view.has_ended):
            tell(task["error"] or "")
        for line in [] if is_json else [*task_view.account(task), *task_view.draft(task, self._args.server)]:
            tell(line)
        return int(task["exit_code"])

    def answer(self, name: str, question: str = "", choice: str = "", *reason: str) -> int:
        task = self._task(name)
        if question:
            if choice not in ("yes", "no", "always", "project"):
                raise UsageError(
                    "Write bash-agent tasks answer ID QUESTION yes, always, project, or no and a reason."
                )
            self._reply(task, question, choice, " ".join(reason))
        elif not task["question"]:
            raise AgentError(f"That task is {task['status']}, and asks nothing.")
        elif not self._offer(task):
            raise UsageError("There is no terminal to ask on, so name the question and the choice.")
        return ExitCode.OK

    def cancel(self, name: str) -> int:
        return self._print([self._client.post(f"/tasks/{self._task(name)['id']}/cancel")], task_view.listing)

    def undo(self, name: str) -> int:
        return self._reverse(name, "undo")

    def redo(self, name: str) -> int:
        return self._reverse(name, "redo")

    def _reverse(self, name: str, direction: str) -> int:
        query, field = ("?dry_run=true", "plan") if self._args.dry_run else ("", direction)
        task = self._client.post(f"/tasks/{self._task(name)['id']}/{direction}{query}")
        self._print([task], partial(task_view.reversal, field=field))
        return ExitCode.OK if task[field] and task[field]["status"] == "done" else ExitCode.FAILURE

    def apply(self, name: str) -> int:
        return self._end_draft(name, "apply", "applied")

    def discard(self, name: str) -> int:
        return self._end_draft(name, "discard", "discarded")

    def _end_draft(self, name: str, action: str, ending: str) -> int:
        task = self._client.post(f"/tasks/{self._task(name)['id']}/{action}")
        self._print([task], task_view.draft_ended)
        return ExitCode.OK if task["draft"]["status"] == ending else ExitCode.FAILURE

    def _offer(self, task: Json, *, with_command: bool = True) -> bool:
        """False if nobody can be asked here."""
        question = task["question"]
        for line in task_view.question(task, with_command=with_command):
            tell(line)
        if (typed := task_view.ask(task)) is None:
            tell(task_view.how_to_answer(task, self._args.server))
            return False
        self._reply(task, question["id"], *typed)
        return True

    def _reply(self, task: Json, question: str, choice: str, text: str) -> None:
        self._client.post(f"/tasks/{task['id']}/answer", question=question, choice=choice, text=text)

    def _task(self, name: str) -> Json:
        if not re.fullmatch(r"[0-9A-Za-z]+", name):
            raise UsageError(f"{name[:40]} is not a task's id. bash-agent tasks lists them.")
        task: Json = self._client.get(f"/tasks/{name}")
        return task

    def _print(self, rows: list[Json], view: Callable[[list[Json]], list[str]]) -> int:
        for line in map(json.dumps, rows) if self._args.json else view(rows):
            print(line)
        return ExitCode.OK


_ACTIONS: dict[str, tuple[Callable[..., int], str]] = {
    "list": (_Tasks.listing, ""),
    "workers": (_Tasks.workers, ""),
    "submit": (_Tasks.submit, "REQUEST"),
    "reply": (_Tasks.reply, "ID REQUEST"),
    "show": (_Tasks.show, "ID"),
    "follow": (_Tasks.follow, "ID"),
    "answer": (_Tasks.answer, "ID"),
    "cancel": (_Tasks.cancel, "ID"),
    "undo": (_Tasks.undo, "ID"),
    "redo": (_Tasks.redo, "ID"),
    "apply": (_Tasks.apply, "ID"),
    "discard": (_Tasks.discard, "ID"),
}


def main(args: Namespace) -> int:
    if args.action not in _ACTIONS:
        raise UsageError(f"Unknown action {args.action[:40]}. Use one of: {', '.join(_ACTIONS)}.")
    refuse_settings(args, but="workspace" if args.action == "submit" else None)
    action, wanted = _ACTIONS[args.action]
    if args.dry_run and args.action not in ("undo", "redo"):
        raise UsageError("Only undo and redo take --dry-run.")
    if args.action == "reply" and (args.worker or args.all_workers):
        raise UsageError("A reply goes to the task's own worker, so it takes no other.")
    if len(args.words) != len(wanted.split()) and not (args.action in ("list", "answer") and args.words):
        quoted = ", with the whole request in quotes" if "REQUEST" in wanted else ""
        got = counted(len(args.words), "word")
        raise UsageError(f"Write bash-agent tasks {f'{args.action} {wanted}'.strip()}{quoted}. It got {got}.")
    return action(_Tasks(args), *args.words)
