"""The two things a loop does. Everything that must not differ between loops is in here."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from bash_agent import events
from bash_agent.cancel import Cancel
from bash_agent.core import Action, Cause, Origin, Queued, Request
from bash_agent.errors import AgentError, Interrupted, Paused, Steered
from bash_agent.events import NOT_STARTED, Emit, Message, Result
from bash_agent.gate.interface import Invoke
from bash_agent.loops.budget import TurnBudget
from bash_agent.model.call_styles import Schemas
from bash_agent.model.checks import BadReply, checked_arguments
from bash_agent.model.history import with_note
from bash_agent.model.responder import Responder, Response
from bash_agent.tools.registry import Tool, ToolError


class Loop(Protocol):
    def run(self, messages: list[Message]) -> None:
        """Alternate `think` and `act` until the model answers. `messages` grows as they record.

        It ends in a request, or in a reply whose calls are still to be made.
        """


class Steps:
    """Belongs to one conversation. It keeps no messages: each loop passes in its own."""

    def __init__(
        self,
        responder: Responder,
        tools: dict[str, Tool],
        carry_out: Callable[[Request, Invoke | None], Result],
        cancel: Cancel,
        *,
        budget: TurnBudget,
        output_bytes: Callable[[Action], int],
        take_news: Callable[[], list[str]],
        origin_of: Callable[[str], Origin],
        record: Callable[[Message], None],
        is_steered: Callable[[], bool] | None,
        is_outdated: Callable[[], bool],
    ) -> None:
        """While `is_steered`, no call runs and `think` raises `Steered`, which ends the loop's run.

        It raises that too once `tools` `is_outdated`, since a graph's tools are fixed when it is built.

        `take_news` gives what the model is to hear with its next result.
        A caller that steers also starts the `budget`, since a user's message is then not always a new turn.
        """
        self._is_steered, self._finds_turns = is_steered or (lambda: False), is_steered is None
        self._is_outdated = is_outdated
        self.responder, self.tools, self.cancel = responder, tools, cancel
        self.schemas = [tool.schema() for tool in tools.values()]
        self._carry_out, self._origin_of, self._take_news = carry_out, origin_of, take_news
        self.budget, self._output_bytes, self._record = budget, output_bytes, record
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget how the last turn ended."""
        self._failure: BaseException | None = None
        self._skip: str | None = None
        self._is_paused = False
        self._calls: list[dict[str, Any]] = []
        self._refusal: Cause | None = None
        """Why one of `_calls`, which are those of the latest reply, did not run."""

    def take_up(self, messages: list[Message], refusal: Cause | None) -> None:
        """Go on with a turn that another process began: make the calls that its latest reply has left."""
        self.start_afresh()
        turn = [*itertools.takewhile(lambda message: message["role"] != "user", reversed(messages))]
        replies = [message for message in turn if message["role"] == "assistant"]
        self._refusal = refusal
        self.budget.steps_taken = len(replies)
        self._calls = replies[0].get("tool_calls", []) if replies else []
        answered = {message.get("tool_call_id") for message in turn}
        for call in self._calls:
            if call["id"] not in answered:
                self.act(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))

    def note_result(self, result: Result) -> None:
        """The checks on the model's next reply need to know which calls changed nothing."""
        if result.changed_nothing:
            self.responder.note_unchanged(result.id, fully_watched=result.is_fully_watched)

    def skip_the_rest(self, because: str) -> None:
        """No further call of the latest reply runs."""
        self._skip = because

    def count_step(self, *, is_first: bool) -> None:
        """Raises if the turn is not to go on to another reply."""
        failure, self._failure, self._skip = self._failure, None, None
        self._calls, self._refusal = [], None
        if failure:
            raise failure
        self.cancel.check()
        if self._is_steered() or self._is_outdated():
            raise Steered
        if is_first and self._finds_turns:
            self.budget.start()
        self.budget.take_step()

    def think(
        self,
        messages: list[Message],
        schemas: Schemas | None = None,
        listener: Emit = events.ignore,
        **fields: Any,
    ) -> Response:
        """The model's next message, checked and recorded."""
        self.count_step(is_first=bool(messages) and messages[-1]["role"] == "user")
        schemas = self.schemas if schemas is None else schemas
        response = self.responder.respond(messages, schemas, listener, **fields)
        self._record(response.message)
        self._calls = response.message.get("tool_calls") or []
        return response

    def act(self, call_id: str, name: str, arguments: dict[str, Any], invoke: Invoke | None = None) -> str:
        """The result of one call, recorded. `invoke` carries out a tool that is not one of ours.

        So that every call gets its result, a failure of the agent waits for the next `think`.
        """
        if self._is_paused:  # a graph starts a reply's later calls whatever an earlier one has raised
            raise Paused
        try:
            if self._skip:
                content = _error(f"Not run, because {self._skip}.")
            elif invoke:
                result = self._execute(Action(name, arguments), call_id, invoke)
                output = f"{result.stdout}\n{result.note}" if result.note else result.stdout
                content = output if result.error is None else json.dumps(result.for_model())
            else:
                if not (tool := self.tools.get(name)):  # the settings may have changed while it waited
                    raise BadReply(f"the tool {name} is no longer offered")
                # They were checked as a reply, but a graph's state may have been edited since.
                arguments = checked_arguments(arguments, tool.schema()["parameters"])
                content = tool.call(arguments, lambda action, own: self._execute(action, call_id, own))
        except BadReply as problem:
            content = _error(f"Not run, because {problem}.")
        except Paused:
            self._is_paused = True
            raise
        except Steered as why:
            self._skip = "the user has written since"
            content = _error(str(why))
        except (Interrupted, AgentError) as failure:
            self._failure, self._skip = failure, "the turn was ended"
            content = _error(str(failure) or NOT_STARTED)
        if notes := [*self._take_news(), *self.budget.take_warnings()]:
            content = with_note(content, "\n".join(notes))
        self._record({"role": "tool", "tool_call_id": call_id, "content": content})
        return content

    def _execute(self, action: Action, call_id: str, invoke: Invoke | None) -> Result:
        self.cancel.check()
        if self._is_steered():
            raise Steered
        request = Request(
            action,
            self._origin_of(call_id),
            tuple(self._following(call_id)),
            self._refusal,
            self._output_bytes(action),
        )
        result = self._carry_out(request, invoke)
        self.note_result(result)
        self._refusal = (
            self._refusal if self._refusal == "user" else result.cause or result.refused_by or self._refusal
        )
        # The rest of this reply was written for a situation that no longer holds.
        if result.cause == "folder":
            self._skip = "the current folder was gone"
        elif result.status == "unknown":
            self._skip = "the outcome of an earlier command is unknown"
        elif result.status == "ran" and result.exit_code is None:
            self._skip = "an earlier command is still running in the background"
        return result

    def _following(self, call_id: str) -> Iterator[Queued]:
        """The reply's later calls, as far as they are commands."""
        for call in list(itertools.dropwhile(lambda call: call["id"] != call_id, self._calls))[1:]:
            tool = self.tools.get(call["function"]["name"])
            if not (tool and tool.command):
                return
            try:
                yield Queued(call["id"], tool.action(json.loads(call["function"]["arguments"])))
            except ToolError:
                return


def _error(text: str) -> str:
    return json.dumps({"error": text})
