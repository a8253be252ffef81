"""`bash-agent gate VERSION`: what `--target` starts on the other machine. See `gate/far/protocol.py`.

It reads no config, `.env` or `BASH_AGENT_*` variable: the settings are those of the user at the near end.
"""

import contextlib
import os
import threading
from argparse import Namespace
from pathlib import Path
from typing import Any

from bash_agent import startup
from bash_agent.app.session import Session
from bash_agent.cancel import Cancel
from bash_agent.config.values import Config
from bash_agent.core import Grant, Judgement
from bash_agent.errors import AgentError, ExitCode, Interrupted, UsageError
from bash_agent.events import Event, Result, Running
from bash_agent.gate.gate import Ticket
from bash_agent.gate.proposal import Action, Effect, Origin, Proposal, Siblings
from bash_agent.gate.question import Answer, BlanketYes
from bash_agent.gate.waiting import NotWaiting
from bash_agent.remote import protocol
from bash_agent.remote.line import Line, Relay, wait_for_leavers
from bash_agent.remote.protocol import Console, Context, JobFacts, StoreFacts, decoded
from bash_agent.remote.stand_ins import FarJob
from bash_agent.shell.bash import Completed
from bash_agent.shell.state import ShellState
from bash_agent.undo.kept import KeptFile
from bash_agent.undo.opening import find_store, launch_folder
from bash_agent.undo.reversal import Outcome
from bash_agent.undo.selection import Selection
from bash_agent.undo.store import NetDiff, Step, UndoStore


def main(args: Namespace) -> int:
    if args.version != [str(protocol.VERSION)] or os.isatty(0):
        raise UsageError(f"This is the far end of --target, and speaks version {protocol.VERSION}.")
    cancel = Cancel()
    cancel.listen_for_signals()
    _FarEnd(args.environment, cancel).serve()
    return ExitCode.OK


class _FarEnd:
    """Each public method but `serve` is the call of its name."""

    def __init__(self, environment: dict[str, str], cancel: Cancel) -> None:
        self._environment, self._cancel = environment, cancel
        self._line = Line(cancel, self._tell_jobs)
        self._relay = Relay(self._line)
        self._opened: Session | None = None
        self._lone_store: UndoStore | None = None
        self._ticket: Ticket | None = None
        self._is_abandoning = False
        self._near_state: ShellState | None = None
        self._near_grants: tuple[Grant, ...] = ()
        self._near_jobs: list[JobFacts] = []
        self._telling = threading.Lock()

    def serve(self) -> None:
        try:
            for call in filter(None, self._line.calls()):
                self._line.is_busy = True
                self._answer(*call)
                self._line.is_busy = self._ticket is not None
        finally:
            self.abandon()
            self.close()

    def _answer(self, name: str, arguments: object, context: object) -> None:
        try:
            given, near = decoded(protocol.CALLS[name][0], arguments), decoded(Context, context)
            was_open = self._opened is not None
            self._follow(near)
            reply = "return", getattr(self, name)(*given)
            if not was_open:
                self._follow(near)
                startup.imports_done()
        except (Exception, Interrupted) as error:
            kind = next(kind for kind, (family, _) in protocol.ERRORS.items() if isinstance(error, family))
            is_worded = isinstance(error, AgentError | OSError)
            reply = "error", [kind, str(error) if is_worded else f"{type(error).__name__}: {error}"]
        self._tell_shell()
        self._line.send(*reply)

    def _follow(self, near: Context) -> None:
        if not (session := self._opened):
            return
        bash, grants = session.bash, session.gate.judge.grants
        if near.state:
            self._near_state = bash.state = near.state
        session.settings.approve = near.approve  # type: ignore[assignment]
        bash.jobs += map(FarJob, range(len(bash.jobs) + 1, near.jobs + 1))
        for grant in {*self._near_grants} - {*near.grants}:
            grants.forget(grant)
        for grant in {*near.grants} - {*self._near_grants}:
            grants.add(grant)
        self._near_grants = near.grants

    def _tell_shell(self) -> None:
        if self._opened and self._near_state and (state := self._opened.bash.state) is not self._near_state:
            if state != self._near_state:
                self._line.send("state", state)
            self._near_state = state
        self._tell_jobs()

    def _tell_jobs(self) -> None:
        with self._telling:
            jobs = [
                JobFacts(
                    job.number, job.cmd, str(job.log_path), job.running, job.escaped, job.moved, job.exit_code
                )
                for job in (self._opened.bash.jobs if self._opened else ())
                if not isinstance(job, FarJob)
            ]
            if jobs != self._near_jobs:
                self._near_jobs = jobs
                self._line.post("jobs", jobs)

    def _emit(self, event: Event) -> None:
        if isinstance(event, Running) and self._is_abandoning:
            raise Interrupted
        if isinstance(event, Result):  # the near end records the state with it
            self._tell_shell()
        if (name := type(event).__name__) in protocol.EVENTS:
            self._line.send("event", [name, event])

    @property
    def _session(self) -> Session:
        assert self._opened
        return self._opened

    @property
    def _store(self) -> UndoStore:
        return self._lone_store or self._session.gate.saving.store

    def open_session(self, settings: dict[str, Any], folder: str, attended: bool) -> StoreFacts:
        wait_for_leavers()
        self._opened = session = Session(
            _config(settings, folder or "."),
            environment=self._environment,
            ask=_asked_at_the_near_end if attended else None,
            emit=self._emit,
            watcher=self._relay,
            cancel=self._cancel,
        )
        workspace = session.gate.workspace
        return StoreFacts(workspace, workspace, str(self._store.kept.recent))

    def open_store(self, settings: dict[str, Any], folder: str | None, search: bool) -> StoreFacts:
        wait_for_leavers()
        chosen = _config(settings, folder)
        self._lone_store, start = find_store(chosen, launch_folder(), search=search)
        return StoreFacts(self._lone_store.workspace, start, str(self._lone_store.kept.recent))

    def prepare(self, action: Action, origin: Origin, siblings: Siblings) -> Proposal | Result:
        return self._session.gate.prepare(action, origin, siblings)

    def waiting(self, origin: Origin) -> Proposal | None:
        return self._session.gate.waiting(origin)

    def withdraw(self, proposal: Proposal) -> None:
        self._session.gate.withdraw(proposal, Interrupted())

    def begin(self, proposal: Proposal, answer: Answer | None, is_blanket: bool) -> Proposal | Result | None:
        step = self._session.gate.begin(proposal, BlanketYes() if is_blanket else answer)
        if not isinstance(step, Ticket):
            return step
        self._ticket = step
        return None

    def abandon(self) -> None:
        """Close the step of a ticket that is not to run."""
        self._is_abandoning = True
        with contextlib.suppress(AgentError, Interrupted):
            self.run(Console(None, False))
        self._is_abandoning = False

    def run(self, console: Console) -> Proposal | Result:
        ticket, self._ticket = self._ticket, None
        if not ticket:
            raise NotWaiting
        self._relay.imitate(console)
        return self._session.gate.run(ticket)

    def run_own(self, cmd: str, console: Console, conversation: str) -> Completed:
        self._relay.imitate(console)
        return self._session.gate.run_own(cmd, self._relay, conversation)

    def look(self, cmd: str) -> str | None:
        return self._session.gate.look(cmd)

    def judgement(self, cmd: str) -> Judgement:
        return self._session.judge(cmd)

    def preview(self, cmd: str, unasked: bool) -> Effect:
        return self._session.preview(cmd, unasked=unasked)

    def why_no_preview(self) -> str | None:
        return self._session.why_no_preview()

    def expect_changes(self) -> None:
        self._session.gate.expect_changes()

    def settle(self) -> None:
        self._session.gate.undo_store()

    def grants(self) -> list[tuple[Grant, bool]]:
        return [*self._session.grants.list()]

    def keep_grant(self, grant: Grant, for_project: bool) -> None:
        self._session.grants.keep(grant, for_project=for_project)

    def revoke_grant(self, grant: Grant) -> None:
        self._session.grants.revoke(grant)

    def stop_job(self, number: int, wait: bool) -> None:
        self._session.bash.jobs[number - 1].stop(wait=wait)

    def close(self) -> None:
        if session := self._opened:
            session.close()
            self._opened = None

    def resolve(self, path: str, base: str) -> str:
        return self._store.resolve(path, base)

    def undo(self, selection: Selection, force: bool, dry_run: bool) -> Outcome:
        return self._store.undo(selection, force=force, dry_run=dry_run)

    def redo(self, selection: Selection, force: bool, dry_run: bool) -> Outcome:
        return self._store.redo(selection, force=force, dry_run=dry_run)

    def steps(self) -> list[Step]:
        return self._store.steps()

    def diff(self, selection: Selection) -> NetDiff:
        return self._store.diff(selection)

    def last_undo(self, conversations: list[str]) -> int:
        return self._store.last_undo(conversations)

    def size(self) -> int:
        return self._store.size()

    def clear(self) -> int:
        return self._store.clear()

    def list_kept(self, under: str) -> list[KeptFile]:
        return [*self._store.kept.list(under)]

    def restore_kept(self, id_ending: str, under: str) -> list[str]:
        return [*self._store.kept.restore(id_ending, under)]

    def clear_kept(self, under: str) -> int:
        return self._store.kept.clear(under)


def _config(settings: dict[str, Any], folder: str | None) -> Config:
    if settings.keys() != {*protocol.SETTINGS}:  # one that is not known here would not hold
        raise UsageError("bash-agent has other settings there. Install the same version on both.")
    return Config(**settings, workspace=Path(folder) if folder else None)


def _asked_at_the_near_end(_question: object) -> Answer:
    """A session takes its `ask` as the sign that somebody can be asked. Only the phases are called here."""
    return Answer("no")
