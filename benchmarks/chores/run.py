"""Carry out one chore through the agent, in a scratch folder with a scratch home, inside the sandbox."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from bash_agent.app import Conversation, Session
from bash_agent.config.settings import Settings
from bash_agent.errors import AgentError
from bash_agent.events import Event, Proposed
from bash_agent.model.endpoint import Endpoint
from bash_agent.tools.question import Answer, Question
from benchmarks.chores.chore import Chore, Outcome, read_tree

MODES = ("ask", "reads", "safe", "all")
_COMMAND_SECONDS = 20


@dataclass
class Attempt:
    passed: bool = False
    answer: str = ""
    error: str = ""
    steps: int = 0
    tokens: int = 0
    commands: list[str] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)

    def approve(self, question: Question) -> Answer:
        """Never `always`, which would hide later questions."""
        self.questions.append(question)
        return Answer(question.approvals[0])

    def observe(self, event: Event) -> None:
        if isinstance(event, Proposed):
            self.commands.append(event.cmd)


@dataclass(frozen=True)
class Score:
    chore: Chore
    attempt: Attempt
    replays: dict[str, Attempt]
    """The attempt's commands, run afresh under each mode. A model asked again might choose others."""


Solver = Callable[[Chore, Session, Attempt], None]


def by_reference(chore: Chore, session: Session, attempt: Attempt) -> None:
    _replaying([cmd for request in chore.requests for cmd in request.reference])(chore, session, attempt)


def by_model(endpoint: Endpoint) -> Solver:
    def solve(chore: Chore, session: Session, attempt: Attempt) -> None:
        with closing(Conversation(session, endpoint)) as conversation:
            for request in chore.requests:
                turn = conversation.turn(request.text)
                attempt.answer = turn.answer
                attempt.error = attempt.error or turn.error
                attempt.steps += turn.steps
                attempt.tokens += turn.usage.total_tokens
                # An endpoint that does not answer at all says nothing about its model.
                if turn.error and not attempt.steps:
                    raise AgentError(turn.error)

    return solve


def _replaying(commands: list[str]) -> Solver:
    def solve(_chore: Chore, session: Session, attempt: Attempt) -> None:
        for cmd in commands:
            attempt.answer = session.executor.execute(cmd).stdout

    return solve


def score(chore: Chore, solver: Solver, *, max_steps: int) -> Score:
    with tempfile.TemporaryDirectory(prefix="chore-") as scratch:
        folder = Path(scratch).resolve()
        attempt = _attempt(chore, solver, "ask", folder, max_steps)
        replay = _replaying(attempt.commands)
        replays = {mode: _attempt(chore, replay, mode, folder, max_steps) for mode in MODES[1:]}
    return Score(chore, attempt, {"ask": attempt, **replays})


def _attempt(chore: Chore, solver: Solver, mode: str, folder: Path, max_steps: int) -> Attempt:
    attempt = Attempt()
    # Always the same path, because a model's commands may spell it out.
    stage = folder / "stage"
    workspace, home = stage / "work", stage / "home"
    workspace.mkdir(parents=True)
    home.mkdir()
    with _as_new_user(home):
        chore.fixture(workspace)
        before = read_tree(workspace)
        settings = Settings(
            workspace=workspace,
            approve=mode,
            sandbox=True,
            no_save=True,
            timeout=_COMMAND_SECONDS,
            max_steps=max_steps,
        )
        with Session(settings, ask=attempt.approve, emit=attempt.observe) as session:
            solver(chore, session, attempt)
        outcome = Outcome(
            workspace=workspace, before=before, after=read_tree(workspace), answer=attempt.answer
        )
        attempt.passed = chore.passes(outcome)
    stage.rename(folder / mode)
    return attempt


@contextmanager
def _as_new_user(home: Path) -> Iterator[None]:
    """The user's settings and grants would change the score, and their keys are not the model's business."""
    kept = {name: os.environ[name] for name in ("PATH", "LANG", "LC_ALL") if name in os.environ}
    with mock.patch.dict(os.environ, {**kept, "HOME": str(home)}, clear=True):
        yield
