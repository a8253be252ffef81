"""The only wiring: from `Settings` to a `Session`, and to a `Conversation` on top of it."""

from bash_agent.app.conversation import Conversation, Turn
from bash_agent.app.session import Session

__all__ = ["Conversation", "Session", "Turn"]
