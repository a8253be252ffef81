"""The ways in which a model can be asked for calls, one for each value of `--tool-calls`."""

from typing import Any, NamedTuple

from bash_agent.events import Message
from bash_agent.model import text_calls
from bash_agent.model.draft import DraftCall
from bash_agent.model.history import Attempt, Unchanged
from bash_agent.model.prompt import Prompt

Schemas = list[dict[str, Any]]
_SAME_FAILURES = 2


class Objection(NamedTuple):
    why: str
    """For both the model and the user."""
    fields: dict[str, Any]
    """For the request that asks again."""


class NativeCalls:
    """The server's own tool calling."""

    sends_tools = True
    is_for_small_models = False

    def opening(self, prompt: Prompt, tools: Schemas) -> list[Message]:
        """What comes before the conversation."""
        return [{"role": "system", "content": prompt.system}]

    def written(self, messages: list[Message], unchanged: Unchanged) -> list[Message]:
        """The conversation as this model reads it."""
        return messages

    def fields(
        self, prompt: Prompt, messages: list[Message], attempts: list[Attempt], tools: Schemas, rejected: int
    ) -> dict[str, Any]:
        """Request fields that steer the next reply, after `rejected` unusable ones."""
        return {}

    def calls_in(self, text: str, tools: Schemas) -> tuple[str, list[DraftCall]]:
        """The prose of a reply, and the calls written in it. Raises `MalformedCall`."""
        return text_calls.tagged_calls(text)

    def is_pointless(self, earlier_runs: list[Attempt]) -> bool:
        """Whether a call is not worth running again. One retry may be waiting for something."""
        last = earlier_runs[-_SAME_FAILURES:]
        return len(last) == _SAME_FAILURES and all(
            each.failed
            and not each.waited
            and each.result.get("exit_code") == last[0].result.get("exit_code")
            for each in last
        )

    def objection(
        self, prompt: Prompt, messages: list[Message], attempts: list[Attempt], reply: Message
    ) -> Objection | None:
        """Why a reply is probably a mistake. Only the first try is sent back; a second is accepted."""
        return None


class TextCalls(NativeCalls):
    """Calls as JSON in the text, for servers with no tool calling."""

    sends_tools = False

    def opening(self, prompt: Prompt, tools: Schemas) -> list[Message]:
        return [{"role": "system", "content": prompt.system + text_calls.describe_tools(tools)}]

    def written(self, messages: list[Message], unchanged: Unchanged) -> list[Message]:
        return [text_calls.as_text(message) for message in messages]

    def calls_in(self, text: str, tools: Schemas) -> tuple[str, list[DraftCall]]:
        text, calls = super().calls_in(text, tools)
        return (text, calls) if calls else text_calls.json_action(text, [tool["name"] for tool in tools])
