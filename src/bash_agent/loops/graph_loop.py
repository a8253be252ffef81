"""What the two LangGraph loops share: running a turn, and converting between their messages and ours."""

import json
import zlib
from collections.abc import Sequence
from typing import Annotated, Any

import langsmith
from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_openai_messages,
)
from langchain_core.runnables import RunnableConfig
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph

from bash_agent.events import Message
from bash_agent.model.history import paired

Graph = CompiledStateGraph[Any, Any, Any, Any]
# Stores each message once. The default channel copies the whole list into every checkpoint.
Messages = Annotated[list[AnyMessage], TranscriptChannel]
# The calls of one reply would otherwise run in parallel, in any order. `Steps` has the step limit.
RUN_CONFIG: RunnableConfig = {"max_concurrency": 1, "recursion_limit": 10**9}


class GraphLoop:
    """Runs turns on a graph whose checkpointer remembers the earlier ones."""

    def __init__(self, graph: Graph, saver: InMemorySaver) -> None:
        self._graph, self._saver = graph, saver
        self._known = 0

    def run(self, messages: list[Message]) -> None:
        new = {"messages": [to_langchain(message) for message in messages[self._known :]]}
        config: RunnableConfig = {**RUN_CONFIG, "configurable": {"thread_id": "main"}}
        try:
            # An inherited LANGSMITH_TRACING would upload the conversation.
            with langsmith.tracing_context(enabled=False):
                if has_calls := "tool_calls" in messages[-1]:
                    self._graph.update_state(config, new, as_node="model")
                self._graph.invoke(None if has_calls else new, config, durability="exit")
            self._known = len(messages)
        except BaseException:
            # The transcript has closed the calls that were cut short, so start again from it.
            self._saver.delete_thread("main")
            self._known = 0
            raise


# LangChain has no place for the reasoning and signatures that servers want back.
_ECHO, _ECHOED_TEXT, _SIGNATURES = "echo", "echo_checksum", "call_signatures"
# `json.dumps` would make one for each call of the conversation, at every step.
_JSON = json.JSONEncoder(ensure_ascii=False)


def to_langchain(message: Message) -> BaseMessage:
    text = message["content"]
    if message["role"] == "tool":
        return ToolMessage(text, tool_call_id=message["tool_call_id"])
    if message["role"] == "assistant":
        return to_ai_message(message)
    images = [{"type": "image_url", "image_url": {"url": url}} for url in message.get("images", ())]
    return HumanMessage([{"type": "text", "text": text}, *images] if images else text)


def to_ai_message(message: Message) -> AIMessage:
    calls, extras = message.get("tool_calls", ()), {}
    if "echo" in message:
        signatures = {call["id"]: call["extra_content"] for call in calls if "extra_content" in call}
        extras = {
            _ECHO: message["echo"],
            _ECHOED_TEXT: _checksum(message["content"]),
            _SIGNATURES: signatures,
        }
    tool_calls = [
        {
            "id": call["id"],
            "name": call["function"]["name"],
            "args": json.loads(call["function"]["arguments"]),
        }
        for call in calls
    ]
    return AIMessage(message["content"], tool_calls=tool_calls, additional_kwargs=extras)


def from_langchain(messages: Sequence[BaseMessage]) -> list[Message]:
    """Made anew for each request, since a middleware may have edited any message.

    A run that was cancelled, or left paused, has calls with no result, which servers refuse.
    """
    return paired(list(map(_from_langchain, messages)), "The turn was ended before this call had a result.")


def _from_langchain(message: BaseMessage) -> Message:
    text = message.content if isinstance(message.content, str) else str(message.text)
    if isinstance(message, ToolMessage):
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": text}
    if isinstance(message, AIMessage):
        return _from_ai_message(message, text)
    if message.type == "system" or getattr(message, "role", "") in ("system", "developer"):
        return {"role": "system", "content": text}
    parts = [] if isinstance(message.content, str) else convert_to_openai_messages(message)["content"]
    images = [part["image_url"]["url"] for part in parts if isinstance(part, dict) and "image_url" in part]
    return {"role": "user", "content": text} | ({"images": images} if images else {})


def _from_ai_message(message: AIMessage, text: str) -> Message:
    extras, ours = message.additional_kwargs, dict[str, object](role="assistant", content=text)
    calls = []
    for call in message.tool_calls:
        function = {"name": call["name"], "arguments": _JSON.encode(call["args"])}
        calls.append({"id": call["id"], "type": "function", "function": function})
        if signature := extras.get(_SIGNATURES, {}).get(call["id"]):
            calls[-1]["extra_content"] = signature
    if calls:
        ours["tool_calls"] = calls
    if echo := extras.get(_ECHO):
        # Reasoning may repeat what was redacted from the text.
        ours["echo"] = echo if extras.get(_ECHOED_TEXT) == _checksum(text) else {"origin": echo["origin"]}
    return ours


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))
