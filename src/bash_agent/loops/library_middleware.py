"""The middleware that only `build_agent` adds: masking the caller's messages, and saving each shell."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, NotRequired, TypeVar

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr
from langchain_core.messages import BaseMessage
from langgraph.config import get_config
from langgraph.types import Command

from bash_agent.policy.secrets import Masker

_Message = TypeVar("_Message", bound=BaseMessage)


class MaskMiddleware(AgentMiddleware[Any, Any]):
    """Masks secrets in the caller's messages on their way to the model.

    The state keeps the caller's own text. The gate has already masked the results of tools.
    """

    def __init__(self, masker_of: Callable[[Mapping[str, Any]], Masker]) -> None:
        self._masker_of = masker_of

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(self._masked(request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await handler(await asyncio.to_thread(self._masked, request))

    def _masked(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        masker = self._masker_of(request.state)
        return request.override(
            messages=[
                each if each.type in ("ai", "tool") else _masked(each, masker) for each in request.messages
            ],
            system_message=request.system_message and _masked(request.system_message, masker),
        )


def _masked(message: _Message, masker: Masker) -> _Message:
    masks = masker.noting()

    def masked(part: str | dict[str, Any]) -> str | dict[str, Any]:
        if isinstance(part, str):
            return masks.mask(part)
        return part | {"text": masks.mask(part["text"])} if isinstance(part.get("text"), str) else part

    content = message.content
    parts = list(map(masked, [content] if isinstance(content, str) else content))
    if not (note := masks.for_model()):
        return message
    opening = f"[{note}]\n\n"
    if isinstance(content, str):
        return message.model_copy(update={"content": f"{opening}{parts[0]}"})
    return message.model_copy(update={"content": [{"type": "text", "text": opening}, *parts]})


SHELL_KEY = "bash_agent_shell"


def thread_id() -> str:
    """The LangGraph thread of the run that the caller is part of."""
    return str(get_config().get("configurable", {}).get("thread_id", ""))


class _StateWithShell(AgentState[Any]):
    bash_agent_shell: NotRequired[Annotated[str, PrivateStateAttr]]


class ShellMiddleware(AgentMiddleware[Any, Any]):
    """Saves each thread's shell in the graph's state, so that it outlives the process.

    It does so with each of the model's replies, which costs the graph no step of its own.
    """

    state_schema = _StateWithShell

    def __init__(self, snapshot: Callable[[Mapping[str, Any]], str]) -> None:
        self._snapshot = snapshot

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        return self._with_shell(request, handler(request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        return self._with_shell(request, await handler(request))

    def _with_shell(
        self, request: ModelRequest[Any], response: ModelResponse[Any]
    ) -> ExtendedModelResponse[Any]:
        shell = self._snapshot(request.state)
        has_changed = shell != request.state.get(SHELL_KEY, "")
        return ExtendedModelResponse(response, Command(update={SHELL_KEY: shell}) if has_changed else None)
