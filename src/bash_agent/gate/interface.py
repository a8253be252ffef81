"""What a gate does, and what it is given.

    prepare(request)         ->  a Proposal, or the Result of a denial
    begin(proposal, answer)  ->  a Ticket, a new Proposal to ask about, or the Result of a refusal
    ticket.run()             ->  the Result, or a new Proposal if the sandbox or undo stopped it

A confined command that waits for a host gives a Proposal that `is_held`, whose Ticket goes on with the same
run. Whatever else the gate is given meanwhile interrupts that command.

Otherwise nothing is locked between `prepare` and `begin`, and the process may end. Every action that is
announced gets exactly one `Result` event, also when a phase raises.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from bash_agent import events
from bash_agent.cancel import Cancel
from bash_agent.config.values import Config
from bash_agent.core import Answer, Effect, Grant, Judgement, Origin, Proposal, Request
from bash_agent.drafts.store import Drafts
from bash_agent.errors import AgentError
from bash_agent.events import Emit, Notice, Result, Status
from bash_agent.policy.secrets import Masker, masker_for
from bash_agent.shell.bash import Bash, Completed
from bash_agent.shell.interfaces import Watcher
from bash_agent.undo.store import Undo

_UNATTENDED_SECONDS = 120


class NotWaiting(AgentError):
    def __init__(self) -> None:
        super().__init__("That question is no longer open, so the answer changed nothing.")


class ToolReturn(NamedTuple):
    """What a call gave back, whose text is to be shown and bounded like a command's output."""

    status: Status
    exit_code: int | None
    text: str
    note: str = ""


Invoke = Callable[[], str | ToolReturn]
"""Carries out a call that is not a command, and returns its result."""


class Ticket:
    """Leave to run one action, once. The shell is reserved for it, so run it at once."""

    def __init__(self, run: Callable[[Invoke | None], Result | Proposal]) -> None:
        self._unused = [run]

    def run(self, invoke: Invoke | None = None) -> Result | Proposal:
        """`invoke` carries out an action that is not a command."""
        if not self._unused:
            raise NotWaiting
        return self._unused.pop()(invoke)


class GrantList(Protocol):
    """What the user has allowed, as `policy.grants.Grants` has it."""

    def list(self) -> Sequence[tuple[Grant, bool]]: ...

    def add(self, grant: Grant) -> None: ...

    def keep(self, grant: Grant, *, for_project: bool = False) -> None: ...

    def revoke(self, grant: Grant) -> None: ...


class Gate(Protocol):
    """Any thread may call it."""

    workspace: str
    """On the machine where commands run."""
    protects_files: bool
    """False for a machine on which commands can be judged, but not previewed, confined or undone."""

    def prepare(self, request: Request) -> Proposal | Result:
        """Judge and preview. The proposal then waits until it is begun or withdrawn."""

    def begin(self, proposal: Proposal, answer: Answer | None) -> Ticket | Proposal | Result:
        """Without an `answer`, only the proposal's rule can approve. Raises `NotWaiting` the second time."""

    def waiting(self, origin: Origin) -> Proposal | None:
        """The open proposal for a call, also one that an earlier process prepared."""

    def withdraw(self, proposal: Proposal, error: BaseException) -> None:
        """Close a proposal whose question ended in `error` instead of an answer."""

    # What needs no approval.

    def judgement(self, cmd: str) -> Judgement: ...

    def preview(self, cmd: str, unasked: bool = False) -> Effect:
        """Whatever its verdict, short of a denial. One that nobody is asked about cannot read secrets."""

    def why_no_preview(self) -> str | None: ...

    def look(self, cmd: str) -> str | None:
        """For the agent's own questions to the system: stdout, if the guard finds that `cmd` only reads."""

    def run_own(self, cmd: str, watcher: Watcher, conversation: str = "") -> Completed:
        """The user's own command, with no guard and no undo."""

    # What it keeps.

    @property
    def grants(self) -> GrantList: ...

    def undo_store(self) -> Undo:
        """With what background jobs have changed until now."""

    def drafts(self) -> Drafts:
        """Applying or discarding one first ends this gate's jobs in it."""

    def why_no_draft(self) -> str | None: ...

    def add_folder(self, written: str, for_project: bool) -> str:
        """Let confined commands change it. Returns a sentence for the user."""

    def expect_changes(self) -> None:
        """Do now, on a thread, what the first command would wait for."""

    def close(self) -> None:
        """Ends all that is left in the sandbox."""


class GateContext:
    """The shell that a gate stands before, and its ties to a front end. All the gate's parts share it."""

    def __init__(
        self,
        bash: Bash,
        settings: Config,
        workspace: Path,
        *,
        attended: bool,
        masker: Masker | None = None,
        withheld: Collection[str] = (),
        emit: Emit = events.ignore,
        watcher: Watcher | None = None,
        cancel: Cancel | None = None,
        slots: threading.Semaphore | None = None,
    ) -> None:
        """`attended` says that somebody can be asked, and `withheld` names the variables that commands are
        not given. `slots` limits how many gates work at once."""
        self.bash, self.settings, self.workspace = bash, settings, os.path.realpath(workspace)
        self.attended, self.withheld, self.emit = attended, withheld, emit
        self.masker = masker or masker_for(settings)
        self.watcher, self.cancel = watcher or Watcher(), cancel or Cancel()
        self._slots, self._lock = slots or contextlib.nullcontext(), threading.Lock()

    def time_limit(self, asked: float | None = None) -> float | None:
        """The seconds that a command gets. The user's own limit is the most that can be `asked` for."""
        if ceiling := self.settings.timeout:
            return min(asked or ceiling, ceiling)
        return asked or (_UNATTENDED_SECONDS if self.watcher.keyboard is None else None)

    def learn_secrets(self) -> None:
        """Mask the values of secret variables from now on."""
        self.masker.learn(self.bash.state.values())

    def reserve(self) -> contextlib.ExitStack:
        """The shell is the caller's until that is closed."""
        with contextlib.ExitStack() as reservation:
            reservation.enter_context(self._lock)
            reservation.enter_context(self._slots)
            self.learn_secrets()  # also starts the shell, before anything is proposed
            return reservation.pop_all()

    def if_idle(self, work: Callable[[], object]) -> None:
        if self._lock.acquire(blocking=False):
            try:
                work()
            finally:
                self._lock.release()


def close_shell(bash: Bash, gate: Gate | None, emit: Emit) -> None:
    kept = [job for job in bash.jobs if job.running and job.is_kept]
    running = [job for job in bash.jobs if job.running and not job.is_kept]
    bash.stop_jobs()  # before the sandbox goes, so that they can end in good order
    if gate:
        gate.close()
    bash.close()
    for job in running:
        lives_on = job.escaped and not job.is_confined  # the sandbox has ended all inside it
        fate = "has detached itself, and keeps running" if lives_on else "was stopped"
        emit(Notice(f"Background job {job.number} {fate}."))
    for job in kept:
        emit(Notice(f"Background job {job.number} (PID {job.pid}) keeps running. Its log ends here."))
