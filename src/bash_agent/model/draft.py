"""A reply as the server sent it, before anything in it is believed."""

from dataclasses import dataclass, field
from typing import Any

from bash_agent.events import Usage


@dataclass
class DraftCall:
    id: str = ""
    name: str = ""
    arguments: str = ""
    """The raw text: a lenient parser would close a cut-off string and so invent a command."""
    extra_content: Any = None


@dataclass
class Draft:
    content: str = ""
    reasoning: str = ""
    calls: list[DraftCall] = field(default_factory=list)
    finish_reason: str | None = None
    """None if the stream ended early."""
    echo: dict[str, Any] = field(default_factory=dict)
    """Fields to send back with this message."""
    usage: Usage = field(default_factory=Usage)

    def raw(self) -> dict[str, Any]:
        calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in self.calls]
        parts = {"reasoning": self.reasoning, "content": self.content, "tool_calls": calls}
        return {key: value for key, value in parts.items() if value} | {"finish_reason": self.finish_reason}


def usage_of(prompt: Any, completion: Any) -> Usage:
    return Usage(int(prompt or 0), int(completion or 0), int(prompt or 0) + int(completion or 0))
