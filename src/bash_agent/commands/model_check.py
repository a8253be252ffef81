"""For `bash-agent doctor`: a call, its result and the answer, with the real model. No command runs."""

import contextlib
import json
import random
from collections.abc import Iterator
from typing import Literal, NamedTuple

from bash_agent.cancel import Cancel
from bash_agent.config.choice import is_embedded
from bash_agent.config.values import Config
from bash_agent.errors import AgentError
from bash_agent.events import Emit, Event, Message, Reply, Usage
from bash_agent.model.connect import connect
from bash_agent.model.diagnosis import TEXT_CALLS_HINT
from bash_agent.model.endpoint import Endpoint
from bash_agent.model.history import result_message
from bash_agent.model.prompt import Prompt
from bash_agent.model.responder import Responder
from bash_agent.tools.registry import BASH
from bash_agent.wording.text import format_dollars

_SMALL_WINDOW = 16_000
_PROMPT = Prompt("You are a shell assistant. Use the tool to run what the user asks for.")
_REQUEST = "Run the command `echo $RANDOM`, and tell me the number that it prints."


class Finding(NamedTuple):
    state: Literal["ok", "warn", "FAIL"]
    part: str
    text: str


def check_model(settings: Config, emit: Emit, cancel: Cancel) -> Iterator[Finding]:
    """Reasoning is asked for unless it is switched off, since servers are strictest about its way back."""
    replies: list[Reply] = []

    def hear(event: Event) -> None:
        emit(event)
        if isinstance(event, Reply):
            replies.append(event)

    wants_reasoning = settings.thinking is not False and not is_embedded(settings.model)
    asked = settings.model_copy(update={"thinking": True}) if wants_reasoning else settings
    with contextlib.closing(connect(asked, emit, cancel)) as endpoint:
        responder = Responder(endpoint, _PROMPT, hear, cancel, shows_reasoning=lambda: wants_reasoning)
        messages: list[Message] = [{"role": "user", "content": _REQUEST}]
        messages.append(responder.respond(messages, [BASH.schema()]).message)
        yield from _about_the_endpoint(endpoint, settings)
        if not (calls := messages[-1].get("tool_calls")):
            fix = TEXT_CALLS_HINT if settings.tool_calls == "native" else "Try another model."
            yield Finding(
                "FAIL", "tool calling", f"It answered in words, so the server may drop tools. {fix}"
            )
            return
        cmd = json.loads(calls[0]["function"]["arguments"])["cmd"]
        yield Finding("ok", "tool calling", f"it proposed: {cmd[:50]} (not run)")
        yield (second := _second_step(responder, messages))
        if second.state != "FAIL":
            yield _about_reasoning(replies, is_off=settings.thinking is False)
            yield _about_cost(Usage.total([reply.usage for reply in replies]))


def _about_the_endpoint(endpoint: Endpoint, settings: Config) -> Iterator[Finding]:
    key = "the key is accepted" if endpoint.address.key else "no key needed"
    yield Finding("ok", "endpoint", f"{endpoint.address.url}, {key}")
    window = f"{endpoint.window:,} tokens of context" if endpoint.window else "context size not told"
    yield Finding("ok", "model", f"{endpoint.model}, {window}")
    if endpoint.window and endpoint.window < _SMALL_WINDOW and not is_embedded(settings.model):
        is_given = endpoint.window == settings.context_window
        fix = (
            "Raise --context-window, if the server holds more." if is_given else endpoint.provider.window_hint
        )
        yield Finding("warn", "context", f"{endpoint.window:,} tokens fill up in a few commands. {fix}")


def _second_step(responder: Responder, messages: list[Message]) -> Finding:
    number = str(random.randrange(10_000, 32_768))
    result = {"stdout": f"{number}\n", "stderr": "", "exit_code": 0}
    results = [result_message(call["id"], result) for call in messages[-1]["tool_calls"]]
    try:
        answer = responder.respond([*messages, *results], [BASH.schema()]).message
    except AgentError as error:
        return Finding("FAIL", "second step", f"The call and its result could not be sent back. {error}")
    if number in answer["content"].replace(",", ""):
        return Finding("ok", "second step", "it answered from the command's result")
    return Finding("warn", "second step", "The result was accepted, but the model did not answer from it.")


def _about_reasoning(replies: list[Reply], *, is_off: bool) -> Finding:
    if characters := sum(len(reply.reasoning) for reply in replies):
        return Finding("ok", "reasoning", f"{characters:,} characters, kept apart from the answer")
    return Finding(
        "ok", "reasoning", "switched off" if is_off else "none came back; the model may have none, or hide it"
    )


def _about_cost(usage: Usage) -> Finding:
    cost = "price not known, so no --max-cost" if usage.cost is None else format_dollars(usage.cost)
    tokens = f"{usage.total_tokens:,} tokens" if usage.total_tokens else "tokens not counted"
    return Finding("ok", "usage", f"{tokens}, {cost}")
