"""`--loop agent`, the default, and the library's agent: LangChain's `create_agent`."""

from collections.abc import Sequence
from typing import Any

from langchain.agents import AgentState, create_agent
from langgraph.checkpoint.memory import InMemorySaver

from bash_agent.errors import UsageError
from bash_agent.loops.chat_model import CheckedChat
from bash_agent.loops.gate_middleware import GatedTool, GateMiddleware, StepsOf
from bash_agent.loops.graph_loop import RUN_CONFIG, Graph, GraphLoop, Messages
from bash_agent.loops.steps import Steps
from bash_agent.model.endpoint import Endpoint
from bash_agent.tools.registry import Tool


class _CompactState(AgentState[Any]):
    messages: Messages


def build(
    endpoint: Endpoint,
    own_tools: dict[str, Tool],
    steps_of: StepsOf,
    checkpointer: Any,
    tools: Sequence[Any] = (),
    middleware: Sequence[Any] = (),
) -> Graph:
    checkpointer = InMemorySaver() if checkpointer is None else checkpointer
    for tool in [*tools, *(tool for each in middleware for tool in getattr(each, "tools", ()))]:
        if (name := getattr(tool, "name", None) or getattr(tool, "__name__", None)) in own_tools:
            raise UsageError(f"A built-in tool is called {name}. Give yours another name.")
    return create_agent(
        CheckedChat.over(endpoint),
        [*map(GatedTool.of, own_tools.values()), *tools],
        # Last is innermost, so the gate judges a call as every other middleware has left it.
        middleware=[*middleware, GateMiddleware(steps_of)],
        # Other checkpointers may lack what the compact form needs.
        state_schema=_CompactState if type(checkpointer) is InMemorySaver else None,
        checkpointer=checkpointer,
    ).with_config(RUN_CONFIG)


def loop(steps: Steps) -> GraphLoop:
    saver = InMemorySaver()
    return GraphLoop(build(steps.responder.endpoint, steps.tools, lambda _state: steps, saver), saver)
