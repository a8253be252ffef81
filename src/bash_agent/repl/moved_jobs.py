"""Commands that the user has moved into the background. Undo waits until they have ended."""

import time
from collections.abc import Collection

from bash_agent.app.conversation import Conversation
from bash_agent.errors import UsageError
from bash_agent.events import Changed, Event
from bash_agent.shell.jobs import Job


class MovedJobs:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation, self._session = conversation, conversation.session
        self._changing: dict[int, tuple[str, float]] = {}
        """For each job that undo still records: its turn, and when it was moved."""
        self._reported: set[int] = set()
        self._session.listen_first(self._on_event)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Changed) and event.job:
            self._changing[event.job] = self._conversation.record.trace_id, time.time()

    def report_ended(self) -> None:
        self._session.tell_of_ended_jobs()
        ended = {job.number for job in self._session.bash.jobs if not job.running} & self._changing.keys()
        if ended - self._reported:
            self._reported |= ended
            self._session.gate.undo_store()  # opening it reports what ended jobs have changed

    def changing(self) -> list[Job]:
        return [job for job in self._session.bash.jobs if job.number in self._changing and job.running]

    def refuse_turns(self, turns: Collection[str]) -> None:
        """Raises unless all commands of these turns have ended."""
        for job in self.changing():
            if self._changing[job.number][0] in turns:
                raise _still_running(job)

    def refuse_last(self, *, whole_turn: bool) -> None:
        """Raises if the latest change is still being made. Undo would pick an older one instead."""
        if jobs := self.changing():
            steps, own = self._session.undo_store.steps(), self._conversation.ids
            last = next(
                (step for step in reversed(steps) if step.conversation in own and not step.undone), None
            )
            if not last or last.time < self._changing[jobs[-1].number][1]:
                raise _still_running(jobs[-1])
            if whole_turn:
                self.refuse_turns([last.turn])


def _still_running(job: Job) -> UsageError:
    return UsageError(
        f"Nothing was undone: job {job.number} may still change files. "
        f"Let it end, or use /jobs stop {job.number}."
    )
