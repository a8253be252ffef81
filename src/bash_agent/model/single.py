"""`--tool-calls single`, for tiny models: one command for each request, then the answer.

Below a billion parameters, plans, hints and second tries only make a model babble.
"""

from dataclasses import replace
from typing import Any

from bash_agent.events import Message
from bash_agent.model import steering
from bash_agent.model.attempts import Attempt, recent_attempts
from bash_agent.model.call_styles import Schemas
from bash_agent.model.examples import ONE_COMMAND_EXAMPLES
from bash_agent.model.fenced import FencedCalls, in_words, other_tools
from bash_agent.model.prompt import Prompt


class SingleCall(FencedCalls):
    def opening(self, prompt: Prompt, tools: Schemas) -> list[Message]:
        system = "You turn each request into one bash command, then answer from its result."
        _, *rest = super().opening(replace(prompt, examples=ONE_COMMAND_EXAMPLES), tools)
        return [{"role": "system", "content": f"{system} {prompt.gist}".strip() + other_tools(tools)}, *rest]

    def _asked(self, message: Message) -> str:
        return f"Request: {message['content']}"

    def _reported(self, attempt: Attempt, request: str) -> str:
        return f"{in_words(attempt)}\n\nNow answer in words."

    def _answered(self, text: str, *, at_once: bool) -> str:
        return text

    def fields(
        self, prompt: Prompt, messages: list[Message], tools: Schemas, rejected: int
    ) -> dict[str, Any]:
        root = "words" if recent_attempts(messages) else "block | action"
        return {"grammar": steering.rooted(root, other_tools=bool(other_tools(tools)))}

    def objection(self, prompt: Prompt, messages: list[Message], reply: Message) -> None:
        return None
