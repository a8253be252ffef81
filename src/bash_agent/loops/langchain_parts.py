"""What the two LangGraph loops share: their state, their chat model and how a turn is run."""

import json
import os
from typing import Annotated, Any, TypedDict

import langsmith
from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_openai_messages,
)
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph

from bash_agent.events import Message
from bash_agent.loops.steps import Steps

__all__ = [
    "CheckedChat",
    "Graph",
    "GraphLoop",
    "GraphState",
    "InMemorySaver",
    "Messages",
    "run_config",
    "to_langchain",
]

Graph = CompiledStateGraph[Any, Any, Any, Any]
# Stores each message once. The default channel copies the whole list into every checkpoint.
Messages = Annotated[list[AnyMessage], TranscriptChannel]


class GraphState(TypedDict):
    messages: Messages


def to_langchain(message: Message) -> BaseMessage:
    if message["role"] == "user":
        return HumanMessage(message["content"])
    if message["role"] == "tool":
        return ToolMessage(message["content"], tool_call_id=message["tool_call_id"])
    calls = [
        {
            "id": call["id"],
            "name": call["function"]["name"],
            "args": json.loads(call["function"]["arguments"]),
        }
        for call in message.get("tool_calls", ())
    ]
    # LangChain has no place for the reasoning and signatures that servers want back.
    return AIMessage(message["content"], tool_calls=calls, additional_kwargs={"original": message})


def from_langchain(message: BaseMessage) -> Message:
    if original := message.additional_kwargs.get("original"):
        return dict(original)
    text = message.content if isinstance(message.content, str) else str(message.text)
    if message.type == "tool":
        return {"role": "tool", "tool_call_id": getattr(message, "tool_call_id", ""), "content": text}
    if message.type == "ai":
        return {**convert_to_openai_messages(message), "content": text}
    return {"role": "user", "content": text}


class CheckedChat(ChatOpenAI):
    """`ChatOpenAI`, but its requests go through `Steps.think`.

    Its own stream parser closes a cut-off call so that it would run, and drops reasoning fields.
    """

    steps: Any

    @classmethod
    def over(cls, steps: Steps) -> "CheckedChat":
        endpoint = steps.responder.endpoint
        sdk = endpoint.transport.sdk
        # Given clients, it builds none of its own from the environment.
        clients = dict.fromkeys(["client", "async_client", "root_client"], sdk)
        return cls.model_validate(
            {"steps": steps, "model": endpoint.model, "disable_streaming": True, **clients}
        )

    def bind_tools(self, *_tools: Any, **_options: Any) -> "CheckedChat":
        """`Steps` sends the schemas, from the registry that these tools were made of."""
        return self

    def _generate(self, messages: list[BaseMessage], *_args: Any, **_options: Any) -> ChatResult:
        reply = self.steps.think([from_langchain(message) for message in messages])
        return ChatResult(generations=[ChatGeneration(message=to_langchain(reply))])


def run_config(max_steps: int) -> RunnableConfig:
    # Calls would otherwise run in parallel, in any order.
    return {"max_concurrency": 1, "recursion_limit": 2 * max_steps + 10}


class GraphLoop:
    """Runs turns on a graph whose checkpointer remembers the earlier ones."""

    def __init__(self, graph: Graph, saver: InMemorySaver, max_steps: int) -> None:
        self._graph, self._saver = graph, saver
        self._config: RunnableConfig = {**run_config(max_steps), "configurable": {"thread_id": "main"}}
        self._known = 0
        # LangChain refuses to run at all while these older switches are on and tracing is off.
        for name in ("LANGCHAIN_TRACING", "LANGCHAIN_HANDLER"):
            os.environ.pop(name, None)

    def run(self, messages: list[Message]) -> None:
        new = [to_langchain(message) for message in messages[self._known :]]
        try:
            # An inherited LANGSMITH_TRACING would upload the conversation.
            with langsmith.tracing_context(enabled=False):
                self._graph.invoke({"messages": new}, self._config, durability="exit")
            self._known = len(messages)
        except BaseException:
            # Resuming a half-done step could run a command twice, so start again from the record.
            self._saver.delete_thread("main")
            self._known = 0
            raise
