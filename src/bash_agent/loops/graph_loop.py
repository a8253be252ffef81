"""What the two LangGraph loops share: how they keep messages, and how a turn is run."""

from typing import Annotated, Any

import langsmith
from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph

from bash_agent.events import Message
from bash_agent.loops.messages import to_langchain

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
