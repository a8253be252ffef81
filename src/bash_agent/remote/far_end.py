"""`bash-agent gate VERSION`: what `--target` starts on the other machine. See `protocol`.

It reads no config, `.env` or `BASH_AGENT_*` variable: the settings are those of the user at the near end.
"""

import contextlib
import os
import threading
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

from bash_agent import startup
from bash_agent.cancel import Cancel
from bash_agent.config.values import FAR_SETTINGS, Config, workspace_of
from bash_agent.core import (
    Answer,
    BlanketYes,
    Change,
    Draft,
    Effect,
    Grant,
    Judgement,
    Origin,
    Proposal,
    Request,
)
from bash_agent.drafts.applying import Applied
from bash_agent.drafts.store import DraftStore, open_drafts
from bash_agent.errors import AgentError, ExitCode, Interrupted, UsageError
from bash_agent.events import Event, Result, Running
from bash_agent.gate.interface import GateContext, NotWaiting, Ticket, close_shell
from bash_agent.gate.local import LocalGate
from bash_agent.policy.secrets import without_keys
from bash_agent.remote import protocol
from bash_agent.remote.line import Line, Relay, wait_for_disconnected_gates
from bash_agent.remote.protocol import Console, Context, JobFacts, StoreFacts, decoded
from bash_agent.remote.proxies import FarJob
from bash_agent.shell.bash import Bash, Completed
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


class _Opened(NamedTuple):
    context: GateContext
    gate: LocalGate


class _FarEnd:
    """Each public method but `serve` is the call of its name."""

    def __init__(self, environment: dict[str, str], cancel: Cancel) -> None:
        self._environment, self._cancel = environment, cancel
        self._line = Line(cancel, self._tell_jobs)
        self._relay = Relay(self._line)
        self._opened: _Opened | None = None
        self._lone_store: UndoStore | None = None
        self._lone_drafts: DraftStore | None = None
        self._ticket: Ticket | None = None
        self._is_abandoning = self._is_held = False
        self._near_state: ShellState | None = None
        self._near_grants: tuple[Grant, ...] = ()
        self._near_jobs: list[JobFacts] = []
        self._telling = threading.Lock()

    def serve(self) -> None:
        try:
            for call in filter(None, self._line.calls()):
                self._line.is_busy = True
                self._answer(*call)
                self._line.is_busy = self._ticket is not None or self._is_held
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
        if not self._opened:
            return
        context, gate = self._opened
        bash, grants = context.bash, gate.grants
        if near.state:
            self._near_state = bash.state = near.state
        context.settings.approve = near.approve  # type: ignore[assignment]
        bash.jobs += map(FarJob, range(len(bash.jobs) + 1, near.jobs + 1))
        for grant in {*self._near_grants} - {*near.grants}:
            grants.forget(grant)
        for grant in {*near.grants} - {*self._near_grants}:
            grants.add(grant)
        self._near_grants = near.grants

    def _tell_shell(self) -> None:
        if (
            self._opened
            and self._near_state
            and (state := self._opened.context.bash.state) is not self._near_state
        ):
            if state != self._near_state:
                self._line.send("state", state)
            self._near_state = state
        self._tell_jobs()

    def _tell_jobs(self) -> None:
        with self._telling:
            jobs = [
                JobFacts(
                    job.number,
                    job.cmd,
                    str(job.log_path),
                    job.running,
                    job.escaped,
                    job.is_kept,
                    job.is_confined,
                    job.pid,
                    tuple(job.ends),
                )
                for job in (self._opened.context.bash.jobs if self._opened else ())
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
    def _gate(self) -> LocalGate:
        assert self._opened
        return self._opened.gate

    @property
    def _store(self) -> UndoStore:
        return self._lone_store or self._gate.saving.store

    @property
    def _drafts(self) -> DraftStore:
        return self._lone_drafts or self._gate.drafts()

    def open_session(self, settings: dict[str, Any], folder: str, attended: bool) -> StoreFacts:
        wait_for_disconnected_gates()
        config = _config(settings, folder or ".")
        workspace = workspace_of(config)
        environment, withheld = without_keys(self._environment, config.secrets(), config.reveal)
        with contextlib.ExitStack() as opening:
            bash = opening.enter_context(
                Bash(cwd=workspace, env=environment, attended=attended, keep_jobs=config.keep_jobs)
            )
            context = GateContext(
                bash,
                config,
                workspace,
                attended=attended,
                withheld=withheld,
                emit=self._emit,
                watcher=self._relay,
                cancel=self._cancel,
            )
            self._opened = _Opened(context, LocalGate(context))
            opening.pop_all()
        return StoreFacts(context.workspace, context.workspace, str(self._store.kept.recent))

    def open_store(self, settings: dict[str, Any], folder: str | None, search: bool) -> StoreFacts:
        wait_for_disconnected_gates()
        chosen = _config(settings, folder)
        self._lone_store, start = find_store(chosen, launch_folder(), search=search)
        self._lone_drafts = open_drafts(chosen)
        return StoreFacts(self._lone_store.workspace, start, str(self._lone_store.kept.recent))

    def prepare(self, request: Request) -> Proposal | Result:
        return self._gate.prepare(request)

    def waiting(self, origin: Origin) -> Proposal | None:
        return self._gate.waiting(origin)

    def withdraw(self, proposal: Proposal) -> None:
        self._is_held = False
        self._gate.withdraw(proposal, Interrupted())

    def begin(self, proposal: Proposal, answer: Answer | None, is_blanket: bool) -> Proposal | Result | None:
        step = self._gate.begin(proposal, BlanketYes() if is_blanket else answer)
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
        step = ticket.run()
        self._is_held = isinstance(step, Proposal) and step.is_held
        return step

    def run_own(self, cmd: str, console: Console, conversation: str) -> Completed:
        self._relay.imitate(console)
        return self._gate.run_own(cmd, self._relay, conversation)

    def look(self, cmd: str) -> str | None:
        return self._gate.look(cmd)

    def judgement(self, cmd: str) -> Judgement:
        return self._gate.judgement(cmd)

    def preview(self, cmd: str, unasked: bool) -> Effect:
        return self._gate.preview(cmd, unasked)

    def why_no_preview(self) -> str | None:
        return self._gate.why_no_preview()

    def why_no_draft(self) -> str | None:
        return self._gate.why_no_draft()

    def add_folder(self, written: str, for_project: bool) -> str:
        return self._gate.add_folder(written, for_project)

    def expect_changes(self) -> None:
        self._gate.expect_changes()

    def settle(self) -> None:
        self._gate.undo_store()

    def grants(self) -> list[tuple[Grant, bool]]:
        return [*self._gate.grants.list()]

    def keep_grant(self, grant: Grant, for_project: bool) -> None:
        self._gate.grants.keep(grant, for_project=for_project)

    def revoke_grant(self, grant: Grant) -> None:
        self._gate.grants.revoke(grant)

    def stop_job(self, number: int, wait: bool) -> None:
        assert self._opened
        self._opened.context.bash.jobs[number - 1].stop(wait=wait)

    def close(self) -> None:
        if self._opened:
            close_shell(self._opened.context.bash, self._gate, self._emit)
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

    def net_changes(self, numbers: list[int]) -> list[Change]:
        return self._store.net_changes(numbers)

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

    def waiting_drafts(self) -> list[Draft]:
        return self._drafts.waiting()

    def find_draft(self, name: str, conversation: str, folder: str) -> str | None:
        return self._drafts.find(name, conversation, folder)

    def draft_summary(self, draft: str) -> Draft:
        return self._drafts.summary(draft)

    def read_draft(self, draft: str, with_diffs: bool) -> Draft:
        return self._drafts.read(draft, with_diffs)

    def apply_draft(self, draft: str, only: list[str], force: bool, stamp: str) -> Applied:
        return self._drafts.apply(draft, only, force, stamp)

    def discard_draft(self, draft: str) -> None:
        self._drafts.discard(draft)


def _config(settings: dict[str, Any], folder: str | None) -> Config:
    if settings.keys() != {*FAR_SETTINGS}:  # one that is not known here would not hold
        raise UsageError("bash-agent has other settings there. Install the same version on both.")
    return Config(**settings, workspace=Path(folder) if folder else None)
