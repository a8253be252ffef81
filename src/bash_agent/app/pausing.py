"""A conversation of one turn, which can stop between two steps and go on in another process.

It stops when `ask`, or a listener, raises `Paused`. The proposal then stays in the gate.
"""

import time
from typing import Any

from bash_agent.app.conversation import Conversation, Turn
from bash_agent.app.loop_loading import LoopBehind
from bash_agent.app.record import ConversationRecord
from bash_agent.app.session import Session
from bash_agent.errors import ExitCode, Interrupted, Paused
from bash_agent.events import Cause, Usage
from bash_agent.gate.account import EVERYWHERE, Changed
from bash_agent.gate.proposal import Origin, Proposal
from bash_agent.model.endpoint import Endpoint
from bash_agent.transcript.record_file import Record


class _PausableRecord(ConversationRecord):
    is_over = False

    def unanswered(self) -> list[str]:
        return super()._open_calls()

    def waiting(self, call_id: str) -> Proposal | None:
        return self._session.gate.waiting(Origin(call_id, self.trace_id, self.id))

    def _open_calls(self) -> list[str]:
        """Until the turn is over, calls that have not started are still to be made."""
        calls = self.unanswered()
        for index, call_id in enumerate(() if self.is_over else calls):
            own = {record["type"]: record for record in self.records if record.get("id") == call_id}
            if "result" not in own:
                # One that the sandbox stopped has run, was rolled back, and waits again.
                return calls if "running" in own and not self.waiting(call_id) else calls[:index]
            if own["result"]["status"] == "unknown":
                break
        return calls


class PausableConversation(Conversation):
    record: _PausableRecord

    def __init__(self, session: Session, endpoint: Endpoint, saved: str | None) -> None:
        """`saved` is the id of one that has begun. `turn` begins one, and `go_on` continues it."""
        super().__init__(session, endpoint)
        self.record = _PausableRecord(session, saved)

    def saved(self, kind: str) -> list[Record]:
        return [record for record in self.record.records if record["type"] == kind]

    def go_on(self) -> Turn:
        record, started = self.record, time.monotonic()
        record.trace_id = self.saved("start")[-1]["trace_id"]
        self._turn = turn = self._so_far()
        if ends := self.saved("end"):
            turn.exit_code = ends[0]["exit_code"]
            return turn
        with turn.noting_failure():
            if record.messages[-1]["role"] != "assistant" or record.unanswered():
                self._run_until_answered()
            if not self.saved("answer"):
                self._give_answer(turn)
        self._end(turn, time.monotonic() - started)
        return turn

    def _run_loop(self) -> None:
        cancel, messages = self.session.cancel, self.record.messages
        try:
            cancel.check()
            steps = self.steps()
            steps.take_up(messages, self._refusal())
            if steps.think(messages).message.get("tool_calls"):
                LoopBehind(self.settings.loop, steps).run(messages)
        except Interrupted:
            if cancel.exit_signal:  # the process is ending, and the next one goes on
                raise Paused from None
            raise

    def _end(self, turn: Turn, seconds: float) -> None:
        for call_id in self.record.unanswered():
            if proposal := self.record.waiting(call_id):
                self.session.gate.withdraw(proposal, Interrupted())
        self.record.is_over = True
        self.record.answer_open_calls()
        super()._end(turn, seconds)

    def _refusal(self) -> Cause | None:
        """Why an earlier call of the latest reply did not run."""
        replies = (each for each in reversed(self.record.messages) if each["role"] == "assistant")
        reply: dict[str, Any] = next(replies, {})
        calls = {call["id"] for call in reply.get("tool_calls", ())}
        causes = [each["cause"] for each in self.saved("result") if each["id"] in calls and each["cause"]]
        return "user" if "user" in causes else next(reversed(causes), None)

    def _so_far(self) -> Turn:
        runs, results = self.saved("running"), self.saved("result")
        turn = Turn(self.record.trace_id, commands_run=len(runs))
        turn.answer = "".join(each["text"] for each in self.saved("answer")[:1])
        turn.error = "".join(each["message"] for each in self.saved("error")[:1])
        for reply in self.saved("reply"):
            turn.usage.add(Usage(**reply["usage"]))
            turn.steps += 1
        if any(each["status"] in ("declined", "denied") for each in results):
            turn.exit_code = ExitCode.DECLINED
        if writers := {each["id"] for each in runs if not each["read_only"]}:
            # A run with no result was rolled back. One with no account of its changes went unwatched.
            is_blind = any(
                each["id"] in writers and each["error"] is None and not each["changes"] for each in results
            ) or any(each["status"] == "unknown" for each in results)
            steps = [step for step in self.session.undo_store.steps() if step.turn == turn.trace_id]
            changes = [change for step in steps for change in step.changes]
            turn.changed = [Changed(changes, False, [EVERYWHERE] * is_blind)]
        return turn
