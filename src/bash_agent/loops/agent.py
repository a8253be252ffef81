"""`--loop agent`, the default: LangChain's `create_agent`."""

from typing import Annotated, Any

from langchain.agents import AgentState, create_agent
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from bash_agent.loops.langchain_parts import CheckedChat, Graph, Messages
from bash_agent.loops.steps import Steps


class _State(AgentState[Any]):
    messages: Messages


class _Call(BaseModel):
    """The arguments that count are those `Steps` has checked, so a tool needs only the call's id."""

    checked_call: Annotated[str, InjectedToolCallId]


def build(steps: Steps, saver: InMemorySaver) -> Graph:
    def act(checked_call: str) -> str:
        return str(steps.act(checked_call)["content"])

    tools: list[BaseTool] = [
        StructuredTool(name=tool.name, description=tool.description, args_schema=_Call, func=act)
        for tool in steps.tools.values()
    ]
    return create_agent(CheckedChat.over(steps), tools, state_schema=_State, checkpointer=saver)
