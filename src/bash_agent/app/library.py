"""The agent as a LangGraph graph, for other programs."""

from bash_agent.app.conversation import Conversation
from bash_agent.app.session import Session
from bash_agent.config.settings import Settings
from bash_agent.loops import agent
from bash_agent.loops.langchain_parts import Graph, InMemorySaver, run_config
from bash_agent.tools.question import Ask


def build_agent(settings: Settings | None = None, ask: Ask | None = None) -> Graph:
    """The `create_agent` graph, with an `InMemorySaver` and one shell. It saves no transcript.

    Invoke it with `{"messages": [...]}` and a `thread_id`. Its shell ends with the process.
    """
    settings = settings or Settings()
    conversation = Conversation(Session(settings, ask=ask))
    conversation.record.close()
    return agent.build(conversation.steps(), InMemorySaver()).with_config(run_config(settings.max_steps))
