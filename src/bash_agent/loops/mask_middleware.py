"""The middleware that masks secrets in the caller's messages on their way to the model."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import BaseMessage

from bash_agent.policy.secrets import Masker

_Message = TypeVar("_Message", bound=BaseMessage)


class MaskMiddleware(AgentMiddleware[Any, Any]):
    """The state keeps the caller's own text. The gate has already masked the results of tools."""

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
    if not (note := masks.note()):
        return message
    opening = f"[{note}]\n\n"
    if isinstance(content, str):
        return message.model_copy(update={"content": f"{opening}{parts[0]}"})
    return message.model_copy(update={"content": [{"type": "text", "text": opening}, *parts]})
