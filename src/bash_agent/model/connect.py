"""From settings to an endpoint, starting the embedded model where they ask for it."""

from dataclasses import replace
from threading import Lock, Semaphore

from bash_agent.cancel import Cancel
from bash_agent.config.choice import THREE_WAYS, Address, address, is_embedded
from bash_agent.config.values import Config
from bash_agent.errors import UsageError
from bash_agent.events import Emit, Notice, Waiting
from bash_agent.model import chat_api
from bash_agent.model.call_styles import Schemas
from bash_agent.model.embedded import server
from bash_agent.model.endpoint import Endpoint
from bash_agent.model.failures import EndpointError, Unreachable
from bash_agent.model.known_models import Price
from bash_agent.model.prompt import Prompt
from bash_agent.model.responder import CALL_STYLES

# A CPU can take minutes over a long prompt before its first token.
_EMBEDDED_STALL_SECONDS = 900


class EmbeddedEndpoint(Endpoint):
    def __init__(self, settings: Config, emit: Emit, cancel: Cancel, slots: Semaphore | None) -> None:
        self._spec = settings.model
        self._preloading, self._preloaded = Lock(), False
        emit(Waiting("Starting the embedded model"))
        self._server = server.start(
            settings.model,
            context_window=settings.context_window,
            progress=lambda label, done, total: emit(Waiting(label, done, total)),
            cancel=cancel,
        )
        emit(Notice(self._server.label))
        update = {
            "model": self._server.model,
            "context_window": self._server.context_window,
            "request_timeout": max(settings.request_timeout or 0, _EMBEDDED_STALL_SECONDS),
            "api": "chat",
            "tool_calls": self._server.tool_calls or settings.tool_calls,
        }
        where = Address(self._server.base_url, self._server.api_key, "")
        super().__init__(where, settings.model_copy(update=update), self._server.sampling, slots=slots)

    @property
    def price(self) -> Price:
        return lambda _billed: 0.0

    def preload(self, prompt: Prompt, tools: Schemas, emit: Emit, cancel: Cancel) -> None:
        """Only the first prompt: after that the server's memory holds it."""
        with self._preloading:
            if not self._preloaded:
                self._preloaded = True
                style = CALL_STYLES[self.options.tool_calls]
                fixed = style.opening(replace(prompt, briefing=""), tools)
                request = chat_api.request(
                    [*fixed, {"role": "user", "content": "."}], tools if style.sends_tools else [], {}
                )
                self._server.preload(request, lambda *progress: emit(Waiting(*progress)), cancel)

    def _unreachable(self, error: Unreachable) -> EndpointError:
        return EndpointError(f"The embedded model has stopped. /model {self._spec} starts it again.")

    def close(self) -> None:
        super().close()
        self._server.close()


def connect(settings: Config, emit: Emit, cancel: Cancel, *, slots: Semaphore | None = None) -> Endpoint:
    if is_embedded(settings.model):
        return EmbeddedEndpoint(settings, emit, cancel, slots)
    if where := address(settings):
        return Endpoint(where, settings, slots=slots)
    raise UsageError(THREE_WAYS)
