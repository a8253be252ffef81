"""A model talking to a session, turn by turn.

A turn pauses between two steps when `ask`, or a listener, raises `Paused`. `Conversation.resume` goes on
with it, also in another process.
"""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from bash_agent.app.briefing import mode_note, today
from bash_agent.app.guidance import Guidance
from bash_agent.app.loop_loading import LoopBehind, load_behind
from bash_agent.app.record import ConversationRecord
from bash_agent.app.session import Session
from bash_agent.app.wiring import steps_for
from bash_agent.config.choice import is_embedded
from bash_agent.config.values import Config
from bash_agent.core import Cause, Caveat, Change, Draft, Origin
from bash_agent.errors import INTERRUPTED, AgentError, ExitCode, Interrupted, Paused, Steered
from bash_agent.events import (
    Account,
    Answered,
    Changed,
    Decision,
    End,
    Error,
    Event,
    Foreseen,
    Interjected,
    Message,
    Notice,
    Reply,
    Result,
    Running,
    Sent,
    Start,
    Usage,
    Waiting,
)
from bash_agent.loops.budget import GoOn
from bash_agent.loops.steps import Steps
from bash_agent.model.connect import connect
from bash_agent.model.endpoint import Endpoint
from bash_agent.policy.secrets import NotingMasker
from bash_agent.shell.interfaces import Watcher
from bash_agent.tools.toolsets import tools_for
from bash_agent.transcript.record_file import Record
from bash_agent.wording.changes import change_json
from bash_agent.wording.drafts import note_for_model
from bash_agent.wording.impacts import impact_json

_MOST_LISTED = 1000
_EARLIER_GAPS = "a part of what an earlier command may have done"


@dataclass
class Turn:
    trace_id: str = field(default_factory=lambda: os.urandom(6).hex())
    answer: str = ""
    error: str = ""
    exit_code: int = ExitCode.OK
    usages: list[Usage] = field(default_factory=list)
    """One for each reply."""
    commands_run: int = 0
    changed: list[Changed] = field(default_factory=list)
    hosts: dict[str, None] = field(default_factory=dict)
    drafted_in: str = ""
    """The draft in which its last such command ran."""
    draft: Draft | None = None
    """That draft as the turn leaves it waiting, if it has changes."""
    account: Account | None = None
    """Once it has ended."""
    started: float = field(default_factory=time.monotonic)

    @property
    def usage(self) -> Usage:
        return Usage.total(self.usages)

    @property
    def steps(self) -> int:
        return len(self.usages)

    def note(self, result: Result) -> None:
        self.hosts |= dict.fromkeys(result.hosts)
        self.drafted_in = result.draft or self.drafted_in
        if result.status in ("declined", "denied") or result.refused_by:
            self.exit_code = ExitCode.DECLINED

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
        self,
        session: Session,
        endpoint: Endpoint | None = None,
        inbox: Inbox | None = None,
        *,
        can_pause: bool = False,
        go_on: GoOn | None = None,
    ) -> None:
        """An `endpoint` that is passed in may be shared, and is not closed.

        With `can_pause`, a turn that was cut short is left for `resume`, and a signal that ends the process
        pauses the turn. Otherwise such a turn is over.
        """
        self.session, self.settings = session, session.settings
        tools_for(self.settings)  # a mistake in the config is reported before the first request
        self.record = ConversationRecord(session, self.settings.resume, is_paused=can_pause)
        self._can_pause, self._go_on = can_pause, go_on
        self.ids = [self.record.id]
        """With those before each `start_over`, whose steps are still this user's to undo."""
        self._endpoint, self._owns_endpoint = endpoint, endpoint is None
        self._steps: Steps | None = None
        self._loop: LoopBehind | None = None
        self._turn = Turn()
        self._told_date = today()
        self._briefed_mode = self.settings.approve
        self._inbox = inbox or Inbox()
        self._approved_by = ""
        self.guidance = Guidance(session, lambda: self.record.loaded, lambda *it: self.record.add_loaded(*it))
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
            return self.record.tokens(), self.settings.context_window
        return self._steps.responder.context.tokens(self.record.messages), self._endpoint.window

    @property
    def usages(self) -> list[Usage]:
        """Of each reply in the conversation, with what was rewound."""
        return [Usage(**reply["usage"]) for reply in self.record.saved("reply")]

    def connect(self) -> Endpoint:
        """Sends nothing, but starts the embedded model."""
        self._endpoint = self._endpoint or self._connect(self.settings)
        return self._endpoint

    def _connect(self, settings: Config) -> Endpoint:
        if is_embedded(settings.model):
            load_behind(settings.loop)
        return connect(settings, self.session.emit, self.session.cancel)

    def steps(self) -> Steps:
        if self._steps is None:
            endpoint, record = self.connect(), self.record
            self._steps = steps_for(
                self.session,
                endpoint,
                lambda call_id: Origin(call_id, record.trace_id, record.id),
                record=record.add_message,
                cut=record.cut,
                on_cut=record.add_cut,
                is_steered=self._inbox.has_words,
                go_on=self._go_on,
                guidance=self.guidance,
            )
            self._told_date, self._briefed_mode = today(), self.session.settings.approve
            record.save({"type": "system", "text": self._steps.responder.prompt.system})
        return self._steps

    def turn(self, request: str | None, images: Sequence[str] = (), *, is_planned: bool = False) -> Turn:
        """Answer `request`, or with None go on with the last one. Failures are events, not exceptions.

        One that `is_planned` is drafted, whatever the mode.
        """
        settings, mode = self.session.settings, self.session.settings.approve
        is_planned |= request is None and any(
            each.get("is_planned") for each in self.record.saved("start")[-1:]
        )
        settings.approve = "draft" if is_planned else mode
        try:
            return self._new_turn(request, images, is_planned)
        finally:
            if is_planned and settings.approve == "draft":
                settings.approve = mode

    def _new_turn(self, request: str | None, images: Sequence[str], is_planned: bool) -> Turn:
        session, record = self.session, self.record
        self.follow_drafts()
        self._turn = turn = Turn()
        session.learn_secrets()
        masks = session.masker.noting()
        shown = "(the last one again)" if request is None else masks.mask(request)
        session.emit(Start(turn.trace_id, record.id, self.model, session.bash.cwd, shown, is_planned))
        if request is not None:
            self._add_request(shown, images, masks)
        elif self._mode_note():
            self._add_request("Go on with my last request.", (), masks)
        return self._work(turn, is_resumed=False)

    def follow_drafts(self) -> None:
        """Have the shell and the model follow what was applied or discarded, here or in another process."""
        for name, picked in (drafts := self.record.open_drafts()).items():
            try:
                draft = self.session.drafts.summary(name)
            except AgentError:  # another machine may be out of reach for now
                continue
            if not draft.ending and len(draft.picked) == picked:
                continue
            is_known = bool(draft.workspace)  # one that changed no file leaves no trace
            if is_known and draft.ending == "discarded":
                self.record.take_back_shell(name)
            if is_known:
                self.record.add_note(note_for_model(draft, picked, is_latest=name == [*drafts][-1]))
            self.record.save(
                {"type": "draft", "draft": name, "ending": draft.ending, "picked": len(draft.picked)}
            )

    def resume(self) -> Turn:
        """Go on with the turn that was paused. If it has ended meanwhile, nothing is done again."""
        self.record.trace_id = self.record.saved("start")[-1]["trace_id"]
        self._turn = turn = self._turn_so_far()
        if ends := self._of_this_turn("end"):
            turn.draft = self._waiting_draft(turn)
            turn.exit_code, turn.account = ends[0]["exit_code"], self._account(turn.changed)
            return turn
        return self._work(turn, is_resumed=True)

    def _work(self, turn: Turn, *, is_resumed: bool) -> Turn:
        record = self.record
        try:
            with turn.noting_failure():
                if not is_resumed or record.messages[-1]["role"] != "assistant" or record.open_calls():
                    self._run_until_answered(is_resumed)
                if not (is_resumed and self._of_this_turn("answer")):
                    turn.answer = record.messages[-1]["content"]
                    self.session.emit(Answered(turn.answer, turn.commands_run))
        except Paused:
            raise
        except BaseException:
            record.answer_open_calls(keep_unstarted=self._can_pause)
            raise
        self._end(turn)
        return turn

    def _run_until_answered(self, is_resumed: bool) -> None:
        """Words from the user end a run between two steps, and the next run starts with them."""
        self.session.emit(Waiting("Thinking"))
        steps_taken = 0
        while True:
            try:
                return self._run_loop(is_resumed, steps_taken)
            except Steered:
                # Only the user's words start the count anew.
                is_heard = self._inbox.has_words()
                steps_taken = self._steps.budget.steps_taken if self._steps and not is_heard else 0
                self._hear_inbox()
                is_resumed = False
            except Interrupted:
                if self._can_pause and self.session.cancel.exit_signal:
                    raise Paused from None
                raise

    def _run_loop(self, is_resumed: bool, steps_taken: int) -> None:
        self.session.cancel.check()
        if self.session.toolbox.has_changed:
            self._steps = self._loop = None
        steps, messages = self.steps(), self.record.messages
        steps.budget.start(sum(usage.cost or 0 for usage in self._turn.usages))
        steps.budget.steps_taken = steps_taken
        if is_resumed:
            for record in self._of_this_turn("result"):
                steps.note_result(Result.from_record(record))
            steps.take_up(messages, self._refusal())
        else:
            steps.start_afresh()
        self._loop = self._loop or LoopBehind(self.settings.loop, steps)
        if not self._loop.is_ready:
            # The loop loads while the model thinks, and takes over at the first call.
            if not steps.think(messages).message.get("tool_calls"):
                return
            self.session.emit(Waiting("Thinking"))
        self._loop.run(messages)

    def _of_this_turn(self, kind: str) -> list[Record]:
        return [each for each in self.record.saved(kind) if each["trace_id"] == self.record.trace_id]

    def _refusal(self) -> Cause | None:
        """Why an earlier call of the latest reply did not run."""
        replies = (each for each in reversed(self.record.messages) if each["role"] == "assistant")
        reply: Message = next(replies, {})
        calls = {call["id"] for call in reply.get("tool_calls", ())}
        results = (Result.from_record(each) for each in self._of_this_turn("result") if each["id"] in calls)
        causes = [cause for each in results if (cause := each.cause or each.refused_by)]
        return "user" if "user" in causes else next(reversed(causes), None)

    def _turn_so_far(self) -> Turn:
        runs, results = self._of_this_turn("running"), self._of_this_turn("result")
        turn = Turn(self.record.trace_id, commands_run=len(runs))
        turn.answer = "".join(each["text"] for each in self._of_this_turn("answer")[:1])
        turn.error = "".join(each["message"] for each in self._of_this_turn("error")[:1])
        for reply in self._of_this_turn("reply"):
            turn.usages.append(Usage(**reply["usage"]))
        for result in results:
            turn.note(Result.from_record(result))
        if writers := {each["id"] for each in runs if not each["read_only"]}:
            # A run with no result was rolled back. One with no account of its changes went unwatched.
            is_blind = any(
                each["id"] in writers and each["error"] is None and not each["changes"] for each in results
            ) or any(each["status"] == "unknown" for each in results)
            store = self.session.undo_store
            own = (step for step in store.steps() if step.turn == turn.trace_id)
            turn.changed = [
                Changed(store.workspace, step.changes, step.number, impacts=step.impacts) for step in own
            ]
            has_gaps = any(each.get("changes") and not each.get("is_fully_watched") for each in results)
            unwatched = [Caveat("message", (_EARLIER_GAPS,))] if has_gaps else []
            turn.changed.append(Changed(store.workspace, unwatched=unwatched, is_blind=is_blind))
        return turn

    def _hear_inbox(self) -> None:
        self.session.learn_secrets()
        while self._inbox.has_words():
            (text, images), masks = self._inbox.take(), self.session.masker.noting()
            self.session.emit(Interjected(shown := masks.mask(text)))
            self._add_request(shown, images, masks)

    def _add_request(self, request: str, images: Sequence[str], masks: NotingMasker) -> None:
        request = self.guidance.with_skill(request)
        notes, self.record.notes = [*self.record.notes, *self.session.take_job_news()], []
        notes += self.guidance.take_news()
        if masked := masks.note():
            notes.append(str(masks.for_model()))
            self.session.emit(Notice(masked, warning=True))
        if self._steps and self._told_date != today():
            self._told_date = today()
            notes.append(f"Today is now {self._told_date}.")
        if mode := self._mode_note():
            notes.append(mode)
        text = "\n\n".join([*(f"[{self.session.masker.mask(note)}]" for note in notes), request])
        message: Message = {"role": "user", "content": text.encode(errors="replace").decode()}
        message |= {"images": [*images]} if images else {}
        self.record.add_message(message, self.session.settings.approve if mode else None)

    def _mode_note(self) -> str | None:
        briefed = self._briefed_mode if self._steps else self.session.settings.approve
        return mode_note(self.session, self.record.told_mode or briefed, bool(self.record.open_drafts()))

    def _end(self, turn: Turn) -> None:
        """Whatever the model has claimed, the last word is what really happened."""
        for call_id in self.record.open_calls() if self._can_pause else ():
            if proposal := self.record.waiting(call_id):
                self.session.gate.withdraw(proposal, Interrupted())
        self.record.answer_open_calls()
        self.session.tell_of_ended_jobs()
        self.follow_drafts()
        turn.draft = self._waiting_draft(turn)
        emit, mask, account = self.session.emit, self.session.masker.mask, self._account(turn.changed)
        turn.account = account
        if turn.error:
            emit(Error(turn.error, interrupted=turn.exit_code == ExitCode.INTERRUPTED))
        if turn.commands_run or turn.changed:
            emit(account)

        def listed(changes: Sequence[Change]) -> list[dict[str, object]]:
            entries = (change_json(change, account.workspace) for change in changes[:_MOST_LISTED])
            return [
                {key: mask(it) if isinstance(it, str) else it for key, it in each.items()} for each in entries
            ]

        changes, seconds = (
            None if account.is_blind else listed(account.changes),
            time.monotonic() - turn.started,
        )
        end = End(turn.usage, int(turn.exit_code), seconds, changes, [*turn.hosts])
        end.draft = {"id": turn.draft.id, "changes": listed(turn.draft.changes)} if turn.draft else None
        end.beyond = [*map(impact_json, account.impacts)]
        emit(end)
        self._turn = Turn()

    def _waiting_draft(self, turn: Turn) -> Draft | None:
        try:
            if not turn.drafted_in or self.session.drafts.summary(turn.drafted_in).ending:
                return None
            return draft if (draft := self.session.drafts.read(turn.drafted_in)).changes else None
        except (AgentError, Interrupted) as error:
            self.session.emit(
                Notice(f"Draft {turn.drafted_in} waits, but cannot be shown now. {error}", True)
            )
            return None

    def _account(self, actions: list[Changed]) -> Account:
        changes, workspace, waiting = self._net_changes(actions), self.session.workspace_on_target, None
        with contextlib.suppress(AgentError, Interrupted):
            waiting = self.session.drafts.find("", self.record.id, workspace) if changes else None
        return Account(
            workspace,
            changes,
            unwatched=[*dict.fromkeys(place for action in actions for place in action.unwatched)],
            is_blind=any(action.is_blind for action in actions),
            jobs=[action.job for action in actions if action.job],
            held=sum(action.held for action in actions),
            hosts=[*self._turn.hosts],
            draft=self._turn.draft,
            is_behind_draft=bool(waiting),
            impacts=[each for action in actions for each in action.impacts],
        )

    def _net_changes(self, actions: list[Changed]) -> list[Change]:
        if sum(1 for action in actions if action.step) > 1:
            with contextlib.suppress(AgentError, Interrupted):
                store = self.session.undo_store  # first, since it adds what jobs have changed to `actions`
                return store.net_changes([action.step for action in actions if action.step])
        # If the store cannot tell what came of them together, each one's changes are still true.
        return [change for action in actions for change in action.changes]

    def run_own(self, cmd: str, watcher: Watcher) -> Result:
        """The user's own command: in the same shell, with no guard, and told to the model."""
        session, bash, call_id = self.session, self.session.bash, os.urandom(4).hex()
        self.follow_drafts()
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

    def compact(self, guidance: str = "") -> None:
        self.steps().responder.compact(self.record.messages, self.session.mask(guidance))

    def start_over(self, resume: str | None = None) -> None:
        """A new conversation in the same shell, or a saved one with its shell's state."""
        ended, self.record = self.record, ConversationRecord(self.session, resume, self.record.first_state)
        ended.close()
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
        self.guidance.hear(event)
        turn = self._turn
        if isinstance(event, Sent):
            # Not sooner, because both would hold up the request.
            if not turn.steps:
                self.session.expect_changes()
            if self._loop:
                self._loop.start()
        elif isinstance(event, Reply):
            turn.usages.append(event.usage)
        elif isinstance(event, Running):
            turn.commands_run += 1
        elif isinstance(event, Changed) and not event.is_drafted:
            turn.changed.append(event)
        elif isinstance(event, Result):
            turn.note(event)
