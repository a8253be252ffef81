"""`--loop graph`: the same agent as a hand-built `StateGraph`."""

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph

from bash_agent.loops.langchain_parts import CheckedChat, Graph, GraphState, to_langchain
from bash_agent.loops.steps import Steps


def _call_ids(state: GraphState) -> list[str]:
    last = state["messages"][-1]
    return [str(call["id"]) for call in last.tool_calls] if isinstance(last, AIMessage) else []


def build(steps: Steps, saver: InMemorySaver) -> Graph:
    chat = CheckedChat.over(steps)

    def model(state: GraphState) -> dict[str, list[BaseMessage]]:
        return {"messages": [chat.invoke(state["messages"])]}

    def tools(state: GraphState) -> dict[str, list[BaseMessage]]:
        return {"messages": [to_langchain(steps.act(call_id)) for call_id in _call_ids(state)]}

    graph = StateGraph(GraphState)
    graph.add_node(model)
    graph.add_node(tools)
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", lambda state: "tools" if _call_ids(state) else END, ["tools", END])
    graph.add_edge("tools", "model")
    return graph.compile(checkpointer=saver)
