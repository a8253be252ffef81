"""From a conversation to the model's next checked message. All three loops share this."""

import itertools
import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from bash_agent import events
from bash_agent.cancel import Cancel
from bash_agent.errors import StepLimitError
from bash_agent.events import Emit, Event, Message, Notice, Reply, Streamed, Usage, Waiting
from bash_agent.model import text_calls
from bash_agent.model.call_styles import NativeCalls, Objection, Schemas, TextCalls
from bash_agent.model.checks import CUT_OFF, BadReply, check
from bash_agent.model.context import ASSUMED_WINDOW, Context, Cut, Facts, Standing, estimate, unfinished_task
from bash_agent.model.diagnosis import TEXT_CALLS_HINT
from bash_agent.model.dialect import without
from bash_agent.model.draft import OUT_OF_ROOM, STUCK, Draft
from bash_agent.model.endpoint import Endpoint, Hints
from bash_agent.model.failures import ContextOverflow, EndpointError
from bash_agent.model.history import Attempt, fruitless_runs, recent_attempts
from bash_agent.model.prompt import GUIDANCE, SUMMARISE, Prompt
from bash_agent.model.small.styles import FencedCalls, SingleCall

CALL_STYLES = {"native": NativeCalls(), "text": TextCalls(), "fenced": FencedCalls(), "single": SingleCall()}
_BAD_REPLIES = 3
_OVERFLOWS = 8


class _Repeated(BadReply):
    """A call that has already been run to no avail."""


class Response(NamedTuple):
    message: Message
    usage: Usage
    """Of every request that it took, rejected replies included."""
    finish_reason: str | None


class Responder:
    """Belongs to one conversation, whose context it keeps within the window."""

    def __init__(
        self,
        endpoint: Endpoint,
        prompt: Prompt,
        emit: Emit,
        cancel: Cancel,
        *,
        cut: Cut | None = None,
        on_cut: Callable[[Cut], None] = lambda _cut: None,
        facts: Facts = lambda _chars: "",
        standing: Standing = dict,
        shows_reasoning: Callable[[], bool] = lambda: False,
    ) -> None:
        self.endpoint, self.prompt = endpoint, prompt
        self.context = Context(cut, facts, standing)
        self.spent = 0.0
        """Dollars, for all its requests so far whose cost is known."""
        self._shows_reasoning, self._guidance = shows_reasoning, ""
        self._emit, self._cancel, self._on_cut = emit, cancel, on_cut
        self._style = CALL_STYLES[endpoint.options.tool_calls]
        self._warned_of_cutting = False
        self._last_counts = (0.0, 0)
        self._unchanged: dict[str, bool] = {}

    def note_unchanged(self, call_id: str, *, fully_watched: bool) -> None:
        """This call was watched and changed no files. Any other whose result has `changes` did change some.

        Unless `fully_watched`, the model is believed when it claims a change.
        """
        self._unchanged[call_id] = fully_watched

    def respond(
        self, messages: list[Message], tools: Schemas, listener: Emit = events.ignore, **fields: Any
    ) -> Response:
        """`listener` also gets this reply's events, and `fields` are added to its request."""

        def emit(event: Event) -> None:
            self._emit(event)
            listener(event)

        self._learn_window()
        style, usages = self._style, []
        given = list(itertools.takewhile(lambda message: message["role"] == "system", messages))
        opening, messages = self._opening(given, tools), messages[len(given) :]
        sent_tools = tools if style.sends_tools else []
        self.context.overhead = estimate([*opening, {"content": json.dumps(sent_tools)}])
        self.context.follow(messages)
        used_ids = {message["tool_call_id"] for message in messages if message["role"] == "tool"}
        attempts = recent_attempts(messages, self._unchanged)
        correction: list[Message] = []
        objection: Objection | None = None
        rejected = overflows = 0
        while True:
            was_cut = self._fit(messages)
            view = style.written(self.context.view(messages) + correction, self._unchanged)
            steering = style.fields(self.prompt, messages, attempts, tools, rejected) if tools else {}
            steering |= objection.fields if objection else {}
            started, hints = time.monotonic(), Hints(self.context.tokens(messages), self._shows_reasoning())
            try:
                draft = self.endpoint.complete(
                    _alternating(opening + view), sent_tools, emit, self._cancel, hints, **(fields | steering)
                )
            except ContextOverflow as overflow:
                if overflows == _OVERFLOWS or (overflows and not was_cut):
                    raise
                overflows += 1
                self.context.overflowed(messages, overflow.window)
                continue
            if overflows:
                # Learnt only now: a refusal that no cut cures says nothing about the window.
                self.endpoint.window = self.context.window
            usages.append(draft.usage)
            reply = self._reply(draft, started)
            try:
                message, reply.reasoning, cut_off = check(draft, tools, style, used_ids)
                self._refuse_repeats(message, attempts)
            except BadReply as problem:
                emit(reply)
                correction, objection = self._after_bad_reply(problem, draft, rejected := rejected + 1), None
                continue
            if not correction and (objection := style.objection(self.prompt, messages, attempts, message)):
                emit(reply)
                emit(Notice(f"Sent back to the model: {objection.why}."))
                correction = [{"role": "user", "content": f"Not so: {objection.why}."}]
                continue
            reply.text, reply.final = message["content"], "tool_calls" not in message
            emit(reply)
            if cut_off:
                emit(Notice("The answer was cut off by the endpoint, or by --max-tokens.", warning=True))
            self._compare_counts(view, draft.usage.prompt_tokens)
            if draft.echo or any(call.extra_content for call in draft.calls):
                message["echo"] = {"origin": self.endpoint.origin, **draft.echo}
            for call in message.get("tool_calls", ()):
                self._unchanged.pop(call["id"], None)  # a server may reuse the id of a removed call
            return Response(message, Usage.total(usages), draft.finish_reason)

    def aside(self, instruction: str, text: str) -> str:
        """Ask something outside the conversation, with no tools. Empty if the reply holds no text."""

        def quietly(event: Event) -> None:
            if not isinstance(event, Streamed):
                self._emit(event)

        messages = [{"role": "system", "content": instruction}, {"role": "user", "content": text}]
        started = time.monotonic()
        draft = self.endpoint.complete(messages, [], quietly, self._cancel)
        self._emit(self._reply(draft, started))
        return "" if draft.finish_reason == STUCK else text_calls.split_reasoning(draft.content)[1].strip()

    def _reply(self, draft: Draft, started: float) -> Reply:
        self.spent += draft.usage.cost or 0
        return Reply(draft.raw(), draft.usage, time.monotonic() - started)

    def compact(self, messages: list[Message], guidance: str = "") -> None:
        """`guidance` also holds for later summaries, which would otherwise drop what this one has kept."""
        self._guidance = guidance or self._guidance
        self._learn_window()
        self.context.follow(messages)
        self.context.compact(messages, self._summarise)
        self._on_cut(self.context.cut)

    def _learn_window(self) -> None:
        self.endpoint.discover(self._emit, self._cancel)
        self.context.window = self.endpoint.window or ASSUMED_WINDOW

    def _opening(self, given: list[Message], tools: Schemas) -> list[Message]:
        """System messages that open the conversation join ours, since many chat templates take only one."""
        system, *rest = self._style.opening(self.prompt, tools)
        text = "\n\n".join(filter(None, [message["content"] for message in (system, *given)]))
        return [{**system, "content": text}, *rest] if text else rest

    def _fit(self, messages: list[Message]) -> bool:
        if cut := self.context.fit(messages, self._summarise):
            self._on_cut(self.context.cut)
            latest = unfinished_task(messages)
            request_was_cut = any(
                at >= latest and messages[at]["role"] == "user" for at, _ in self.context.cut.limits
            )
            what = "the middle of a long request" if request_was_cut else "earlier output and turns"
            self._emit(Notice(f"Shortened {what} to fit the model's context.", warning=request_was_cut))
        return cut

    def _summarise(self, record: str, words: int) -> str:
        self._emit(Waiting("Summarising"))
        guidance = f"\n\n{GUIDANCE.format(words=self._guidance)}" if self._guidance else ""
        try:
            return self.aside(SUMMARISE.format(words=words) + guidance, record)
        except EndpointError:
            # The caller falls back on excerpts, and the real request reports a lasting failure.
            return ""

    def _refuse_repeats(self, message: Message, attempts: list[Attempt]) -> None:
        """A reply that also holds a new call may be mending the cause, so it passes."""
        runs = [fruitless_runs(call["function"], attempts) for call in message.get("tool_calls", ())]
        if runs and all(map(self._style.is_pointless, runs)):
            outcome = "failed" if runs[0][-1].failed else "been run"
            raise _Repeated(f"it repeats a command that has already {outcome}")

    def _after_bad_reply(self, problem: BadReply, draft: Draft, count: int) -> list[Message]:
        repeated = isinstance(problem, _Repeated)
        if count == _BAD_REPLIES and repeated:
            raise StepLimitError(f"Stopped the model: {problem}. Tell it what to try instead.")
        if count == _BAD_REPLIES:
            text = f"The model's reply was unusable {count} times: {problem}. None of it ran."
            if draft.finish_reason in OUT_OF_ROOM:
                is_limited = self.endpoint.options.max_tokens or "max_tokens" in self.endpoint.defaults
                text += " Raise --max-tokens." if is_limited else " Ask for less at once, or lower --effort."
            elif self._style.sends_tools and draft.finish_reason not in (STUCK, *CUT_OFF):
                text += f" If the model has no tool calling: {TEXT_CALLS_HINT.lower()}"
            raise EndpointError(text)
        self._emit(Notice(f"The model's reply was unusable: {problem}. Retrying.", warning=True))
        advice = "Try a different command, or tell me how things stand." if repeated else "Try again."
        return [{"role": "user", "content": f"Your reply was unusable: {problem}. Nothing ran. {advice}"}]

    def _compare_counts(self, view: list[Message], counted: int) -> None:
        self.context.calibrate(self.context.overhead + estimate(view), counted)
        # A server that reads all the text may still leave out pictures and earlier reasoning.
        estimated = self.context.overhead + estimate([without(each, {"images", "echo"}) for each in view])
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
            both = (joined.pop(), message)
            images = [image for each in both for image in each.get("images", ())]
            text = "\n\n".join(each["content"] for each in both)
            joined.append({"role": "user", "content": text} | ({"images": images} if images else {}))
        else:
            joined.append(message)
    return joined
