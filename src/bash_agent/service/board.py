"""What a client can see of the tasks, and do to them. Each change is one conditional update."""

import os
from collections.abc import Collection
from typing import Any, Literal

import sqlalchemy as sa

from bash_agent.changes import places
from bash_agent.errors import INTERRUPTED, ExitCode
from bash_agent.service.credentials import redact
from bash_agent.service.database import OPEN, Database, Task, events, tasks, workers

_KEPT_DAYS = 30
_EVENTS_AT_ONCE = 200
_CANCELLED = {"status": "cancelled", "cancel": True, "error": INTERRUPTED, "exit_code": ExitCode.INTERRUPTED}


class HttpRefusal(Exception):
    def __init__(self, status: int, why: str) -> None:
        self.status, self.why = status, why


class Board:
    def __init__(self, database: Database, secrets: Collection[str], max_backlog: int) -> None:
        self._database, self._secrets, self._max_backlog = database, secrets, max_backlog
        self._view = sa.select(tasks, database.is_present.label("is_present")).outerjoin(
            workers, workers.c.name == tasks.c.worker
        )

    def check(self) -> None:
        self._database.rows(sa.select(1))

    def submit(self, request: str, worker: str | None, workspace: str | None, key: str | None) -> str:
        asked = {"request": redact(self._secrets, request), "wanted_worker": worker, "workspace": workspace}
        if earlier := self._submitted(key, asked):
            return earlier
        self._check_place(worker, workspace)
        now, name = self._database.now, os.urandom(8).hex()
        fields = {"id": name, "key": key, "worker": worker, "status": "queued", "job": "work", "leg": 0}
        insert = tasks.insert().values(**asked, **fields, created=now, updated=now).returning(tasks)
        backlog = sa.select(sa.func.count()).where(tasks.c.status.in_(OPEN))
        try:
            with self._database.queueing() as (connection, enqueue):
                if connection.execute(backlog).scalar_one() >= self._max_backlog:
                    raise HttpRefusal(
                        429, f"The backlog is full: {self._max_backlog:,} tasks are unfinished."
                    )
                enqueue(connection.execute(insert).one())
        except sa.exc.IntegrityError:
            if earlier := self._submitted(key, asked):
                return earlier
            raise
        return name

    def task(self, name: str) -> Task:
        if not (found := self._database.rows(self._view.where(tasks.c.id == name))):
            raise HttpRefusal(404, f"There is no task {name}.")
        return found[0]

    def tasks(self, statuses: list[str], ids: list[str], before: str | None, limit: int) -> list[Task]:
        query = self._view.order_by(tasks.c.number.desc()).limit(limit)
        if statuses:
            query = query.where(tasks.c.status.in_(statuses))
        if ids:
            query = query.where(tasks.c.id.in_(ids))
        if before:
            query = query.where(tasks.c.number < self.task(before).number)
        return self._database.rows(query)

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
                job = sa.case((tasks.c.conversation.is_not(None), "work"))
                changed = database.change(is_it, status == "queued", job=job, **_CANCELLED)
            if changed:
                return
        if task.status != "cancelled":
            raise HttpRefusal(409, "The task has already ended.")

    def undo(self, name: str) -> None:
        is_over = tasks.c.id == name, tasks.c.status.not_in(OPEN), tasks.c.job.is_(None)
        has_begun = tasks.c.conversation.is_not(None)
        if self._database.next_leg(*is_over, has_begun, job="undo", undo={"status": "queued"}):
            return
        if (task := self.task(name)).status in OPEN:
            raise HttpRefusal(409, "The task has not ended. Cancel it first, or let it finish.")
        if task.conversation is None:
            raise HttpRefusal(409, "The task never started, so there is nothing to undo.")
        if task.job not in (None, "undo"):
            raise HttpRefusal(
                409, f"The worker {task.worker} has yet to close the task. Try again when it has."
            )

    def end_draft(self, name: str, job: Literal["apply", "discard"]) -> None:
        task = self.task(name)
        if task.status in OPEN:
            raise HttpRefusal(409, "The task has not ended. Cancel it first, or let it finish.")
        if not task.draft:
            raise HttpRefusal(409, "The task has left no draft.")
        if task.draft["status"] != "waiting":
            raise HttpRefusal(409, f"Its draft was already {task.draft['status']}.")
        is_as_read = tasks.c.id == name, tasks.c.leg == task.leg, tasks.c.job.is_(None)
        if task.job != job and not self._database.next_leg(*is_as_read, job=job):
            raise HttpRefusal(409, f"The worker {task.worker} is busy with the task. Try again.")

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
        is_old = tasks.c.status.not_in(OPEN), tasks.c.job.is_(None), tasks.c.updated < cutoff
        database.rows(events.delete().where(events.c.task.in_(sa.select(tasks.c.id).where(*is_old))))
        database.rows(tasks.delete().where(*is_old))
        database.rows(workers.delete().where(workers.c.seen < cutoff))

    def _submitted(self, key: str | None, asked: dict[str, Any]) -> str | None:
        for task in self._database.rows(tasks.select().where(tasks.c.key == key)) if key else ():
            if any(getattr(task, name) != value for name, value in asked.items()):
                raise HttpRefusal(409, "That key was used for another request.")
            return str(task.id)
        return None

    def _check_place(self, worker: str | None, workspace: str | None) -> None:
        """DBOS would accept a queue that nobody serves. The worker checks the folder again, on its disk."""
        if not (worker or workspace):
            return
        known = {each["name"]: each["workspace"] for each in self.workers()}
        if worker and worker not in known:
            raise HttpRefusal(422, f"There is no worker {worker}. There are: {', '.join([*known][:20])}.")
        roots = [known[worker]] if worker else known.values()
        if workspace and not any(folder_within(root, workspace) for root in roots):
            raise HttpRefusal(
                422, "The workspace must be the worker's own, or a folder in it that is not hidden."
            )


def folder_within(root: str, folder: str) -> str | None:
    """By name alone. Not a hidden one: as a workspace, `.git/hooks` would lose the sandbox's guard."""
    path = os.path.normpath(os.path.join(root, folder))
    if "\0" in path or folder.startswith("~") or not places.within(path, root):
        return None
    return None if "/." in "/" + path.removeprefix(root) else path
