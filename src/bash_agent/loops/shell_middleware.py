"""The middleware that saves each thread's shell in the graph's state, so that it outlives the process."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr
from langgraph.config import get_config
from langgraph.types import Command

SHELL_KEY = "bash_agent_shell"


def thread_id() -> str:
    """The LangGraph thread of the run that the caller is part of."""
    return str(get_config().get("configurable", {}).get("thread_id", ""))


class _StateWithShell(AgentState[Any]):
    bash_agent_shell: NotRequired[Annotated[str, PrivateStateAttr]]


class ShellMiddleware(AgentMiddleware[Any, Any]):
    """Saves with each of the model's replies, which costs the graph no step of its own."""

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
