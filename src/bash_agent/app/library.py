"""The agent as a LangGraph graph, for other programs."""

import json
import os
import threading
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from bash_agent import events
from bash_agent.app.saved_shell import restored, shell_changes
from bash_agent.app.session import Session
from bash_agent.app.toolbox import Toolbox
from bash_agent.app.wiring import check_price, steps_for
from bash_agent.cancel import Cancel
from bash_agent.config.settings import Settings
from bash_agent.core import Origin
from bash_agent.errors import UsageError
from bash_agent.gate.question import Ask
from bash_agent.loops import agent
from bash_agent.loops.graph_loop import Graph
from bash_agent.loops.library_middleware import SHELL_KEY, MaskMiddleware, ShellMiddleware, thread_id
from bash_agent.model.connect import connect
from bash_agent.model.context import ASSUMED_WINDOW
from bash_agent.model.endpoint import Endpoint
from bash_agent.policy.secrets import Masker

_SHELL_VERSION = 1


def build_agent(
    settings: Settings | None = None,
    ask: Ask | None = None,
    *,
    tools: Sequence[Any] = (),
    middleware: Sequence[Any] = (),
    checkpointer: Any = None,
) -> Graph:
    """The `create_agent` graph, by default with an `InMemorySaver`. It saves no transcript.

    Invoke it with `{"messages": [...]}` and a `thread_id`. Each thread has its own shell and context.
    """
    settings = settings or Settings()
    # Made here so that a bad workspace or a missing sandbox is reported now, and not in the first run.
    with Session(settings) as trial:
        folder = trial.workspace if settings.target == "local" else settings.workspace
        trial.learn_secrets()
    endpoint = connect(settings, events.ignore, Cancel())
    endpoint.discover(events.ignore, Cancel())
    check_price(settings, endpoint)
    # The graph's tools are fixed, so all its threads share the MCP servers that offer them.
    toolbox = Toolbox(settings, trial.masker.mask)
    threads = _Threads(
        settings.model_copy(update={"workspace": folder}), ask, endpoint, toolbox, checkpointer is not None
    )
    weakref.finalize(threads, toolbox.close)
    return agent.build(
        endpoint,
        toolbox.tools(endpoint.window or ASSUMED_WINDOW, _warn, Cancel()),
        lambda state: threads.current(state).steps,
        checkpointer,
        tools,
        [
            *middleware,
            MaskMiddleware(lambda state: threads.current(state).masker()),
            ShellMiddleware(lambda state: threads.current(state).save_shell(state)),
        ],
    )


def _warn(event: events.Event) -> None:
    if isinstance(event, events.Notice):
        warnings.warn(event.text, stacklevel=1)


class _Thread:
    def __init__(self, name: str, session: Session, endpoint: Endpoint, saved_shell: str) -> None:
        self._session, self._first_state = session, session.bash.state
        self._own_saves = {""}
        self.follow(saved_shell)
        self.steps = steps_for(session, endpoint, lambda call_id: Origin(call_id, conversation=name))

    def follow(self, saved_shell: str) -> None:
        """Take on a shell that was saved elsewhere: by another process, or at an earlier checkpoint."""
        if saved_shell not in self._own_saves:
            changes = json.loads(saved_shell) if saved_shell else {"version": _SHELL_VERSION}
            if changes["version"] != _SHELL_VERSION:
                raise UsageError("This thread was saved by a newer bash-agent. Upgrade to go on with it.")
            self._session.bash.state = restored(self._first_state, [changes])
        self._own_saves = {saved_shell}

    def masker(self) -> Masker:
        self._session.learn_secrets()
        return self._session.masker

    def save_shell(self, state: Mapping[str, Any]) -> str:
        changes = shell_changes(self._first_state, self._session.bash.state, self._session.masker)
        saved = json.dumps({"version": _SHELL_VERSION, **changes}, sort_keys=True) if changes else ""
        # The old one stays in the state if this step fails.
        self._own_saves = {saved, state.get(SHELL_KEY, "")}
        return saved


class _Threads:
    def __init__(
        self, settings: Settings, ask: Ask | None, endpoint: Endpoint, toolbox: Toolbox, is_saved: bool
    ) -> None:
        self._toolbox, self._is_saved = toolbox, is_saved
        self._settings, self._ask, self._endpoint = settings, ask, endpoint
        self._environment = dict(os.environ)
        self._by_id: dict[str, _Thread] = {}
        self._lock = threading.Lock()

    def current(self, state: Mapping[str, Any]) -> _Thread:
        name, saved_shell = thread_id(), state.get(SHELL_KEY, "")
        with self._lock:
            if name not in self._by_id:
                session = Session(
                    self._settings,
                    ask=self._ask,
                    environment=self._environment,
                    toolbox=self._toolbox,
                    resumes_elsewhere=self._is_saved,
                )
                self._by_id[name] = _Thread(name, session, self._endpoint, saved_shell)
            self._by_id[name].follow(saved_shell)
            return self._by_id[name]
