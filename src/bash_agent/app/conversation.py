"""A model talking to a session, turn by turn.

The endpoint and the loops are imported only when needed: they take seconds, and a prompt should not.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from bash_agent.app.briefing import mode_note, today
from bash_agent.app.loop_loading import LoopBehind, load_behind
from bash_agent.app.record import ConversationRecord
from bash_agent.app.session import Session
from bash_agent.config.choice import is_embedded
from bash_agent.config.values import Config
from bash_agent.errors import INTERRUPTED, AgentError, ExitCode, Interrupted, Steered
from bash_agent.events import (
    Answered,
    Decision,
    End,
    Error,
    Event,
    Interjected,
    Notice,
    Reply,
    Result,
    Running,
    Sent,
    Start,
    Usage,
    Waiting,
)
from bash_agent.gate.account import EVERYWHERE, Account, Changed
from bash_agent.gate.proposal import Foreseen, Origin
from bash_agent.shell.watcher import Watcher
from bash_agent.tools.toolsets import tools_for

if TYPE_CHECKING:
    from bash_agent.loops.steps import Steps
    from bash_agent.model.endpoint import Endpoint

_MOST_LISTED = 1000


@dataclass
class Turn:
    trace_id: str = field(default_factory=lambda: os.urandom(6).hex())
    answer: str = ""
    error: str = ""
    exit_code: int = ExitCode.OK
    usage: Usage = field(default_factory=Usage)
    steps: int = 0
    commands_run: int = 0
    changed: list[Changed] = field(default_factory=list)

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Interrupted:
            self.exit_code, self.error = ExitCode.INTERRUPTED, INTERRUPTED
        except AgentError as error:
            self.exit_code, self.error = error.exit_code, str(error)


class Inbox:
    """What the user says while a turn runs. With this base class, nothing."""

    def has_words(self) -> bool:
        return False

    def take(self) -> tuple[str, Sequence[str]]:
        """The oldest message, and its images."""
        raise NotImplementedError


class Conversation:
    def __init__(
        self, session: Session, endpoint: "Endpoint | None" = None, inbox: Inbox | None = None
    ) -> None:
        """An `endpoint` that is passed in may be shared, and is not closed."""
        self.session, self.settings = session, session.settings
        tools_for(self.settings)  # a mistake in the config is reported before the first request
        self.record = ConversationRecord(session, self.settings.resume)
        self.ids = [self.record.id]
        """With those before each `clear`, whose steps are still this user's to undo."""
        self._endpoint, self._owns_endpoint = endpoint, endpoint is None
        self._steps: Steps | None = None
        self._loop: LoopBehind | None = None
        self._turn = Turn()
        self._told_date = today()
        self._briefed_mode = self.settings.approve
        self._inbox = inbox or Inbox()
        self._approved_by = ""
        # First, so that a command is on record before anything else hears that it starts.
        session.listen_first(self._on_event)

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

    def _connect(self, settings: Config) -> "Endpoint":
        from bash_agent.model.connect import connect

        if is_embedded(settings.model):
            load_behind(settings.loop)
        return connect(settings, self.session.emit, self.session.cancel)

    def steps(self) -> "Steps":
        if self._steps is None:
            endpoint, record = self.connect(), self.record
            from bash_agent.app.wiring import steps_for

            self._steps = steps_for(
                self.session,
                endpoint,
                lambda call_id: Origin(call_id, record.trace_id, record.id),
                record=record.add_message,
                cut=record.cut,
                on_cut=record.add_cut,
                is_steered=self._inbox.has_words,
            )
            self._told_date, self._briefed_mode = today(), self.session.settings.approve
            record.save({"type": "system", "text": self._steps.responder.prompt.system})
        return self._steps

    def turn(self, request: str | None, images: Sequence[str] = ()) -> Turn:
        """Answer `request`, or with None go on with the last one. Failures are events, not exceptions."""
        session, record, started = self.session, self.record, time.monotonic()
        self._turn = turn = Turn()
        session.learn_secrets()
        masks = session.masker.noting()
        shown = "(the last one again)" if request is None else masks.mask(request)
        session.emit(Start(turn.trace_id, record.id, self.model, session.bash.cwd, shown))
        if request is not None:
            self._add_request(shown, images, masks.note())
        elif self._mode_note():
            self._add_request("Go on with my last request.", (), None)
        try:
            with turn.noting_failure():
                session.emit(Waiting("Thinking"))
                self._run_until_answered()
                self._give_answer(turn)
        finally:
            record.answer_open_calls()
        self._end(turn, time.monotonic() - started)
        return turn

    def _give_answer(self, turn: Turn) -> None:
        turn.answer = self.record.messages[-1]["content"]
        self.session.emit(Answered(turn.answer, turn.commands_run))

    def _run_until_answered(self) -> None:
        """Words from the user end a run between two steps, and the next run starts with them."""
        while True:
            try:
                return self._run_loop()
            except Steered:
                self._hear_inbox()

    def _run_loop(self) -> None:
        steps, messages = self.steps(), self.record.messages
        steps.start_afresh()
        self._loop = self._loop or LoopBehind(self.settings.loop, steps)
        if not self._loop.is_ready:
            # The loop loads while the model thinks, and takes over at the first call.
            if not steps.think(messages).message.get("tool_calls"):
                return
            self.session.emit(Waiting("Thinking"))
        self._loop.run(messages)

    def _hear_inbox(self) -> None:
        self.session.learn_secrets()
        while self._inbox.has_words():
            (text, images), masks = self._inbox.take(), self.session.masker.noting()
            self.session.emit(Interjected(shown := masks.mask(text)))
            self._add_request(shown, images, masks.note())

    def _add_request(self, request: str, images: Sequence[str], masked: str | None) -> None:
        notes, self.record.notes = self.record.notes, []
        if masked:
            notes.append(masked)
            self.session.emit(Notice(masked, warning=True))
        if self._steps and self._told_date != today():
            self._told_date = today()
            notes.append(f"Today is now {self._told_date}.")
        if mode := self._mode_note():
            notes.append(mode)
        text = "\n\n".join([*(f"[{self.session.masker.mask(note)}]" for note in notes), request])
        message = {"role": "user", "content": text.encode(errors="replace").decode()}
        self.record.add_message(message | ({"images": [*images]} if images else {}))

    def _mode_note(self) -> str | None:
        briefed = self._briefed_mode if self._steps else self.session.settings.approve
        return mode_note(self.session, briefed, self.record.messages[self.record.cut.start :])

    def _end(self, turn: Turn, seconds: float) -> None:
        """Whatever the model has claimed, the last word is what really happened."""
        emit, account = self.session.emit, Account.of(turn.changed)
        if turn.error:
            emit(Error(turn.error, interrupted=turn.exit_code == ExitCode.INTERRUPTED))
        if turn.commands_run:
            emit(account)
        workspace, mask = self.session.workspace_on_target, self.session.masker.mask
        changes = [
            {
                key: mask(value) if isinstance(value, str) else value
                for key, value in change.to_json(workspace).items()
            }
            for change in account.changes[:_MOST_LISTED]
        ]
        emit(
            End(
                turn.usage, int(turn.exit_code), seconds, None if EVERYWHERE in account.unwatched else changes
            )
        )
        self._turn = Turn()

    def run_own(self, cmd: str, watcher: Watcher) -> Result:
        """The user's own command: in the same shell, with no guard, and told to the model."""
        session, bash, call_id = self.session, self.session.bash, os.urandom(4).hex()
        self.record.save(Running(call_id, session.mask(cmd), bash.cwd).as_record())
        with session.own_shell.lent(cmd, session.emit) as rest:
            session.learn_secrets()
            ran = session.gate.run_own(rest, watcher, self.record.id)
        output = session.mask(watcher.as_text(ran.stdout + ran.stderr))
        result = Result(call_id, ran.status, ran.exit_code, output, "", ran.cwd, [*ran.notes])
        self.record.on_event(result)
        outcome = f"Exit code {ran.exit_code}, now in {ran.cwd}. Output:\n{output}"
        self.record.add_note(f"I ran this myself: {session.mask(cmd)}\n{outcome}")
        return result

    def compact(self) -> None:
        self.steps().responder.compact(self.record.messages)

    def clear(self) -> None:
        """Start a new conversation in the same shell."""
        self.record.close()
        self.record = ConversationRecord(self.session, None, self.record.first_state)
        self.ids.append(self.record.id)
        self._steps = self._loop = None

    def rewind(self, turns: list[str], *, undo: int, took_files: bool) -> None:
        """`undo` and `took_files` are kept for the redo, which must know what happened to the files."""
        self.record.rewind(turns, undo=undo, took_files=took_files)
        self._steps = self._loop = None

    def redo_rewind(self) -> None:
        self.record.redo_rewind()
        self._steps = self._loop = None

    def switch(self, settings: Config) -> None:
        """Go on with another model. If that cannot be started, nothing changes."""
        endpoint = self._connect(settings)
        self._drop_endpoint()
        self.settings, self._endpoint, self._owns_endpoint = settings, endpoint, True

    def _drop_endpoint(self) -> None:
        if self._endpoint and self._owns_endpoint:
            self._endpoint.close()
        self._endpoint = self._steps = self._loop = None

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Decision):
            self._approved_by = event.by
        # Previewing and saving take a while. Words entered meanwhile hold the call back, unless it has a yes.
        is_pending = isinstance(event, Foreseen) or (
            isinstance(event, Running) and self._approved_by != "user"
        )
        if is_pending and self._inbox.has_words():
            raise Steered
        self.record.on_event(event)
        turn = self._turn
        if isinstance(event, Sent):
            # Not sooner, because both would hold up the request.
            if not turn.steps:
                self.session.expect_changes()
            if self._loop:
                self._loop.start()
        elif isinstance(event, Reply):
            turn.usage.add(event.usage)
            turn.steps += 1
        elif isinstance(event, Running):
            turn.commands_run += 1
        elif isinstance(event, Changed):
            turn.changed.append(event)
        elif isinstance(event, Result) and event.status in ("declined", "denied"):
            turn.exit_code = ExitCode.DECLINED
