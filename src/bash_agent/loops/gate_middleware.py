"""The middleware that gives each thread its own `Steps`, and sends every tool's call through the gate."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.tools.tool_node import ToolCallRequest
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.types import Command
from pydantic import Field

from bash_agent.errors import AgentError
from bash_agent.loops.bridge import in_thread, on_loop
from bash_agent.loops.chat_model import CheckedChat
from bash_agent.loops.steps import Steps
from bash_agent.model.checks import CUT_OFF
from bash_agent.tools.registry import Tool

StepsOf = Callable[[Mapping[str, Any]], Steps]
"""Takes the graph's state, and gives the steps of the thread that is running."""
_ToolOutput = ToolMessage | Command[Any]


class GatedTool(BaseTool):
    """A tool of our own. The middleware hands each call a copy that knows its thread."""

    steps: Any = Field(default=None, exclude=True, repr=False)
    call_id: str = ""

    @classmethod
    def of(cls, tool: Tool) -> "GatedTool":
        return cls(name=tool.name, description=tool.description, args_schema=tool.schema()["parameters"])

    def _run(self, /, **arguments: Any) -> str:
        return self._own_steps().act(self.call_id, self.name, arguments)

    async def _arun(self, /, **arguments: Any) -> str:
        steps = self._own_steps()
        return await in_thread(partial(self._run, **arguments), steps.cancel, steps.start_afresh)

    def _own_steps(self) -> Steps:
        if not isinstance(self.steps, Steps):
            raise AgentError(f"{self.name} runs only inside its agent.")
        return self.steps


class GateMiddleware(AgentMiddleware[Any, Any]):
    def __init__(self, steps_of: StepsOf) -> None:
        self._steps_of = steps_of
        self._paused: dict[Steps, str] = {}
        """The call at which each thread waits for an `interrupt` to be answered."""

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(self._for_thread(request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await handler(await asyncio.to_thread(self._for_thread, request))

    def _for_thread(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        steps = self._steps_of(request.state)
        self._paused.pop(steps, None)
        if isinstance(request.model, CheckedChat):
            return request.override(model=request.model.model_copy(update={"steps": steps}))
        # Another middleware has put in a model of its own, which still needs to know where it works.
        steps.count_step(is_first=bool(request.messages) and request.messages[-1].type == "human")
        system = "\n\n".join(filter(None, [steps.responder.prompt.system, request.system_prompt]))
        return request.override(system_message=SystemMessage(system))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _ToolOutput]
    ) -> _ToolOutput:
        steps = self._steps_of(request.state)
        with self._in_order(steps, request):
            if refusal := _refusal(request):
                return refusal
            if isinstance(request.tool, GatedTool):
                return handler(_bound(request, request.tool, steps))
            return _through_gate(steps, request, lambda: handler(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_ToolOutput]]
    ) -> _ToolOutput:
        steps, loop = await asyncio.to_thread(self._steps_of, request.state), asyncio.get_running_loop()
        with self._in_order(steps, request):
            if refusal := _refusal(request):
                return refusal
            if isinstance(request.tool, GatedTool):
                return await handler(_bound(request, request.tool, steps))
            call = partial(
                _through_gate, steps, request, lambda: on_loop(handler(request), loop, steps.cancel)
            )
            return await in_thread(call, steps.cancel, steps.start_afresh)

    @contextlib.contextmanager
    def _in_order(self, steps: Steps, request: ToolCallRequest) -> Iterator[None]:
        """LangGraph goes on to a reply's other calls while one is paused. They have to wait for it."""
        call_id, ids = str(request.tool_call["id"]), [call["id"] for call in _reply_of(request).tool_calls]
        if call_id in ids and self._paused.get(steps) in ids[: ids.index(call_id)]:
            raise GraphInterrupt
        self._paused.pop(steps, None)
        try:
            yield
        except GraphInterrupt:
            self._paused[steps] = call_id
            raise
        except Exception:
            # The command may have run, so neither a retry nor the calls queued behind it may.
            if isinstance(request.tool, GatedTool):
                steps.skip_the_rest("an earlier call ended in an error")
            raise


def _reply_of(request: ToolCallRequest) -> AIMessage:
    replies = (each for each in reversed(request.state["messages"]) if isinstance(each, AIMessage))
    return next(replies, None) or AIMessage("")


def _refusal(request: ToolCallRequest) -> ToolMessage | None:
    """Our own model never passes on such a call, but one that a middleware put in may."""
    details = _reply_of(request).response_metadata
    if {details.get("finish_reason"), details.get("stop_reason")} & {*CUT_OFF}:
        return _failed(request, json.dumps({"error": "Not run, because the call was cut off."}))
    if request.tool is None:
        return _failed(request, json.dumps({"error": f"There is no tool {request.tool_call['name']!r}."}))
    return None


def _failed(request: ToolCallRequest, content: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(content, tool_call_id=call["id"], name=call["name"], status="error")


def _bound(request: ToolCallRequest, tool: GatedTool, steps: Steps) -> ToolCallRequest:
    return request.override(tool=tool.model_copy(update={"steps": steps, "call_id": request.tool_call["id"]}))


def _through_gate(steps: Steps, request: ToolCallRequest, handle: Callable[[], _ToolOutput]) -> _ToolOutput:
    """Run a tool that is not ours. It keeps its own result, unless the gate changed the text to mask it."""
    outputs: list[_ToolOutput] = []

    def invoke() -> str:
        outputs.append(handle())
        return str(outputs[0].text) if isinstance(outputs[0], ToolMessage) else ""

    call = request.tool_call
    content = steps.act(str(call["id"]), call["name"], call["args"], invoke)
    if not outputs:
        return _failed(request, content)
    if isinstance(output := outputs[0], ToolMessage) and content != output.text:
        return output.model_copy(update={"content": content})
    return output
