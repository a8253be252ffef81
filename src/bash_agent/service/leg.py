"""One leg of a task, on its worker. After a crash it runs again, and the transcript says how far it got."""

import contextlib
import hashlib
import json
import os
import signal
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from bash_agent.app.conversation import Conversation, Turn
from bash_agent.app.session import Session
from bash_agent.cancel import Cancel
from bash_agent.changes.summary import is_real_loss
from bash_agent.config.values import Config
from bash_agent.core import Answer, Caveat, Grant
from bash_agent.errors import INTERRUPTED, AgentError, ExitCode, Interrupted, Paused, UsageError
from bash_agent.events import (
    Changed,
    Decision,
    Drafting,
    Event,
    Notice,
    Proposed,
    Reply,
    Sent,
    Start,
    Streamed,
)
from bash_agent.gate.question import Question
from bash_agent.model.endpoint import Endpoint
from bash_agent.policy.grants import describe_grants
from bash_agent.policy.secrets import masker_for
from bash_agent.service import reversing
from bash_agent.service.board import folder_within
from bash_agent.service.credentials import redact
from bash_agent.service.database import Database, Task, retry_while_down, searchable, tasks
from bash_agent.service.drafts import MOST_DIFF_CHARS, TaskDrafts
from bash_agent.service.feed import Feed, FeedWatcher
from bash_agent.service.outcomes import ending_of, outcome_of
from bash_agent.transcript import archive
from bash_agent.undo.opening import open_store
from bash_agent.wording.caveats import say, say_incomplete
from bash_agent.wording.changes import NO_COMMAND, change_rows
from bash_agent.wording.effects import effect_diff, sentences
from bash_agent.wording.impacts import impact_json, impact_rows
from bash_agent.wording.tasks import account_json, question_rows, rows_json
from bash_agent.wording.text import Row
from bash_agent.wording.undo import Direction

_MOST_CHANGES, _MOST_WORDS_CHARS = 1000, 4000
_REPLY_POLL_SECONDS, _HELD_SECONDS = 0.3, 300


class Site(NamedTuple):
    """All that a worker gives its tasks. Nothing in a request adds to it."""

    name: str
    workspace: str
    settings: Config
    environment: Mapping[str, str]
    endpoint: Endpoint
    secrets: Collection[str]
    grants: dict[str, list[Grant]]
    """Those of the tasks that wait between two legs. After a restart they are asked about again."""


class Superseded(BaseException):
    """The task was given to another worker while this one seemed away."""


def _offers(question: Question) -> str:
    """Nothing that would let later commands run outside the sandbox."""
    grants = question.proposal.judgement.grants
    return describe_grants(grants) if all(grant.keeps_the_sandbox for grant in grants) else ""


class Leg:
    def __init__(self, database: Database, site: Site, task: Task) -> None:
        self._database, self._site, self._task = database, site, task
        self._is_current = tasks.c.id == task.id, tasks.c.leg == task.leg
        self.feed, self.cancel = Feed(database, task.id, site.secrets), Cancel()
        self._masker = masker_for(site.settings, site.secrets)
        self._drafts = TaskDrafts(site.settings, self._masker.mask)
        self._conversation: Conversation | None = None
        self._trace_id: str | None = task.trace_id
        self._question: dict[str, Any] | None = None
        self._is_put_off = self._awaits_model = self._is_stopping = False
        if task.cancel:
            self.cancel.request()

    def wind_down(self, *, now: bool) -> None:
        """The worker is ending. A command may finish, unless `now`; its outcome is then unknown."""
        self._is_stopping = True
        if now or self._awaits_model:
            self.cancel.exit_signal = signal.SIGTERM
            self.cancel.request()

    def run(self) -> bool:
        """False if there is more to do in this leg."""
        task = self._task
        if task.job == "plan":
            return self._finish(plan=task.plan | self._reverse(task.plan["direction"], dry_run=True))
        if task.job in ("undo", "redo"):
            return self._finish(**reversing.recorded(task, task.job, self._reverse(task.job, dry_run=False)))
        if task.job in ("apply", "discard"):
            draft = task.draft | self._drafts.end(task.draft, applies=task.job == "apply")
            self._update_other_drafts(draft)
            return self._finish(draft=draft)
        try:
            turn = self._work()
        except Paused:
            return self._park()
        except Superseded:
            return True
        except Interrupted:
            if self.cancel.exit_signal:
                return False
            turn = Turn(error=INTERRUPTED, exit_code=ExitCode.INTERRUPTED)
        except AgentError as error:
            turn = Turn(error=str(error), exit_code=error.exit_code)
        except Exception as error:  # a task must end, whatever went wrong
            turn = Turn(error=f"{type(error).__name__}: {error}", exit_code=ExitCode.FAILURE)
        return self._end(turn)

    def _end(self, turn: Turn) -> bool:
        is_cancelled = turn.exit_code == ExitCode.INTERRUPTED or self._task.status == "cancelled"
        status = "cancelled" if is_cancelled else "failed" if turn.error else "done"
        records = self._conversation.record.records if self._conversation else []
        own = (each for each in records if each.get("trace_id") == turn.trace_id)
        account = turn.account and account_json(turn.account)
        if account and not (turn.commands_run or turn.changed):
            account["rows"] = rows_json([Row(NO_COMMAND, "quiet")])
        draft = self._drafts.shown(turn.draft.id) if turn.draft else None
        self._update_other_drafts(draft and draft | {"is_continued": True})
        return self._finish(
            status=status,
            question=None,
            exit_code=int(turn.exit_code),
            ending=ending_of(status, turn.exit_code, own),
            answer=turn.answer or None,
            error=turn.error or None,
            account=account,
            draft=draft,
        )

    def _finish(self, **values: Any) -> bool:
        values = redact(self._site.secrets, values)
        task = self._task._asdict() | values
        derived = {"outcome": outcome_of(task), "words": searchable(task["request"], task["answer"])}
        retry_while_down(self.feed.send)
        retry_while_down(lambda: self._database.change(*self._is_current, job=None, **values, **derived))
        return True

    def _update_other_drafts(self, own: dict[str, Any] | None) -> None:
        """A conversation's tasks share a draft, to which this one may have added, or which it has ended."""
        task, database = self._task, self._database
        if task.thread == task.id and task.job == "work":
            return
        having = tasks.select().where(tasks.c.thread == task.thread, tasks.c.draft.is_not(None))
        for other in retry_while_down(lambda: database.rows(having.where(tasks.c.id != task.id))):
            if other.draft["status"] == "waiting":
                is_same = own and own["id"] == other.draft["id"]
                draft = other.draft | (own if own and is_same else self._drafts.shown(other.draft["id"]))
                if task.job != "work":
                    draft["is_continued"] = other.draft.get("is_continued", False)
                draft = redact(self._site.secrets, draft)
                values = {"draft": draft, "outcome": outcome_of(other._asdict() | {"draft": draft})}
                retry_while_down(partial(database.change, tasks.c.id == other.id, **values))

    def _park(self) -> bool:
        if not (question := self._question):
            return False
        retry_while_down(self.feed.send)
        fields = {"status": "waiting", "job": None, "question_id": question["id"], "question": question}
        # A cancel that has come meanwhile must still close the question.
        return bool(
            retry_while_down(lambda: self._database.change(*self._is_current, ~tasks.c.cancel, **fields))
        )

    def _folder(self) -> Path:
        root, wanted = self._site.workspace, self._task.workspace or "."
        named = folder_within(root, wanted)
        if not (named and (real := folder_within(root, os.path.realpath(named)))):
            raise UsageError(f"{wanted} is not within this worker's workspace, {root}.")
        if self._task.conversation:
            if not (transcript := archive.path_of(self._task.conversation)).exists():
                raise AgentError(
                    f"{self._site.name} has lost the task's transcript, so nothing more was run."
                )
            if (first := archive.header_of(transcript).get("workspace")) != real:
                raise AgentError(f"The task began in {first}, but its worker now has {real} in that place.")
        return Path(real)

    def _work(self) -> Turn:
        site, task = self._site, self._task
        if not (folder := self._folder()).is_dir():
            raise UsageError(f"There is no folder {folder} on {site.name}.")
        session = Session(
            site.settings.model_copy(update={"workspace": folder, "resume": task.conversation}),
            environment=site.environment,
            ask=self._ask,
            emit=self._hear,
            watcher=FeedWatcher(self.feed, self._masker),
            masker=self._masker,
            cancel=self.cancel,
        )
        with (
            session,
            contextlib.closing(Conversation(session, site.endpoint, can_pause=True)) as it,
        ):
            self._conversation = it
            for grant in site.grants.pop(task.id, ()):
                session.grants.add(grant)
            self.feed.publish(it.record.records, self._trace_id)
            # With no message saved, nothing has been asked of the model yet.
            if any(each["trace_id"] == task.trace_id for each in it.record.saved("message")):
                return it.resume()
            it.record.answer_open_calls()  # of an earlier task that failed before it could
            return it.turn(task.request)

    def _hear(self, event: Event) -> None:
        self._awaits_model = isinstance(event, Sent | Streamed | Drafting)
        if isinstance(event, Notice):
            self.feed.add_extra("notice", text=self._masker.mask(event.text), warning=event.warning)
        elif isinstance(event, Reply) and event.text and not event.final:
            self.feed.add_extra("words", text=self._masker.mask(event.text))
        elif isinstance(event, Changed):
            self.feed.add_rows(impact_rows(event.impacts, event.workspace, past=True))
            self.feed.add_rows(change_rows(event.changes, event.workspace, past=not event.is_drafted))
            if event.is_drafted and event.changes:
                self.feed.add_rows([Row("in the draft", "quiet")])
        if not (conversation := self._conversation):
            return
        if isinstance(event, Start):
            self._trace_id = event.trace_id
            ids = {"conversation": event.conversation, "trace_id": event.trace_id}
            if not retry_while_down(lambda: self._database.change(*self._is_current, **ids)):
                raise Superseded
        self.feed.publish(conversation.record.records, self._trace_id)
        if isinstance(event, Proposed) and self._is_stopping:
            raise Paused
        if isinstance(event, Decision) and event.by != "user":
            latest = conversation.record.saved("proposal")[-1:]
            if any(each["id"] == event.id and each["cmd"] in self._unknown() for each in latest):
                raise AgentError(f"Not run again unasked: {say(Caveat('warning.ran_before'), '')}.")

    def _unknown(self) -> set[str]:
        """The commands that may have changed something, and of which nobody knows how far they got."""
        assert self._conversation
        saved = self._conversation.record.saved
        calls = {each["id"] for each in saved("result") if each["status"] == "unknown"}
        return {each["cmd"] for each in saved("running") if each["id"] in calls and not each["read_only"]}

    def _ask(self, question: Question) -> Answer:
        assert self._conversation
        reply = self._task.reply
        if not (reply and reply["question"] == question.proposal.id):
            described = redact(self._site.secrets, self._described(question))
            if self._is_put_off or not question.proposal.is_held:
                grants = self._conversation.session.grants.list()
                self._site.grants[self._task.id] = [grant for grant, is_kept in grants if not is_kept]
                self._question = described
                raise Paused
            if not (reply := self._wait_for_reply(described)):
                self._is_put_off = True
                return Answer("later")
        if reply["choice"] == "no":
            if reply["text"]:
                self.feed.add_rows([Row(f"you said no: {' '.join(reply['text'].split())}", "quiet")])
            return Answer("no", reply["text"])
        # A person has seen this very question, so as at the terminal a yes runs an unlisted program.
        return Answer(
            reply["choice"] if reply["choice"] != "yes" and _offers(question) else question.approvals[0]
        )

    def _wait_for_reply(self, question: dict[str, Any]) -> dict[str, Any] | None:
        """The command lives in this process, so the leg keeps its place on the worker. None after a while."""
        database, deadline = self._database, time.monotonic() + _HELD_SECONDS
        fields = {"status": "waiting", "question_id": question["id"], "question": question}
        retry_while_down(self.feed.send)
        retry_while_down(lambda: database.change(*self._is_current, ~tasks.c.cancel, **fields))
        query, is_open = sa.select(tasks.c.reply).where(*self._is_current), tasks.c.status == "waiting"
        while rows := retry_while_down(lambda: database.rows(query)):
            if (reply := rows[0].reply) and reply["question"] == question["id"]:
                return dict(reply)
            if (self._is_stopping or time.monotonic() > deadline) and retry_while_down(
                lambda: database.change(*self._is_current, is_open, status="running", question=None)
            ):
                return None
            self.cancel.sleep(_REPLY_POLL_SECONDS)
        raise Superseded

    def _described(self, question: Question) -> dict[str, Any]:
        assert self._conversation
        proposal, changes = question.proposal, question.changes
        applies = {
            "warning.ran_before": question.cmd in self._unknown(),
            "warning.outdated": proposal.request.outdated > 0,
            "warning.jobs_stopped": any(job.running for job in self._conversation.session.bash.jobs),
        }
        applies = {"warning.put_off": self._is_put_off} if proposal.is_held else applies
        warnings = (*proposal.effect.warnings, *(Caveat(kind) for kind in applies if applies[kind]))
        effect = replace(proposal.effect, warnings=warnings)
        diff = self._masker.mask(effect_diff(effect) or proposal.request.action.sketch)
        overwritten = [
            shown["path"]
            for change, shown in zip(effect.changes, changes, strict=True)
            if change.replaced and is_real_loss(change)
        ]
        facts = {
            "cmd": question.cmd,
            "verdict": question.verdict,
            "reason": question.reason,
            "changes": changes,
            "overwritten": overwritten,
            "undoable": question.undoable,
            "diff": diff,
            "previewed": effect.previewed,
            "incomplete": say_incomplete(effect.incomplete, effect.workspace),
            "exit_code": effect.exit_code,
            "alerts": sentences(effect.alerts, effect),
            "caveats": sentences(effect.remarks, effect),
            "warnings": sentences(warnings, effect),
            "held": proposal.is_held,
            "applies_draft": bool(effect.applies),
            "offers": _offers(question),
            "beyond": [*map(impact_json, effect.impacts)],
        }
        # Of the whole, so that a difference beyond the part that is shown still sets a host apart.
        whole = json.dumps(
            [facts, effect.applies and effect.applies.stamp, os.path.relpath(proposal.cwd, effect.workspace)]
        )
        replies = self._conversation.record.saved("reply")[-1:]
        return facts | {
            "words": self._masker.mask("".join(each["text"] for each in replies))[:_MOST_WORDS_CHARS],
            **question_rows(effect, question.verdict, question.reason, is_held=proposal.is_held),
            "id": proposal.id,
            "cwd": proposal.cwd,
            "digest": hashlib.sha256(whole.encode()).hexdigest()[:16],
            "changes": changes[:_MOST_CHANGES],
            "overwritten": overwritten[:_MOST_CHANGES],
            "more_changes": max(len(changes) - _MOST_CHANGES, 0),
            "diff": diff[:MOST_DIFF_CHARS],
            "diff_is_cut": len(diff) > MOST_DIFF_CHARS,
        }

    def _reverse(self, direction: Direction, *, dry_run: bool) -> dict[str, Any]:
        try:
            store = open_store(self._site.settings, self._folder())
            return reversing.reverse(store, self._task, direction, dry_run=dry_run)
        except Exception as error:  # a leg must end, whatever went wrong
            return reversing.failure(direction, str(error))
