"""The gate's phases in a row, for callers that can wait for the answer."""

import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from bash_agent.config.values import Config
from bash_agent.errors import AgentError, Interrupted
from bash_agent.events import Result
from bash_agent.gate.gate import Gate, Ticket
from bash_agent.gate.invoke import Invoke
from bash_agent.gate.proposal import Action, Origin, Proposal, Siblings
from bash_agent.gate.question import Answer, Ask, Explain, Question
from bash_agent.remote.opening import open_gate
from bash_agent.shell.bash import Bash

_SUPERSEDED = AgentError("The call was changed while its question waited.")


class ExecOnConfirm:
    """Wraps `bash` so that nothing runs without the approval its verdict needs.

    `ask` is called, and waited for, whenever a person must decide. Without it such commands are declined.
    """

    def __init__(
        self,
        bash: Bash,
        ask: Ask | None = None,
        settings: Config | None = None,
        *,
        gate: Gate | None = None,
        explain: Explain | None = None,
    ) -> None:
        if gate is None:
            from bash_agent.config.settings import Settings

            settings = settings or Settings()
            workspace = Path(os.path.expanduser(settings.workspace or bash.first_folder))
            gate = open_gate(bash, settings, workspace, attended=ask is not None)
        self._gate, self._ask, self._explain = gate, ask, explain
        self._one_question_at_a_time = threading.RLock()

    def exec_bash_command(self, cmd: str) -> dict[str, Any]:
        """Run a bash command and return its stdout, stderr, exit code and the current folder."""
        return replace(self.execute(cmd), changes=None).for_model()

    def execute(self, cmd: str) -> Result:
        return self.carry_out(Action.bash(cmd))

    def carry_out(
        self,
        action: Action,
        origin: Origin | None = None,
        invoke: Invoke | None = None,
        siblings: Siblings | None = None,
    ) -> Result:
        """With an `origin`, a question that `ask` leaves by an exception is taken up on the next try."""
        resumed = self._resumed(action, origin) if origin else None
        step: Ticket | Proposal | Result
        step = resumed or self._gate.prepare(
            action, origin or Origin(os.urandom(4).hex()), siblings or Siblings()
        )
        while not isinstance(step, Result):
            if isinstance(step, Ticket):
                step = self._gate.run(step, invoke)
            else:
                step = self._gate.begin(
                    step, None if step.rule else self._answer(step, resumable=bool(origin))
                )
        return step

    def _resumed(self, action: Action, origin: Origin) -> Proposal | None:
        """The proposal at which an earlier try left, as LangGraph's `interrupt` does."""
        if self._ask is None or not (waiting := self._gate.waiting(origin)):
            return None
        if waiting.action != action:
            self._gate.withdraw(waiting, _SUPERSEDED)
            return None
        # LangGraph replays every answer from the first. Those already acted on must not answer this one.
        for _ in range(waiting.answers):
            self._answer(waiting, resumable=True)
        return waiting

    def _answer(self, proposal: Proposal, *, resumable: bool) -> Answer | None:
        if self._ask is None:
            return None
        try:
            with self._one_question_at_a_time:
                return self._ask(Question(proposal, self._explain))
        except BaseException as error:
            if not resumable or isinstance(error, Interrupted | KeyboardInterrupt | AgentError):
                self._gate.withdraw(proposal, error)
            raise
