"""The chat model of both LangGraph loops."""

import asyncio
import json
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from pydantic import Field

from bash_agent import events
from bash_agent.cancel import Cancel
from bash_agent.events import Event, Streamed, Waiting
from bash_agent.loops.bridge import in_thread, on_loop
from bash_agent.loops.graph_loop import from_langchain, to_ai_message
from bash_agent.model.endpoint import Endpoint
from bash_agent.model.prompt import Prompt
from bash_agent.model.responder import Responder
from bash_agent.model.text_calls import visible_so_far

_Send = Callable[[ChatGenerationChunk], object]


class CheckedChat(ChatOpenAI):
    """`ChatOpenAI`, with replies read and checked by our own client.

    Its stream parser would close a cut-off call so that it runs, and drop reasoning. Text reaches
    LangChain's callbacks as it arrives, and calls once they are checked. The reply is not the sum of those
    chunks, because one that is rejected is asked for again.
    """

    endpoint: Any = Field(exclude=True, repr=False)
    steps: Any = Field(default=None, exclude=True, repr=False)
    """Makes each request a step of that conversation. Without it a request stands alone."""

    @classmethod
    def over(cls, endpoint: Endpoint) -> "CheckedChat":
        # Given anything as its clients, it builds none of its own from the environment.
        clients = dict.fromkeys(["client", "async_client", "root_client"], endpoint.transport)
        options = {"disable_streaming": True, "cache": False, "use_responses_api": False}
        profile = {"profile": {"max_input_tokens": endpoint.window}} if endpoint.window else {}
        model = cls.model_validate(
            {"endpoint": endpoint, "model": endpoint.model, **options, **clients, **profile}
        )
        getattr(model, "_serialized", None)  # cached now, or each step's copy would work it out again
        return model

    def with_structured_output(self, *arguments: Any, **options: Any) -> Any:
        """By a tool call, which every endpoint has in some form."""
        return BaseChatModel.with_structured_output(self, *arguments, **options)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **options: Any,
    ) -> ChatResult:
        def send(chunk: ChatGenerationChunk) -> None:
            assert run_manager
            run_manager.on_llm_new_token(chunk.text, chunk=chunk)

        has_handlers = bool(run_manager and run_manager.handlers)
        return self._reply(messages, {"stop": stop, **options}, send if has_handlers else None, Cancel())

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **options: Any,
    ) -> ChatResult:
        loop, cancel = asyncio.get_running_loop(), self.steps.cancel if self.steps else Cancel()

        def send(chunk: ChatGenerationChunk) -> None:
            assert run_manager
            on_loop(run_manager.on_llm_new_token(chunk.text, chunk=chunk), loop, cancel)

        has_handlers = bool(run_manager and run_manager.handlers)
        reply = partial(
            self._reply, messages, {"stop": stop, **options}, send if has_handlers else None, cancel
        )
        return await in_thread(reply, cancel, self.steps.start_afresh if self.steps else lambda: None)

    def _reply(
        self, messages: list[BaseMessage], options: dict[str, Any], send: _Send | None, cancel: Cancel
    ) -> ChatResult:
        schemas = [tool["function"] for tool in options.pop("tools", ()) if "function" in tool]
        fields = {name: value for name, value in options.items() if value is not None and name != "stream"}
        respond = (
            self.steps.think
            if self.steps
            else Responder(self.endpoint, Prompt(""), events.ignore, cancel).respond
        )
        message_id = f"lc_run--{uuid.uuid4()}"
        tokens = _TokenStream(message_id, send) if send else None
        response = respond(from_langchain(messages), schemas, tokens or events.ignore, **fields)
        message, usage = to_ai_message(response.message), response.usage
        message.id = message_id
        message.usage_metadata = {
            "input_tokens": usage.prompt_tokens,
            "output_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
        }
        message.response_metadata = {
            "model_name": self.endpoint.model,
            "finish_reason": response.finish_reason,
        }
        if tokens:
            tokens.finish(message)
        return ChatResult(generations=[ChatGeneration(message=message)])


class _TokenStream:
    """Passes on a reply's text as it arrives, less reasoning and calls that are written into it."""

    def __init__(self, message_id: str, send: _Send) -> None:
        self._id, self._send = message_id, send
        self._content = self._sent = ""
        self._examined = 0

    def __call__(self, event: Event) -> None:
        if isinstance(event, Waiting):  # the request is being made again
            self._content, self._sent, self._examined = "", "", 0
        elif isinstance(event, Streamed) and not event.reasoning:
            self._content += event.text
            # Each check scans the whole text, so a long text is checked less often.
            if len(self._content) - self._examined > self._examined // 500:
                self._examined = len(self._content)
                if piece := self._unsent(visible_so_far(self._content).strip()):
                    self._send(ChatGenerationChunk(message=AIMessageChunk(content=piece, id=self._id)))

    def finish(self, message: AIMessage) -> None:
        calls = [
            tool_call_chunk(id=call["id"], name=call["name"], args=json.dumps(call["args"]), index=index)
            for index, call in enumerate(message.tool_calls)
        ]
        details = message.model_dump(include={"id", "usage_metadata", "response_metadata"})
        last = AIMessageChunk(
            content=self._unsent(message.text), tool_call_chunks=calls, chunk_position="last", **details
        )
        self._send(ChatGenerationChunk(message=last))

    def _unsent(self, text: str) -> str:
        if not text.startswith(self._sent):
            return ""
        piece, self._sent = text[len(self._sent) :], text
        return piece
