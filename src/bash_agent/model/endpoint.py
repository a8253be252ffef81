"""One model on one server: finding it, asking it, and trying again."""

import re
import threading
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from bash_agent.cancel import Cancel
from bash_agent.config.choice import Address
from bash_agent.config.values import ModelOptions
from bash_agent.events import Emit, Message, Notice, Sent, Waiting
from bash_agent.model import ollama, providers
from bash_agent.model.diagnosis import TEXT_CALLS_HINT, Retries, diagnose, model_is_unavailable
from bash_agent.model.dialect import APIS, Dialect, Request, without
from bash_agent.model.draft import Draft, Progress
from bash_agent.model.failures import ContextOverflow, EndpointError, Refusal, RetryableError, Unreachable
from bash_agent.model.transport import Transport

_THOUGHT = re.compile(r"\s*<think>\s*[^<\s]")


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
        self.window = options.context_window
        self.provider = providers.provider_for(address.url)
        self.transport = Transport(address, options.request_timeout)
        self.defaults = dict(defaults or {})
        self._slots = slots
        self._dialect = Dialect(
            api=options.api or self.provider.api,
            api_is_fixed=options.api is not None,
            thinking_by_effort=self.provider.thinking_by_effort or options.model.startswith("gemini"),
            rewrites=self.provider.rewrites,
        )
        self._candidates = [options.model]
        self._served: dict[str, dict[str, Any]] = {}
        self._ollama_window: int | None = None
        self._discovered = self._warned_of_reasoning = False
        self._announced = options.model
        self._paused_until = 0.0
        self._discovering, self._learning = threading.Lock(), threading.Lock()

    @property
    def origin(self) -> str:
        """Marks whose reasoning a message carries; another model could not use it."""
        return f"{self.model} at {self.transport.host}"

    def close(self) -> None:
        self.transport.close()

    def served(self, cancel: Cancel | None = None) -> dict[str, dict[str, Any]]:
        """Ask the server for its models, by id. Empty if it offers no list."""
        listing = self._peek("/models", cancel or Cancel())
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
            facts = _object_at(props, "default_generation_settings") | entry | _object_at(entry, "meta")
            sizes = [facts.get(name) for name in providers.WINDOW_FIELDS]
            reported = next((size for size in sizes if isinstance(size, int) and size > 0), None)
            self.window = self.window or reported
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
        self, messages: list[Message], tools: list[dict[str, Any]], emit: Emit, cancel: Cancel, **fields: Any
    ) -> Draft:
        """`fields` are added to this one request, and left out if the server refuses them by name."""
        self.discover(emit, cancel)
        retries = Retries()
        while True:
            emit(Waiting("Thinking"))
            with cancel.holding(self._slots) if self._slots else nullcontext():
                self._wait_for_others(cancel)
                try:
                    if draft := self._attempt(self._request(messages, tools, fields), emit, cancel):
                        return draft
                    continue
                except RetryableError as error:
                    wait, announcement = retries.after(error)
                    if error.rate_limit:
                        self._paused_until = max(self._paused_until, time.monotonic() + wait)
            emit(Notice(announcement, warning=True))
            emit(Waiting("Waiting to try again"))
            cancel.sleep(wait)

    def _wait_for_others(self, cancel: Cancel) -> None:
        """A 429 to any thread holds back them all."""
        while (pause := self._paused_until - time.monotonic()) > 0:
            cancel.sleep(pause)

    def _request(
        self, messages: list[Message], tools: list[dict[str, Any]], extra: dict[str, Any]
    ) -> Request:
        model, origin, fields = self.model, self.origin, dict(self.defaults)
        for word, preferred in providers.SAMPLING_BY_MODEL.items():
            fields |= preferred if word in model.lower() else {}
        outgoing = [_outgoing(message, origin) for message in messages]
        return Request(
            model, outgoing, tools, fields | self._chosen_sampling() | extra, self.options.thinking
        )

    def _chosen_sampling(self) -> dict[str, Any]:
        sampling = self.options.pick("temperature", "top_p", "max_tokens")
        return {name: value for name, value in sampling.items() if value is not None}

    def _attempt(self, request: Request, emit: Emit, cancel: Cancel) -> Draft | None:
        """None if something has been learnt, and the request should be sent again at once."""
        dialect = self._dialect
        api, body = APIS[dialect.api], dialect.body(request)
        progress = Progress(emit, request.fields.get("max_tokens"), self.window)
        try:
            with self.transport.post(api.PATH, body, cancel, lambda: emit(Sent("Thinking"))) as events:
                draft: Draft = api.read(events, progress)
        except Unreachable as error:
            raise self._unreachable(error) from None
        except Refusal as refusal:
            refusal.hide(self.address.key)
            if self._learn(refusal, request, dialect, emit):
                return None
            raise diagnose(
                refusal,
                request,
                address=self.address,
                api=dialect.api,
                served=[*self._served],
                window_hint=self.provider.window_hint,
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
            self._check_for_cut(request, draft.usage.prompt_tokens, emit, cancel)
        if request.thinking is False and (draft.reasoning.strip() or _THOUGHT.match(draft.content)):
            self._warn_of_reasoning(emit)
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
        if not self._warned_of_reasoning and "reasoning_effort" not in self._dialect.refused_fields:
            self._warned_of_reasoning = True
            emit(Notice("The model reasoned although --thinking is off.", warning=True))

    def _recognise_ollama(self) -> None:
        with self._learning:
            self.provider = providers.OLLAMA
            self._dialect = replace(self._dialect, thinking_by_effort=True)

    def _take_window(self, window: int | None, emit: Emit) -> None:
        if window and window != self._ollama_window:
            given = self.options.context_window or window
            self._ollama_window, self.window = window, min(given, window)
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
        fix = error.fix or self.provider.start_hint
        return EndpointError(f"Cannot connect to {self.address.url} ({error}). {fix}")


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
