"""The gate's phases in a row, for callers that can wait for the answer."""

import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from bash_agent.config.values import Config
from bash_agent.core import DEFAULT_OUTPUT_BYTES, Action, Answer, Origin, Proposal, Request
from bash_agent.errors import AgentError, Interrupted
from bash_agent.events import Result
from bash_agent.gate.interface import Gate, GateContext, Invoke, Ticket
from bash_agent.gate.question import Ask, Explain, Question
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
        turn: "threading.RLock | None" = None,
        resumes_elsewhere: bool = False,
    ) -> None:
        """All that share a `gate` share its `turn`. With `resumes_elsewhere`, no command outlasts a pause."""
        self._resumes_elsewhere = resumes_elsewhere
        if gate is None:
            from bash_agent.config.settings import Settings  # noqa: PLC0415 - pydantic-settings takes 180 ms

            settings = settings or Settings()
            workspace = Path(os.path.expanduser(settings.workspace or bash.first_folder))
            gate = open_gate(GateContext(bash, settings, workspace, attended=ask is not None))
        self._output_bytes = (settings.max_output if settings else None) or DEFAULT_OUTPUT_BYTES
        self._gate, self._ask, self._explain = gate, ask, explain
        self._one_question_at_a_time, self._turn = threading.RLock(), turn or threading.RLock()

    def exec_bash_command(self, cmd: str) -> dict[str, Any]:
        """Run a bash command and return its stdout, stderr, exit code and the current folder."""
        return replace(self.execute(cmd), changes=None).for_model()

    def execute(self, cmd: str) -> Result:
        return self.carry_out(self.request(cmd, Origin(os.urandom(4).hex())), resumable=False)

    def request(self, cmd: str, origin: Origin) -> Request:
        return Request(Action.bash(cmd), origin, output_bytes=self._output_bytes)

    def carry_out(self, request: Request, invoke: Invoke | None = None, *, resumable: bool = True) -> Result:
        """If `resumable`, a question that `ask` leaves by an exception is taken up on the next try."""
        step: Proposal | Result | None = self._resumed(request) if resumable else None
        with self._turn:
            step = step or self._gate.prepare(request)
        while isinstance(step, Proposal):
            answer = None if step.rule else self._answer(step, resumable=resumable)
            with self._turn:  # or another thread's command would interrupt one that is held
                step = self._begin(step, answer, invoke)
                while isinstance(step, Proposal) and step.is_held:
                    step = self._begin(step, self._answer(step, resumable=resumable), invoke)
        return step

    def _begin(self, proposal: Proposal, answer: Answer | None, invoke: Invoke | None) -> Proposal | Result:
        step = self._gate.begin(proposal, answer)
        return step.run(invoke) if isinstance(step, Ticket) else step

    def _resumed(self, request: Request) -> Proposal | None:
        """The proposal at which an earlier try left, as LangGraph's `interrupt` does."""
        if self._ask is None or not (waiting := self._gate.waiting(request.origin)):
            return None
        if waiting.request.action != request.action:
            self._gate.withdraw(waiting, _SUPERSEDED)
            return None
        # LangGraph replays every answer from the first. Those already acted on must not answer this one.
        for _ in range(waiting.request.answers):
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
            elif proposal.is_held and self._resumes_elsewhere and not proposal.effect.is_drafted:
                with self._turn:
                    self._begin(proposal, Answer("later"), None)
            raise
