"""From a conversation to the model's next checked message. All three loops share this."""

import json
import time
from collections.abc import Callable
from typing import Any

from bash_agent.cancel import Cancel
from bash_agent.events import Emit, Event, Message, Notice, Reply, Streamed, Waiting
from bash_agent.model import prompt, text_calls
from bash_agent.model.checks import BadReply, check
from bash_agent.model.context import ASSUMED_WINDOW, Context, Cut, estimate
from bash_agent.model.endpoint import TEXT_CALLS_HINT, Endpoint
from bash_agent.model.failures import ContextOverflow, EndpointError

_BAD_REPLIES = 3
_OVERFLOWS = 8


class Responder:
    def __init__(
        self,
        endpoint: Endpoint,
        tools: list[dict[str, Any]],
        emit: Emit,
        cancel: Cancel,
        cut: Cut | None = None,
    ) -> None:
        self.endpoint, self.tools = endpoint, tools
        self.context = Context(cut)
        self.system = ""
        self.on_cut: Callable[[Cut], None] = lambda _cut: None
        self._emit, self._cancel = emit, cancel
        self._text_mode = endpoint.options.tool_calls == "text"
        self._warned_of_cutting = False
        self._last_counts = (0.0, 0)

    def discover(self) -> int:
        """The window in tokens."""
        self.endpoint.discover(self._emit, self._cancel)
        self.context.window = self.endpoint.window or ASSUMED_WINDOW
        return self.context.window

    def respond(self, messages: list[Message]) -> Message:
        self.discover()
        system = self.system + (text_calls.describe_tools(self.tools) if self._text_mode else "")
        self.context.overhead = estimate([{"content": self.system + json.dumps(self.tools)}])
        used_ids = {message["tool_call_id"] for message in messages if message["role"] == "tool"}
        correction: list[Message] = []
        bad_replies = overflows = 0
        while True:
            cut = self._fit(messages)
            view = self.context.view(messages) + correction
            outgoing = _alternating([text_calls.as_text(each) for each in view] if self._text_mode else view)
            started = time.monotonic()
            try:
                draft = self.endpoint.complete(
                    [{"role": "system", "content": system}, *outgoing],
                    [] if self._text_mode else self.tools,
                    self._emit,
                    self._cancel,
                )
            except ContextOverflow as overflow:
                if overflows == _OVERFLOWS or (overflows and not cut):
                    raise
                overflows += 1
                self.context.overflowed(messages, overflow.window)
                continue
            if overflows:
                # Learnt only now: a refusal that no cut cures says nothing about the window.
                self.endpoint.window = self.context.window
            reply = Reply(draft.raw(), draft.usage, time.monotonic() - started)
            try:
                message, reply.reasoning, cut_off = check(
                    draft, self.tools, text_mode=self._text_mode, used_ids=used_ids
                )
            except BadReply as problem:
                self._emit(reply)
                correction = self._after_bad_reply(problem, bad_replies := bad_replies + 1)
                continue
            reply.text, reply.final = message["content"], "tool_calls" not in message
            self._emit(reply)
            if cut_off:
                self._emit(Notice("The answer was cut off by the endpoint.", warning=True))
            self._compare_counts(self.context.overhead + estimate(view), draft.usage.prompt_tokens)
            if draft.echo or any(call.extra_content for call in draft.calls):
                message["echo"] = {"origin": self.endpoint.origin, **draft.echo}
            return message

    def aside(self, instruction: str, text: str) -> str:
        """Ask something outside the conversation, with no tools. Empty if the reply holds no text."""

        def quietly(event: Event) -> None:
            if not isinstance(event, Streamed):
                self._emit(event)

        messages = [{"role": "system", "content": instruction}, {"role": "user", "content": text}]
        started = time.monotonic()
        draft = self.endpoint.complete(messages, [], quietly, self._cancel)
        self._emit(Reply(draft.raw(), draft.usage, time.monotonic() - started))
        return text_calls.split_reasoning(draft.content)[1].strip()

    def compact(self, messages: list[Message]) -> None:
        self.discover()
        self.context.compact(messages, self._summarise)
        self.on_cut(self.context.cut)

    def _fit(self, messages: list[Message]) -> bool:
        if cut := self.context.fit(messages, self._summarise):
            self.on_cut(self.context.cut)
            own_words = any(messages[index]["role"] == "user" for index, _ in self.context.cut.limits)
            what = "the middle of a long request" if own_words else "earlier output and turns"
            self._emit(Notice(f"Shortened {what} to fit the model's context.", warning=own_words))
        return cut

    def _summarise(self, story: str) -> str:
        self._emit(Waiting("Summarising"))
        try:
            return self.aside(prompt.SUMMARISE, story)
        except EndpointError:
            # The caller falls back on excerpts, and the real request reports a lasting failure.
            return ""

    def _after_bad_reply(self, problem: BadReply, count: int) -> list[Message]:
        if count == _BAD_REPLIES:
            hint = "" if self._text_mode else f" If the model has no tool calling: {TEXT_CALLS_HINT.lower()}"
            raise EndpointError(
                f"The model's reply was unusable {count} times: {problem}. None of it ran.{hint}"
            )
        self._emit(Notice(f"The model's reply was unusable: {problem}. Retrying.", warning=True))
        return [{"role": "user", "content": f"Your reply was unusable: {problem}. Nothing ran. Try again."}]

    def _compare_counts(self, estimated: float, counted: int) -> None:
        self.context.calibrate(estimated, counted)
        last_estimated, last_counted = self._last_counts
        self._last_counts = (estimated, counted)
        far_fewer = estimated > 1000 and counted < estimated / 3
        stuck = (
            estimated > last_estimated + 300 and 2000 < counted <= last_counted and counted < estimated * 0.7
        )
        if counted and (far_fewer or stuck) and not self._warned_of_cutting:
            self._warned_of_cutting = True
            problem = (
                f"The server counted {counted} of about {estimated:.0f} tokens, so it is cutting the context."
            )
            self._emit(Notice(f"{problem} {self.endpoint.provider.window_hint}", warning=True))


def _alternating(messages: list[Message]) -> list[Message]:
    """Join neighbouring user messages, which some chat templates refuse."""
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1]["role"] == message["role"] == "user":
            joined[-1] = {"role": "user", "content": f"{joined[-1]['content']}\n\n{message['content']}"}
        else:
            joined.append(message)
    return joined
