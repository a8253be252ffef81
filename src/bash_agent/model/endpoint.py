"""One model on one server: finding it, asking it, and trying again."""

import random
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

from bash_agent.cancel import Cancel
from bash_agent.config.choice import Address
from bash_agent.config.settings import ModelOptions
from bash_agent.events import Emit, Message, Notice, Waiting
from bash_agent.model import chat_api, providers, responses_api
from bash_agent.model.draft import Draft
from bash_agent.model.failures import ContextOverflow, EndpointError, Refusal, RetryableError
from bash_agent.model.transport import Transport, Unreachable

_ATTEMPTS = 5
_LONGEST_WAIT_SECONDS = 120
TEXT_CALLS_HINT = "Use --tool-calls text."


class Endpoint:
    """Safe to share between threads, which then also share the pause after a 429."""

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
        self._slots = slots or nullcontext()
        self._defaults = defaults or {}
        self._fallbacks: list[str] = []
        self._served: dict[str, dict[str, Any]] | None = None
        self._refused_fields: set[str] = set()
        self._announced = options.model
        self._paused_until = 0.0
        self._lock = threading.Lock()

    @property
    def origin(self) -> str:
        """Marks whose reasoning a message carries; another model could not use it."""
        return f"{self.model} at {self.transport.sdk.base_url.host}"

    def close(self) -> None:
        self.transport.close()

    def served(self) -> dict[str, dict[str, Any]]:
        """The server's model list by id; empty if it offers none."""
        if self._served is None:
            try:
                listing = self.transport.peek("/models")
            except Unreachable as error:
                raise self._unreachable(error) from None
            entries = listing.get("data") if isinstance(listing, dict) else None
            self._served = {str(entry.get("id")): entry for entry in entries or [] if isinstance(entry, dict)}
        return self._served

    def discover(self, emit: Emit, cancel: Cancel) -> None:
        """Settle what the alias means and learn the window. Asks the server only the first time."""
        with self._lock, cancel.interruptible():
            if self._served is not None or self._fallbacks or self.model in self.provider.nemotron_ids:
                return
            served = self.served() if self.provider.lists_window else {}
            if self.model == "nemotron":
                self.model, *self._fallbacks = self.provider.nemotron_ids or providers.nemotron_candidates(
                    [*served]
                )
            entry = served.get(self.model) or (next(iter(served.values())) if len(served) == 1 else {})
            props = (
                self.transport.peek(self.address.url.removesuffix("/v1") + "/props")
                if self.provider.has_props
                else None
            )
            facts = _table(props, "default_generation_settings") | entry | _table(entry, "meta")
            sizes = [facts.get(name) for name in providers.WINDOW_FIELDS]
            self.window = self.window or next((n for n in sizes if isinstance(n, int) and n > 0), None)
            abilities = _table(props, "chat_template_caps")
            if self.options.tool_calls == "native" and abilities.get("supports_tools") is False:
                emit(Notice(f"This model's chat template drops tools. {TEXT_CALLS_HINT}", warning=True))

    def complete(
        self, messages: list[Message], tools: list[dict[str, Any]], emit: Emit, cancel: Cancel, **fields: Any
    ) -> Draft:
        """`fields` are added to this one request."""
        self.discover(emit, cancel)
        attempt = 1
        while True:
            emit(Waiting("Thinking"))
            with self._slots:
                self._wait_for_others(cancel)
                try:
                    if draft := self._attempt(messages, tools, emit, cancel, fields):
                        return draft
                    continue
                except RetryableError as error:
                    wait = self._back_off(error, attempt, emit)
            cancel.sleep(wait)
            attempt += 1

    def _back_off(self, error: RetryableError, attempt: int, emit: Emit) -> float:
        if attempt == _ATTEMPTS or (error.wait or 0) > _LONGEST_WAIT_SECONDS:
            later = f"in {error.wait:.0f} s" if error.wait else "later"
            raise EndpointError(f"{error}. Gave up; try again {later}.")
        wait: float = error.wait or 0.5 * 2 ** (attempt - 1) * random.uniform(1, 1.2)
        if error.rate_limit:
            self._paused_until = max(self._paused_until, time.monotonic() + wait)
        emit(Notice(f"{error}. Retrying in {wait:.1f} s ({attempt} of {_ATTEMPTS - 1}).", warning=True))
        return wait

    def _wait_for_others(self, cancel: Cancel) -> None:
        """A 429 to any thread holds back them all."""
        while (pause := self._paused_until - time.monotonic()) > 0:
            cancel.sleep(pause)

    def _attempt(
        self,
        messages: list[Message],
        tools: list[dict[str, Any]],
        emit: Emit,
        cancel: Cancel,
        fields: Mapping[str, Any],
    ) -> Draft | None:
        """None if the request has been adjusted, and should be sent again at once."""
        api = responses_api if self.provider.api == "responses" else chat_api
        model, origin = self.model, self.origin
        body = api.request([self._outgoing(message, origin) for message in messages], tools)
        body = {"model": model, "stream": True, **self._sampling(), **fields, **body}
        refused = set(self._refused_fields)
        try:
            with cancel.interruptible(), self.transport.post(api.PATH, _without(body, refused)) as events:
                draft: Draft = api.read(_until_cancelled(events, cancel), emit)
        except Unreachable as error:
            raise self._unreachable(error) from None
        except Refusal as refusal:
            if self._adjust(refusal, model, refused, emit):
                return None
            raise self._explain(refusal, bool(tools)) from None
        except (AttributeError, KeyError, TypeError, ValueError):
            raise EndpointError(
                f"{self.address.url} does not answer like an OpenAI-compatible server."
            ) from None
        if draft.finish_reason is None:
            raise RetryableError("The reply broke off")
        if self._announced != model:
            self._announced = model
            emit(Notice(f"Using {model}."))
        return draft

    def _sampling(self) -> dict[str, Any]:
        fields = dict(self._defaults)
        for word, preferred in providers.SAMPLING_BY_MODEL.items():
            fields |= preferred if word in self.model.lower() else {}
        fields |= self.options.model_dump(include={"temperature", "top_p"}, exclude_none=True)
        if self.options.thinking is not None:
            fields["chat_template_kwargs"] = {"enable_thinking": self.options.thinking}
        return fields

    def _outgoing(self, message: Message, origin: str) -> Message:
        if message["role"] != "assistant":
            return message
        echo = message.get("echo", {})
        own = echo.get("origin") == origin
        outgoing = {**self.provider.assistant_defaults, **message, **(echo if own else {})}
        if not own and "tool_calls" in message:
            outgoing["tool_calls"] = [_without(call, {"extra_content"}) for call in message["tool_calls"]]
        return _without(outgoing, {"echo", "origin", *self._refused_fields})

    def _adjust(self, refusal: Refusal, model: str, refused: set[str], emit: Emit) -> bool:
        with self._lock:
            if refusal.status in (404, 410) and not providers.TOOLS_REFUSED.search(refusal.text):
                if model == self.model and self._fallbacks:
                    self.model = self._fallbacks.pop(0)
                return model != self.model
            if refusal.status in (400, 422) and providers.FIELD_REFUSED.search(refusal.text):
                for name in providers.OPTIONAL_FIELDS:
                    if name in refusal.text and name not in refused:
                        self._refused_fields.add(name)
                        if getattr(self.options, name, None) is not None:
                            emit(Notice(f"The endpoint refuses {name}, so it is left out.", warning=True))
                        return True
        return False

    def _unreachable(self, error: Unreachable) -> EndpointError:
        hint = "Check http:// or https:// in --base-url." if "SSL" in str(error).upper() else None
        return EndpointError(
            f"Cannot connect to {self.address.url} ({error}). {hint or self.provider.start_hint}"
        )

    def _explain(self, refusal: Refusal, sent_tools: bool) -> EndpointError:
        url, key, key_name = self.address
        status = refusal.status
        message = refusal.message.replace(key, "[key]") if key and len(key) >= 8 else refusal.message
        said = f"HTTP {status}: {message}" if message else f"HTTP {status}"
        if status == 413 or providers.OVERFLOW.search(refusal.text):
            size = providers.WINDOW_IN_OVERFLOW.search(refusal.text)
            problem = f"The request does not fit the model's context ({said}). {self.provider.window_hint}"
            return ContextOverflow(problem, int(size[1]) if size else None)
        if status in (401, 403) or "API key not valid" in refusal.text:
            problem = "refused the API key" if key else "needs an API key"
            return EndpointError(f"{url} {problem} ({said}). Set {key_name} or --api-key.")
        if status == 402 or "insufficient_quota" in refusal.text:
            return EndpointError(f"The account is out of credit ({said}). Add credit, or use another key.")
        if sent_tools and providers.TOOLS_REFUSED.search(refusal.text):
            return EndpointError(f"The endpoint refuses tools ({said}). {TEXT_CALLS_HINT}")
        if status in (408, 429) or status >= 500:
            problem = "The endpoint is rate limiting" if status == 429 else "The endpoint failed"
            return RetryableError(f"{problem} ({said})", refusal.wait, rate_limit=status == 429)
        about_model = status == 410 or "model" in refusal.message.lower()
        if status in (404, 405) and not url.endswith("/v1") and not about_model:
            return EndpointError(f"Nothing answers at {url} ({said}). Try --base-url {url}/v1")
        if status in (404, 410) or (
            status == 400 and about_model and self.model not in (self._served or [self.model])
        ):
            names = [name for name in self._served or {} if name != self.model]
            fix = (
                f"Use --model with one of: {', '.join(names[:6])}."
                if names
                else "Check --model and --base-url."
            )
            problem = "has been retired" if status == 410 else "was not found"
            return EndpointError(f"The model {self.model} {problem} ({said}). {fix}")
        return EndpointError(f"{url} rejected the request ({said}). bash-agent doctor checks the setup.")


def _table(document: Any, key: str) -> dict[str, Any]:
    table = document.get(key) if isinstance(document, dict) else None
    return table if isinstance(table, dict) else {}


def _until_cancelled(events: Iterator[Any], cancel: Cancel) -> Iterator[Any]:
    for event in events:
        cancel.check()
        yield event


def _without(fields: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}
