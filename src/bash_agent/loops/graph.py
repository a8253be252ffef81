"""`--loop graph`: the same agent as a hand-built `StateGraph`."""

from typing import TypedDict

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph

from bash_agent.loops.chat_model import CheckedChat
from bash_agent.loops.graph_loop import GraphLoop, Messages
from bash_agent.loops.steps import Steps


class _GraphState(TypedDict):
    messages: Messages


def _calls(state: _GraphState) -> list[ToolCall]:
    last = state["messages"][-1]
    return last.tool_calls if isinstance(last, AIMessage) else []


def loop(steps: Steps) -> GraphLoop:
    chat = CheckedChat.over(steps.responder.endpoint).model_copy(update={"steps": steps})
    chat_with_tools = chat.bind_tools(steps.schemas)

    def model(state: _GraphState) -> dict[str, list[BaseMessage]]:
        return {"messages": [chat_with_tools.invoke(state["messages"])]}

    def tools(state: _GraphState) -> dict[str, list[BaseMessage]]:
        return {
            "messages": [
                ToolMessage(steps.act(str(call["id"]), call["name"], call["args"]), tool_call_id=call["id"])
                for call in _calls(state)
            ]
        }

    graph, saver = StateGraph(_GraphState), InMemorySaver()
    graph.add_node(model)
    graph.add_node(tools)
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", lambda state: "tools" if _calls(state) else END, ["tools", END])
    graph.add_edge("tools", "model")
    return GraphLoop(graph.compile(checkpointer=saver), saver)
