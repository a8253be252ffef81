"""One model on one server: finding it, asking it, and trying again."""

import hashlib
import json
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

from bash_agent.cancel import Cancel
from bash_agent.config.choice import Address
from bash_agent.config.values import ModelOptions
from bash_agent.events import Emit, Message, Notice, Sent, Waiting
from bash_agent.model import known_models, ollama, providers, reasoning, reply_limit
from bash_agent.model.context import estimate
from bash_agent.model.diagnosis import TEXT_CALLS_HINT, Retries, diagnose, model_is_unavailable
from bash_agent.model.dialect import APIS, Dialect, Request, merged, without
from bash_agent.model.draft import OUT_OF_ROOM, Billed, Draft
from bash_agent.model.failures import ContextOverflow, EndpointError, Refusal, RetryableError, Unreachable
from bash_agent.model.progress import Progress, Stuck
from bash_agent.model.reasoning import Reasoning
from bash_agent.model.reply_limit import ReplyLimit
from bash_agent.model.transport import LONG_SILENCE_SECONDS, Listener, Transport

_THOUGHT = re.compile(r"\s*<think>\s*[^<\s]")
# How much of a reply may be repeats. A small model is slow, and far more often stuck.
_REPEATED_CHARS = {"native": 1500, "text": 1500, "fenced": 250, "single": 250}


class Hints(NamedTuple):
    """What the caller knows about one request."""

    prompt_tokens: int = 0
    shows_reasoning: bool = False


class Endpoint:
    """Safe to share between threads, which then also share what is learnt, and the pause after a 429."""

    def __init__(
        self,
        address: Address,
        options: ModelOptions,
        defaults: Mapping[str, Any] | None = None,
        *,
        slots: threading.Semaphore | None = None,
    ) -> None:
        """One of `slots` is held during each call, which is how a batch limits calls made at once."""
        self.address, self.options = address, options
        self.model = options.model
        self._window = options.context_window
        self.provider = providers.provider_for(address.url)
        self.transport = Transport(address)
        self.defaults = dict(defaults or {})
        self._slots = slots
        self._dialect = Dialect(
            api=options.api or self.provider.api,
            api_is_fixed=options.api is not None,
            switch="effort" if options.model.startswith("gemini") else self.provider.switch,
            marks_cache=bool(providers.MARKS_CACHE.search(options.model)) and not self.provider.cache_advice,
            rewrites=self.provider.rewrites,
        )
        needs_limit = self.provider.needs_limit or providers.is_nemotron(options.model)
        self._limit = ReplyLimit(reply_limit.USUAL_TOKENS if needs_limit else None)
        self._candidates = [options.model]
        self._served: dict[str, dict[str, Any]] = {}
        self._ollama_window: int | None = None
        self._discovered = self._has_answered = self._warned_of_reasoning = False
        self._announced = options.model
        self._paused_until = 0.0
        self._discovering, self._learning = threading.Lock(), threading.Lock()

    @property
    def origin(self) -> str:
        """Marks whose reasoning a message carries; another model could not use it."""
        return f"{self.model} at {self.transport.host}"

    @property
    def window(self) -> int | None:
        return self._window or self._known().window

    @window.setter
    def window(self, tokens: int) -> None:
        self._window = tokens

    @property
    def price(self) -> known_models.Price | None:
        return known_models.listed_price(self._served.get(self.model, {})) or self._known().price

    def _known(self) -> known_models.Known:
        if self.provider.runs_weights:
            return known_models.Known()
        return known_models.look_up(self.model, self.address.url)

    def close(self) -> None:
        self.transport.close()

    def served(self, cancel: Cancel) -> dict[str, dict[str, Any]]:
        """Ask the server for its models, by id. Empty if it offers no list."""
        listing = self._peek("/models", cancel)
        entries = listing.get("data") if isinstance(listing, dict) else listing
        self._served = {
            str(entry["id"]): entry
            for entry in (entries if isinstance(entries, list) else [])
            if isinstance(entry, dict) and entry.get("id")
        }
        return self._served

    def _peek(self, path: str, cancel: Cancel) -> Any:
        try:
            return self.transport.peek(path, cancel)
        except Unreachable as error:
            raise self._unreachable(error) from None

    def discover(self, emit: Emit, cancel: Cancel) -> None:
        """Settle what the alias means and learn the window. Asks the server only the first time."""
        with cancel.holding(self._discovering):
            if self._discovered:
                return
            served = self.served(cancel) if self.provider.lists_window else {}
            if self.options.model == "nemotron":
                self._candidates = [*self.provider.nemotron_ids] or providers.nemotron_candidates([*served])
                self.model = self._candidates[0]
            entry = served.get(self.model) or (next(iter(served.values())) if len(served) == 1 else {})
            own_server = self.provider.self_hosted
            props = self._peek(f"{self.transport.root}/props", cancel) if own_server else None
            props_of_llama = _object_at(props, "default_generation_settings")
            facts = props_of_llama | entry | _object_at(entry, "meta")
            sizes = [facts.get(name) for name in providers.WINDOW_FIELDS]
            reported = next((size for size in sizes if isinstance(size, int) and size > 0), None)
            self._window = self._window or reported
            if props_of_llama or "max_model_len" in entry:
                self.provider = replace(self.provider, runs_weights=True)
            if "reasoning" in (entry.get("supported_parameters") or ()):  # as OpenRouter lists them
                self._dialect = replace(self._dialect, switch="reasoning")
            if own_server and not reported:
                processes = self._peek(f"{self.transport.root}/api/ps", cancel)
                if ollama.is_process_list(processes) or entry.get("owned_by") == "library":
                    self._recognise_ollama()
                    self._take_window(ollama.loaded_window(processes, self.model), emit)
            abilities = _object_at(props, "chat_template_caps")
            if self.options.tool_calls == "native" and abilities.get("supports_tools") is False:
                emit(Notice(f"This model's chat template drops tools. {TEXT_CALLS_HINT}", warning=True))
            self._discovered = True

    def complete(
        self,
        messages: list[Message],
        tools: list[dict[str, Any]],
        emit: Emit,
        cancel: Cancel,
        hints: Hints | None = None,
        /,
        **fields: Any,
    ) -> Draft:
        """`fields` are added to this one request, and left out if the server refuses them by name."""
        self.discover(emit, cancel)
        hints = hints or Hints(int(estimate(messages)))
        retries, may_limit = Retries(), True
        while True:
            emit(Waiting("Thinking"))
            with cancel.holding(self._slots) if self._slots else nullcontext():
                self._wait_for_others(cancel)
                request = self._request(messages, tools, fields, hints)
                limit = self._own_limit(request, hints) if may_limit else None
                try:
                    if draft := self._attempt(request, limit, emit, cancel):
                        if draft.finish_reason in OUT_OF_ROOM:
                            self._limit.was_reached(limit or draft.billed.output)
                        return self._with_cost(draft, hints.prompt_tokens)
                    continue
                except ContextOverflow as overflow:
                    if not limit or self.provider is providers.OLLAMA:
                        raise
                    # Other servers count the limit too, so the prompt may fit without it.
                    may_limit = False
                    self._window = min(filter(None, [overflow.window, self._window]), default=None)
                    continue
                except RetryableError as error:
                    wait, announcement = retries.after(error)
                    if error.outage == "rate limit":
                        self._paused_until = max(self._paused_until, time.monotonic() + wait)
            emit(Notice(announcement, warning=True))
            emit(Waiting("Waiting to try again"))
            cancel.sleep(wait)

    def _own_limit(self, request: Request, hints: Hints) -> int | None:
        if any(name in request.fields or name in self.options.extra_body for name in reply_limit.NAMES):
            return None
        return self._limit.fitted(hints.prompt_tokens, self.window)

    def _wait_for_others(self, cancel: Cancel) -> None:
        """A 429 to any thread holds back them all."""
        while (pause := self._paused_until - time.monotonic()) > 0:
            cancel.sleep(pause)

    def _request(
        self, messages: list[Message], tools: list[dict[str, Any]], extra: dict[str, Any], hints: Hints
    ) -> Request:
        model, origin, fields = self.model, self.origin, dict(self.defaults)
        fields |= providers.NEMOTRON_SAMPLING if providers.is_nemotron(model) else {}
        if key := self.provider.cache_key:
            fields[key] = hashlib.sha256(json.dumps(messages[:2]).encode()).hexdigest()[:32]
        wanted = Reasoning(self.options.thinking, self.options.effort, hints.shows_reasoning)
        outgoing = [_outgoing(message, origin) for message in messages]
        return Request(model, outgoing, tools, fields | self._chosen_sampling() | extra, wanted)

    def _chosen_sampling(self) -> dict[str, Any]:
        sampling = self.options.pick("temperature", "top_p", "max_tokens")
        return {name: value for name, value in sampling.items() if value is not None}

    def _attempt(self, request: Request, own_limit: int | None, emit: Emit, cancel: Cancel) -> Draft | None:
        """None if something has been learnt, and the request should be sent again at once."""
        dialect = self._dialect
        if own_limit:
            request = request._replace(fields={**request.fields, "max_tokens": own_limit})
        try:
            draft = self._exchange(request, dialect, emit, cancel)
        except Unreachable as error:
            raise self._unreachable(error) from None
        except Refusal as refusal:
            refusal.hide(self.address.key)
            if self._learn(refusal, request, dialect, emit):
                return None
            if own_limit and _is_about_the_limit(refusal):
                self._limit.was_refused(own_limit, refusal.message)
                return None
            raise diagnose(
                refusal,
                request,
                address=self.address,
                api=dialect.api,
                served=[*self._served],
                window_hint=self.provider.window_hint,
                has_answered=self._has_answered,
            ) from None
        except (AttributeError, KeyError, TypeError, ValueError):
            raise EndpointError(
                f"{self.address.url} does not answer like an OpenAI-compatible server."
            ) from None
        if draft.finish_reason is None:
            raise RetryableError("The reply broke off")
        if self._announced != request.model:
            self._announced = request.model
            emit(Notice(f"Using {request.model}."))
        if draft.fingerprint == ollama.FINGERPRINT:
            self._recognise_ollama()
        if self.provider is providers.OLLAMA:
            self._check_for_cut(
                request._replace(messages=dialect.rewritten(request.messages)),
                draft.usage.prompt_tokens,
                emit,
                cancel,
            )
        if request.reasoning.is_on is False and (draft.reasoning.strip() or _THOUGHT.match(draft.content)):
            self._warn_of_reasoning(emit)
        return draft

    def _exchange(self, request: Request, dialect: Dialect, emit: Emit, cancel: Cancel) -> Draft:
        api, body = APIS[dialect.api], merged(dialect.body(request), self.options.extra_body)
        repeats = _REPEATED_CHARS[self.options.tool_calls]
        progress = Progress(emit, request.fields.get("max_tokens"), self.window, repeats)
        seconds = self.options.request_timeout or self.provider.silent_seconds
        silence = (
            f"The endpoint has been silent for {LONG_SILENCE_SECONDS:g} s. It may be loading the model, "
            f"reading, or writing a long command, and gets up to {seconds:g} s."
        )
        listener = Listener(seconds, lambda: emit(Sent("Thinking")), lambda: emit(Notice(silence)))
        try:
            with self.transport.post(api.PATH, body, cancel, listener) as events:
                draft: Draft = api.read(self._noting_an_answer(events, emit), progress)
        except Stuck as stuck:
            return stuck.draft
        return draft

    def _noting_an_answer(self, events: Iterator[Any], emit: Emit) -> Iterator[Any]:
        for event in events:
            if not self._has_answered and self.provider.cache_advice:
                emit(Notice(self.provider.cache_advice, warning=True))
            self._has_answered = True
            yield event

    def _with_cost(self, draft: Draft, prompt_tokens: int) -> Draft:
        """A reply that came without counts has been paid for too, so its tokens are estimated."""
        if draft.usage.cost is None and (price := self.price):
            output = int(estimate([{"content": json.dumps(draft.raw(), ensure_ascii=False)}]))
            draft.usage.cost = price(draft.billed if draft.billed.prompt else Billed(prompt_tokens, output))
        return draft

    def _learn(self, refusal: Refusal, request: Request, dialect: Dialect, emit: Emit) -> bool:
        """Whether the next request will differ, because this thread or another has adjusted it."""
        adjustment = dialect.learn(refusal, request, set(self._chosen_sampling()))
        with self._learning:
            if not adjustment:
                return model_is_unavailable(refusal) and self._take_next_model(request.model)
            if self._dialect != dialect:
                return True
            self._dialect = adjustment.dialect
        if adjustment.warning:
            emit(Notice(adjustment.warning, warning=True))
        return True

    def _take_next_model(self, failed: str) -> bool:
        if failed != self.model or failed not in self._candidates:
            return failed != self.model
        # After the last, the next request starts again with the best, which may be back by then.
        following = self._candidates.index(failed) + 1
        self.model = self._candidates[following % len(self._candidates)]
        return following < len(self._candidates)

    def _warn_of_reasoning(self, emit: Emit) -> None:
        # A refused switch has been warned of already.
        if not self._warned_of_reasoning and not self._dialect.refused_fields & reasoning.SWITCHES:
            self._warned_of_reasoning = True
            emit(Notice("The model reasoned although --thinking is off.", warning=True))

    def _recognise_ollama(self) -> None:
        with self._learning:
            self.provider = providers.OLLAMA
            self._dialect = replace(self._dialect, switch="effort", marks_cache=False)

    def _take_window(self, window: int | None, emit: Emit) -> None:
        if window and window != self._ollama_window:
            given = self.options.context_window or window
            self._ollama_window, self._window = window, min(given, window)
            if given > window:
                problem = f"Ollama holds {window:,} tokens, fewer than --context-window."
                emit(Notice(f"{problem} {self.provider.window_hint}", warning=True))

    def _check_for_cut(self, request: Request, counted: int, emit: Emit, cancel: Cancel) -> None:
        """Only now is the model surely loaded, and it may have been loaded anew with another window."""
        size, known = ollama.prompt_bytes(request.messages, request.tools), self._ollama_window
        try:
            window = ollama.loaded_window(
                self.transport.peek(f"{self.transport.root}/api/ps", cancel), self.model
            )
        except Unreachable:
            window = None
        implied = ollama.window_if_cut(counted)
        # A gateway may hide /api/ps.
        self._take_window(window or known or (implied if implied and size / 3 > implied else None), emit)
        if not (window := self._ollama_window):
            return
        hint = self.provider.window_hint
        # A token is three or four bytes. Assume three if the prompt was not fitted to this window.
        if size / (4 if window == known else 3) > window:
            problem = (
                f"Ollama holds only {window:,} tokens and cuts what is longer, so its reply was dropped."
            )
            emit(Notice(f"{problem} {hint}", warning=True))
            raise ContextOverflow(f"The request does not fit Ollama's {window:,} tokens. {hint}", window)
        if size > window and (implied == window or counted >= window - 1):
            emit(Notice(f"Ollama seems to have cut the request to {counted:,} tokens. {hint}", warning=True))

    def _unreachable(self, error: Unreachable) -> EndpointError:
        problem = f"Cannot connect to {self.address.url} ({error})"
        if self._has_answered:
            return RetryableError(problem, outage="restart")
        return EndpointError(f"{problem}. {error.fix or self.provider.start_hint}")


def _is_about_the_limit(refusal: Refusal) -> bool:
    names_it = re.search(r"max.?(\w+.)?tokens", refusal.text, re.I)
    return bool(
        names_it and refusal.status in (400, 402, 422) and not providers.OVERFLOW.search(refusal.text)
    )


def _outgoing(message: Message, origin: str) -> Message:
    """Reasoning and signatures are sent back only to the model that made them."""
    if not (echo := message.get("echo")):
        return message
    own = echo.get("origin") == origin
    outgoing = message | (echo if own else {})
    if not own and "tool_calls" in message:
        outgoing["tool_calls"] = [without(call, {"extra_content"}) for call in message["tool_calls"]]
    return without(outgoing, {"echo", "origin"})


def _object_at(document: Any, key: str) -> dict[str, Any]:
    table = document.get(key) if isinstance(document, dict) else None
    return table if isinstance(table, dict) else {}
