"""From settings to an endpoint, starting the embedded model where they ask for it."""

from threading import Semaphore

from bash_agent.cancel import Cancel
from bash_agent.config.choice import THREE_WAYS, Address, address, is_embedded
from bash_agent.config.settings import Settings
from bash_agent.errors import UsageError
from bash_agent.events import Emit, Notice, Waiting
from bash_agent.model.embedded import server
from bash_agent.model.endpoint import Endpoint
from bash_agent.model.failures import EndpointError
from bash_agent.model.transport import Unreachable

# A CPU can take minutes over a long prompt before its first token.
_EMBEDDED_STALL_SECONDS = 900


class EmbeddedEndpoint(Endpoint):
    def __init__(self, settings: Settings, emit: Emit, cancel: Cancel, slots: Semaphore | None) -> None:
        self._spec = settings.model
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
            "request_timeout": max(settings.request_timeout, _EMBEDDED_STALL_SECONDS),
        }
        where = Address(self._server.base_url, self._server.api_key, "")
        super().__init__(where, settings.model_copy(update=update), self._server.sampling, slots=slots)

    def _unreachable(self, error: Unreachable) -> EndpointError:
        return EndpointError(f"The embedded model has stopped. /model {self._spec} starts it again.")

    def close(self) -> None:
        super().close()
        self._server.close()


def connect(settings: Settings, emit: Emit, cancel: Cancel, *, slots: Semaphore | None = None) -> Endpoint:
    if is_embedded(settings.model):
        return EmbeddedEndpoint(settings, emit, cancel, slots)
    if where := address(settings):
        return Endpoint(where, settings, slots=slots)
    raise UsageError(THREE_WAYS)
