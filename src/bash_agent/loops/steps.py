"""The two things a loop does. Everything that must not differ between loops is in here."""

import json
from collections.abc import Callable
from typing import Protocol

from bash_agent.cancel import Cancel
from bash_agent.errors import AgentError, Interrupted, StepLimitError
from bash_agent.events import Message, Result
from bash_agent.model.responder import Responder
from bash_agent.tools.confirm import NOT_STARTED, ExecOnConfirm
from bash_agent.tools.registry import Tool


class Loop(Protocol):
    def run(self, messages: list[Message]) -> None:
        """Alternate `think` and `act` until the model answers. `messages` grows as they record."""


class Steps:
    def __init__(
        self,
        responder: Responder,
        tools: dict[str, Tool],
        executor: ExecOnConfirm,
        cancel: Cancel,
        record: Callable[[Message], None],
    ) -> None:
        self.responder, self.tools = responder, tools
        self.taken = 0
        self._executor, self._cancel, self._record = executor, cancel, record
        self._open: dict[str, Message] = {}
        self._failure: BaseException | None = None
        self._skip: str | None = None

    def think(self, messages: list[Message]) -> Message:
        """The model's next message, checked and recorded."""
        failure, self._failure, self._skip = self._failure, None, None
        if failure:
            raise failure
        self._cancel.check()
        if messages[-1]["role"] == "user":
            self.taken = 0
        if self.taken >= (limit := self._executor.settings.max_steps):
            raise StepLimitError(
                f"Stopped after {limit} steps without an answer. --max-steps raises the limit."
            )
        self.taken += 1
        message = self.responder.respond(messages)
        self._open = {call["id"]: call["function"] for call in message.get("tool_calls", ())}
        self._record(message)
        return message

    def act(self, call_id: str) -> Message:
        """The result of one call of the latest message, recorded. A call can be acted on only once.

        Never raises, so that every call gets its result: a failure waits for the next `think`.
        """
        function = self._open.pop(call_id)
        try:
            if self._skip is None:
                self._cancel.check()
                arguments = json.loads(function["arguments"])
                content = self.tools[function["name"]].call(
                    arguments, lambda cmd: self._execute(cmd, call_id)
                )
            else:
                content = json.dumps({"error": f"Not run, because {self._skip}."})
        except (Interrupted, AgentError) as failure:
            self._failure, self._skip = failure, "the turn was ended"
            content = json.dumps({"error": str(failure) or NOT_STARTED})
        message = {"role": "tool", "tool_call_id": call_id, "content": content}
        self._record(message)
        return message

    def _execute(self, cmd: str, call_id: str) -> Result:
        folder = self._executor.bash.cwd
        result = self._executor.execute(cmd, call_id)
        # The rest of this reply was written for a situation that no longer holds.
        if result.error is not None and result.cwd != folder:
            self._skip = "the current folder was gone"
        elif result.status == "unknown":
            self._skip = "the outcome of an earlier command is unknown"
        return result
