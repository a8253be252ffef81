"""Finding tasks: one by one, or as the requests that people made."""

import itertools
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from bash_agent.service import shapes
from bash_agent.service.board import Board
from bash_agent.service.database import Database, Task, tasks, workers
from bash_agent.wording.tasks import OUTCOMES

_OUTCOME = sa.func.coalesce(tasks.c.outcome, tasks.c.status)
_REQUEST_CHARS = 300


class Listing:
    def __init__(self, database: Database, board: Board) -> None:
        self._database, self._board = database, board

    def tasks(self, wanted: shapes.TaskFilter) -> list[Task]:
        query = self._database.tasks_view.where(*self._holding(wanted.q), *_narrowed(wanted))
        if wanted.status:
            query = query.where(tasks.c.status.in_(wanted.status))
        if wanted.id:
            query = query.where(tasks.c.id.in_(wanted.id))
        if wanted.before:
            query = query.where(tasks.c.number < self._board.task(wanted.before).number)
        if wanted.thread:
            query = query.where(tasks.c.thread == self._board.task(wanted.thread).thread)
        return self._database.rows(query.order_by(tasks.c.number.desc()).limit(wanted.limit))

    def requests(self, wanted: shapes.RequestFilter) -> list[dict[str, Any]]:
        """Each with all its hosts, if one of them is wanted. A conversation stands as its last task."""
        database, later = self._database, tasks.alias()
        is_latest = ~sa.exists().where(later.c.thread == tasks.c.thread, later.c.number > tasks.c.number)
        conditions = [*_narrowed(wanted)]
        if wanted.outcome:
            conditions.append(is_latest)
        if holding := self._holding(wanted.q):
            conditions.append(tasks.c.thread.in_(sa.select(tasks.c.thread).where(*holding).correlate(None)))
        newest_first = sa.select(tasks.c.group).where(*conditions).group_by(tasks.c.group)
        found = database.rows(newest_first.order_by(sa.func.max(tasks.c.number).desc()).limit(wanted.limit))
        groups = [each.group for each in found]
        columns = "id", "group", "thread", "worker", "status", "outcome", "job", "cancel", "created"
        members = database.rows(
            sa.select(*tasks.c[columns], database.is_present.label("is_present"))
            .outerjoin(workers, workers.c.name == tasks.c.worker)
            .where(tasks.c.group.in_(groups))
            .order_by(tasks.c.group, tasks.c.number)
        )
        texts = database.rows(sa.select(tasks.c.id, tasks.c.request).where(tasks.c.id.in_(groups)))
        by_group = {group: [*own] for group, own in itertools.groupby(members, lambda each: each.group)}
        requests = {each.id: each.request for each in texts}
        return [_request_json(requests[group], by_group[group]) for group in groups if group in requests]

    def _holding(self, words: str) -> list[sa.ColumnElement[bool]]:
        return [self._database.holds(word) for word in words.split()]


def _narrowed(wanted: shapes.RequestFilter) -> Iterator[sa.ColumnElement[bool]]:
    if wanted.outcome:
        yield _OUTCOME.in_([each for each in OUTCOMES if each.rpartition("_")[2] == wanted.outcome])
    if wanted.worker:
        yield tasks.c.worker == wanted.worker


def _request_json(request: str, members: list[Task]) -> dict[str, Any]:
    latest = {each.thread: each for each in members}.values()
    order = [*OUTCOMES]
    hosts = [{"id": each.id, "worker": each.worker, **shapes.outcome_json(each)} for each in latest]
    return {
        "id": members[0].group,
        "request": request[:_REQUEST_CHARS],
        "replies": len(members) - len(latest),
        "created": members[0].created,
        "last_asked": members[-1].created,
        "tasks": sorted(hosts, key=lambda each: order.index(each["outcome"])),
    }
