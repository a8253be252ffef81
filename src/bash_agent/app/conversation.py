"""A model talking to a session, turn by turn.

The endpoint and the loops are imported only when needed: they take seconds, and a prompt should not.
"""

import importlib
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from bash_agent.app.record import ConversationRecord
from bash_agent.app.session import Session
from bash_agent.config.choice import is_embedded
from bash_agent.config.settings import Settings
from bash_agent.errors import INTERRUPTED, AgentError, ExitCode, Interrupted
from bash_agent.events import (
    Answered,
    End,
    Error,
    Event,
    Notice,
    Reply,
    Result,
    Running,
    Start,
    Usage,
    Waiting,
)
from bash_agent.model import prompt
from bash_agent.shell.watcher import Watcher
from bash_agent.tools.toolsets import tools_for

if TYPE_CHECKING:
    from bash_agent.loops.steps import Loop, Steps
    from bash_agent.model.endpoint import Endpoint


@dataclass
class Turn:
    trace_id: str = field(default_factory=lambda: os.urandom(6).hex())
    answer: str = ""
    error: str = ""
    exit_code: int = ExitCode.OK
    usage: Usage = field(default_factory=Usage)
    steps: int = 0
    commands_run: int = 0


def import_loop(name: str) -> None:
    """Also waits for another thread that is importing it: the SDK trips over half-imported modules."""
    importlib.import_module(f"bash_agent.loops.{name}")


def _build_loop(settings: Settings, steps: "Steps") -> "Loop":
    if settings.loop == "plain":
        from bash_agent.loops.plain import PlainLoop

        return PlainLoop(steps)
    from bash_agent.loops.langchain_parts import GraphLoop, InMemorySaver

    saver = InMemorySaver()
    build = importlib.import_module(f"bash_agent.loops.{settings.loop}").build
    return GraphLoop(build(steps, saver), saver, settings.max_steps)


class Conversation:
    def __init__(self, session: Session, endpoint: "Endpoint | None" = None) -> None:
        """An `endpoint` that is passed in may be shared, and is not closed."""
        self.session, self.settings = session, session.settings
        self.tools = tools_for(self.settings)
        self.record = ConversationRecord(session, self.settings.resume)
        self._endpoint, self._owns_endpoint = endpoint, endpoint is None
        self._steps: Steps | None = None
        self._loop: Loop | None = None
        self._turn = Turn()
        # First, so that a command is on record before anything else hears that it starts.
        session.listeners.insert(0, self._on_event)

    def close(self) -> None:
        self.record.close()
        self._drop_endpoint()

    @property
    def model(self) -> str:
        embedded = is_embedded(self.settings.model)
        return self._endpoint.model if self._endpoint and not embedded else self.settings.model

    @property
    def context_used(self) -> tuple[int, int | None]:
        """Tokens, and the window if it is known."""
        if not self._steps or not self._endpoint:
            return 0, self.settings.context_window
        return self._steps.responder.context.tokens(self.record.messages), self._endpoint.window

    def connect(self) -> "Endpoint":
        """Sends nothing, but starts the embedded model."""
        self._endpoint = self._endpoint or self._connect(self.settings)
        return self._endpoint

    def _connect(self, settings: Settings) -> "Endpoint":
        import_loop(settings.loop)
        from bash_agent.model.connect import connect

        return connect(settings, self.session.emit, self.session.cancel)

    def steps(self) -> "Steps":
        endpoint = self.connect()
        from bash_agent.loops.steps import Steps
        from bash_agent.model.responder import Responder

        if self._steps is None:
            session, record = self.session, self.record
            schemas = [tool.schema() for tool in self.tools.values()]
            responder = Responder(endpoint, schemas, session.emit, session.cancel, record.cut)
            responder.on_cut = record.add_cut
            responder.system = self._system_prompt(responder.discover())
            record.save({"type": "system", "text": responder.system})
            self._steps = Steps(responder, self.tools, session.executor, session.cancel, record.add_message)
        return self._steps

    def turn(self, request: str | None) -> Turn:
        """Answer `request`, or with None go on with the last one. Failures are events, not exceptions."""
        session, record, started = self.session, self.record, time.monotonic()
        self._turn = turn = Turn()
        session.emit(
            Start(turn.trace_id, record.id, self.model, session.bash.cwd, request or "(the last one again)")
        )
        if request is not None:
            notes, record.notes = [f"[{note}]" for note in record.notes], []
            content = "\n\n".join([*notes, request]).encode(errors="replace").decode()
            record.add_message({"role": "user", "content": content})
        try:
            session.emit(Waiting("Thinking"))
            steps = self.steps()
            steps.taken = 0
            self._loop = self._loop or _build_loop(self.settings, steps)
            self._loop.run(record.messages)
            turn.answer = record.messages[-1]["content"]
            session.emit(Answered(turn.answer, turn.commands_run))
        except Interrupted:
            turn.exit_code, turn.error = ExitCode.INTERRUPTED, INTERRUPTED
        except AgentError as error:
            turn.exit_code, turn.error = error.exit_code, str(error)
        finally:
            record.answer_open_calls()
        if turn.error:
            session.emit(Error(turn.error))
        session.emit(End(turn.usage, int(turn.exit_code), time.monotonic() - started))
        self._turn = Turn()
        return turn

    def run_own(self, cmd: str, watcher: Watcher) -> Result:
        """The user's own command: in the same shell, with no guard, and told to the model."""
        bash, masker = self.session.bash, self.session.executor.masker
        self.session.executor.learn_secrets()
        call_id = os.urandom(4).hex()
        self.record.save(Running(call_id, masker.mask(cmd), bash.cwd).as_record())
        ran = bash.run(cmd, watcher=watcher, cancel=self.session.cancel, masks=masker)
        self.session.executor.learn_secrets()
        output = masker.mask(watcher.as_text(ran.stdout + ran.stderr))
        result = Result(call_id, ran.status, ran.exit_code, output, "", ran.cwd, [*ran.notes])
        self.record.on_event(result)
        outcome = f"Exit code {ran.exit_code}, now in {ran.cwd}. Output:\n{output}"
        self.record.add_note(f"I ran this myself: {masker.mask(cmd)}\n{outcome}")
        return result

    def compact(self) -> None:
        self.steps().responder.compact(self.record.messages)

    def explain(self, cmd: str) -> str:
        return self.steps().responder.aside(prompt.EXPLAIN, cmd)

    def clear(self) -> None:
        """Start a new conversation in the same shell."""
        self.record.close()
        self.record = ConversationRecord(self.session, None, self.record.first_state)
        self._steps = self._loop = None

    def switch(self, settings: Settings) -> None:
        """Go on with another model. If that cannot be started, nothing changes."""
        endpoint = self._connect(settings)
        self._drop_endpoint()
        self.settings, self._endpoint, self._owns_endpoint = settings, endpoint, True

    def _drop_endpoint(self) -> None:
        if self._endpoint and self._owns_endpoint:
            self._endpoint.close()
        self._endpoint = self._steps = self._loop = None

    def _system_prompt(self, window: int) -> str:
        session, notes = self.session, {}
        sources = {"The user's standing notes": prompt.notes_path()}
        agents = session.workspace / "AGENTS.md"
        # A link in a stranger's folder could point at any file of the user's.
        if not session.bash.target.remote and Path(os.path.realpath(agents)).is_relative_to(
            session.workspace
        ):
            sources["Notes from the workspace's AGENTS.md"] = agents
        for title, path in sources.items():
            text, warning = prompt.read_notes(path, min(prompt.NOTES_CHARS, window // 3))
            notes[title] = session.executor.masker.mask(text)
            if warning:
                session.emit(Notice(warning, warning=True))
        return prompt.system_prompt(session.bash.system, session.bash.version, session.bash.cwd, notes)

    def _on_event(self, event: Event) -> None:
        self.record.on_event(event)
        turn = self._turn
        if isinstance(event, Reply):
            turn.usage.add(event.usage)
            turn.steps += 1
        elif isinstance(event, Running):
            turn.commands_run += 1
        elif isinstance(event, Result) and event.status in ("declined", "denied"):
            turn.exit_code = ExitCode.DECLINED
