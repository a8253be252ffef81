"""What a client can see of the tasks, and do to them. Each change is one conditional update."""

import contextlib
import os
from collections.abc import Collection
from typing import Any, Literal

import sqlalchemy as sa

from bash_agent.changes import places
from bash_agent.errors import INTERRUPTED, ExitCode
from bash_agent.service.credentials import redact
from bash_agent.service.database import OPEN, Database, Task, events, searchable, tasks, workers
from bash_agent.service.shapes import Submission, queued
from bash_agent.wording.undo import Direction

_KEPT_DAYS = 30
_EVENTS_AT_ONCE = 200
_CANCELLED = {"status": "cancelled", "cancel": True, "error": INTERRUPTED, "exit_code": ExitCode.INTERRUPTED}


class HttpRefusal(Exception):
    def __init__(self, status: int, why: str) -> None:
        self.status, self.why = status, why


class Board:
    def __init__(self, database: Database, secrets: Collection[str], max_backlog: int) -> None:
        self._database, self._secrets, self._max_backlog = database, secrets, max_backlog

    def check(self) -> None:
        """A write, as a database that only reads is of no use."""
        self._database.rows(workers.delete().where(sa.false()))

    def submit(self, asked: Submission) -> list[Task]:
        """One task for each of the workers, or none."""
        names: list[str | None] = [*dict.fromkeys(asked.workers)] or [asked.worker]
        if asked.all_workers and not (names := [each["name"] for each in self.workers()]):
            raise HttpRefusal(422, "There are no workers.")
        is_keyed_by_worker = asked.key and (asked.workers or asked.all_workers)
        keys = {name: f"{asked.key}:{name}" if is_keyed_by_worker else asked.key for name in names}
        same = {"request": redact(self._secrets, asked.request), "workspace": asked.workspace or None}

        def earlier() -> dict[str | None, Task]:
            found = {name: self._submitted(keys[name], same | {"wanted_worker": name}) for name in names}
            return {name: task for name, task in found.items() if task}

        if len(made := earlier()) < len(names):
            ids = {name: _new_id() for name in names if name not in made}
            self._check_places([*ids], same["workspace"])
            group = next((task.group for task in made.values()), next(iter(ids.values())))
            rows = [
                same | {"id": own, "thread": own, "group": group, "key": keys[name], "worker": name}
                for name, own in ids.items()
            ]
            try:
                made |= zip(ids, self._queue(rows), strict=True)
            except sa.exc.IntegrityError:  # the same key has just been sent twice
                if len(made := earlier()) < len(names):
                    raise
        return [made[name] for name in names]

    def reply(self, name: str, request: str, key: str | None) -> Task:
        """A further task of that one's conversation, on its worker and in its folder."""
        same = {"request": redact(self._secrets, request), "thread": self.task(name).thread}
        if earlier := self._submitted(key, same):
            return earlier
        own = tasks.select().where(tasks.c.thread == same["thread"])
        [last] = self._database.rows(own.order_by(tasks.c.number.desc()).limit(1))
        kept = {field: getattr(last, field) for field in ("group", "worker", "workspace", "conversation")}
        try:
            if last.status not in OPEN:  # or it might end now, in a place that has not been read
                return self._queue([same | kept | {"id": _new_id(), "key": key}])[0]
        except sa.exc.IntegrityError:
            if earlier := self._submitted(key, same):
                return earlier
        raise self._busy(last.thread)

    def task(self, name: str) -> Task:
        if not (found := self._database.rows(self._database.tasks_view.where(tasks.c.id == name))):
            raise HttpRefusal(404, f"There is no task {name}.")
        return found[0]

    def events(self, name: str, after: int, *, extras: bool) -> list[Task]:
        query = events.select().where(events.c.task == name, events.c.number > after)
        query = query if extras else query.where(~events.c.is_extra)
        return self._database.rows(query.order_by(events.c.number).limit(_EVENTS_AT_ONCE))

    def workers(self) -> list[dict[str, Any]]:
        query = sa.select(workers, self._database.is_present.label("is_present")).order_by(workers.c.name)
        return [
            {
                "name": row.name,
                "status": "up" if row.is_present else "away",
                "running": row.facts["jobs"] - row.free if row.is_present else 0,
                **row.facts,
            }
            for row in self._database.rows(query)
        ]

    def answer(self, name: str, question: str, choice: str, text: str) -> None:
        reply = {"question": question, "choice": choice, "text": redact(self._secrets, text)}
        is_open = tasks.c.id == name, tasks.c.status == "waiting", tasks.c.question_id == question
        database, closed, is_held = (
            self._database,
            {"reply": reply, "question": None},
            tasks.c.job.is_not(None),
        )
        if not (
            database.change(*is_open, is_held, status="running", **closed)  # its leg is still at work
            or database.next_leg(*is_open, ~is_held, status="queued", job="work", **closed)
        ):
            self.task(name)
            raise HttpRefusal(409, "That question is no longer open, so the answer changed nothing.")

    def cancel(self, name: str) -> None:
        """A running task keeps that status until its worker has ended the command."""
        database, is_it, status = self._database, tasks.c.id == name, tasks.c.status
        while (task := self.task(name)).status in OPEN:
            if task.status == "running" or (task.status == "waiting" and task.job):
                is_at_work = status == task.status, tasks.c.job.is_not(None)
                changed = database.change(is_it, *is_at_work, cancel=True, status="running", question=None)
            elif task.status == "waiting":  # a last leg closes the proposal and the transcript
                closing = database.next_leg(
                    is_it, status == "waiting", tasks.c.job.is_(None), job="work", question=None, **_CANCELLED
                )
                changed = next(iter(closing), None)
            else:
                job = sa.case((tasks.c.trace_id.is_not(None), "work"))
                changed = database.change(is_it, status == "queued", job=job, **_CANCELLED)
            if changed:
                return
        if task.status != "cancelled":
            raise HttpRefusal(409, "The task has already ended.")

    def reverse(self, name: str, direction: Direction, *, dry_run: bool) -> None:
        task = self._ended(name)
        if task.trace_id is None:
            raise HttpRefusal(409, f"The task never started, so there is nothing to {direction}.")
        if dry_run:
            self._give_job(task, "plan", plan={"direction": direction, **queued()})
        elif task.job != direction:
            self._give_job(task, direction, plan=None)

    def end_draft(self, name: str, job: Literal["apply", "discard"]) -> None:
        task = self._ended(name)
        if not task.draft:
            raise HttpRefusal(409, "The task has left no draft.")
        if task.draft["status"] != "waiting":
            raise HttpRefusal(409, f"Its draft was already {task.draft['status']}.")
        if task.job != job:
            self._give_job(task, job, plan=None)

    def share_out_again(self) -> None:
        """A task for any worker need not wait for one that went away before starting it."""
        away = sa.select(workers.c.name).where(~self._database.is_present)
        self._database.next_leg(
            tasks.c.job == "work",
            tasks.c.worker.in_(away),
            tasks.c.conversation.is_(None),
            tasks.c.wanted_worker.is_(None),
            ~tasks.c.cancel,
            worker=None,
            status="queued",
        )

    def forget_old(self) -> None:
        database = self._database
        cutoff = database.now - _KEPT_DAYS * 86_400
        # A request goes whole: with all its replies, and on all its workers.
        is_in_use = tasks.c.status.in_(OPEN) | tasks.c.job.is_not(None) | (tasks.c.updated >= cutoff)
        other = sa.select(tasks.c.group).where(is_in_use).subquery()
        is_old = ~sa.exists().where(other.c.group == tasks.c.group)
        database.rows(events.delete().where(events.c.task.in_(sa.select(tasks.c.id).where(is_old))))
        database.rows(tasks.delete().where(is_old))
        database.rows(workers.delete().where(workers.c.seen < cutoff))

    def _ended(self, name: str) -> Task:
        if (task := self.task(name)).status in OPEN:
            raise HttpRefusal(409, "The task has not ended. Cancel it first, or let it finish.")
        return task

    def _give_job(self, task: Task, job: str, **values: Any) -> None:
        """Any job takes the place of a dry run, which has changed nothing."""
        is_as_read = tasks.c.id == task.id, tasks.c.leg == task.leg
        is_free = sa.func.coalesce(tasks.c.job, "plan") == "plan"
        with contextlib.suppress(sa.exc.IntegrityError):
            if self._database.next_leg(*is_as_read, is_free, job=job, **values):
                return
        if self.task(task.id).job != job:
            raise self._busy(task.thread)

    def _busy(self, thread: str) -> HttpRefusal:
        is_open = sa.select(tasks.c.id).where(tasks.c.thread == thread, tasks.c.status.in_(OPEN))
        for task in self._database.rows(is_open):
            return HttpRefusal(409, f"The task {task.id} has not ended. Cancel it first, or let it finish.")
        return HttpRefusal(
            409, "The worker has yet to finish something for this task. Try again when it has."
        )

    def _queue(self, rows: list[dict[str, Any]]) -> list[Task]:
        now, made = self._database.now, []
        start = {"status": "queued", "job": "work", "leg": 0, "created": now, "updated": now}
        backlog = sa.select(sa.func.count()).where(tasks.c.status.in_(OPEN))
        with self._database.queueing() as (connection, enqueue):
            if connection.execute(backlog).scalar_one() + len(rows) > self._max_backlog:
                raise HttpRefusal(429, f"The backlog is full: {self._max_backlog:,} tasks may be unfinished.")
            for row in rows:
                derived = {"wanted_worker": row["worker"], "words": searchable(row["request"])}
                made.append(
                    connection.execute(tasks.insert().values(row | start | derived).returning(tasks)).one()
                )
                enqueue(made[-1])
        return made

    def _submitted(self, key: str | None, asked: dict[str, Any]) -> Task | None:
        for task in self._database.rows(tasks.select().where(tasks.c.key == key)) if key else ():
            if any(getattr(task, name) != value for name, value in asked.items()):
                raise HttpRefusal(409, "That key was used for another request.")
            return task
        return None

    def _check_places(self, names: list[str | None], workspace: str | None) -> None:
        """DBOS would accept a queue that nobody serves. The worker checks the folder again, on its disk."""
        if not (any(names) or workspace):
            return
        known = {each["name"]: each["workspace"] for each in self.workers()}
        for worker in names:
            if worker and worker not in known:
                raise HttpRefusal(422, f"There is no worker {worker}. There are: {', '.join([*known][:20])}.")
            roots = [known[worker]] if worker else known.values()
            if workspace and not any(folder_within(root, workspace) for root in roots):
                owner = worker or "the worker"
                raise HttpRefusal(
                    422, f"The workspace must be {owner}'s own, or a folder in it that is not hidden."
                )


def _new_id() -> str:
    return os.urandom(8).hex()


def folder_within(root: str, folder: str) -> str | None:
    """By name alone. Not a hidden one: as a workspace, `.git/hooks` would lose the sandbox's guard."""
    path = os.path.normpath(os.path.join(root, folder))
    if "\0" in path or folder.startswith("~") or not places.within(path, root):
        return None
    return None if "/." in "/" + path.removeprefix(root) else path
