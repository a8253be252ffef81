"""`--loop plain`: a `while`, with no LangChain."""

import json

from bash_agent.events import Message
from bash_agent.loops.steps import Steps


class PlainLoop:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    def run(self, messages: list[Message]) -> None:
        while calls := messages[-1].get("tool_calls") or self._think(messages).get("tool_calls"):
            for call in calls:
                self._steps.act(
                    call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])
                )

    def _think(self, messages: list[Message]) -> Message:
        return self._steps.think(messages).message


def loop(steps: Steps) -> PlainLoop:
    return PlainLoop(steps)
