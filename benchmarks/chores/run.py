"""Carry out one chore through the agent, with its sandbox on, on a stage of its own."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import bash_agent
from bash_agent.config.values import ModelOptions
from bash_agent.errors import AgentError
from bash_agent.model.endpoint import Endpoint
from benchmarks.chores.chore import Chore
from benchmarks.chores.stage import staged

MODES = ("ask", "reads", "safe", "all")
COMMAND_SECONDS = 20
_AGENT = Path(__file__).with_name("agent.py").read_text(encoding="utf-8")


@dataclass
class Attempt:
    passed: bool = False
    answer: str = ""
    error: str = ""
    steps: int = 0
    tokens: int = 0
    seconds: float = 0
    commands: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    questions: list[tuple[str, str]] = field(default_factory=list)
    """Each command that was asked about, and why."""


@dataclass(frozen=True)
class Score:
    chore: Chore
    attempt: Attempt
    replays: dict[str, Attempt]
    """The attempt's commands, run afresh under each mode. A model asked again might choose others."""


Solver = Callable[[Chore], Attempt]


def by_reference(chore: Chore) -> Attempt:
    return _attempt(chore, "ask", commands=[cmd for request in chore.requests for cmd in request.reference])


def by_model(endpoint: Endpoint, max_steps: int) -> Solver:
    options = endpoint.options.pick(*ModelOptions.kinds())

    def solve(chore: Chore) -> Attempt:
        requests = [request.text for request in chore.requests]
        connection = [endpoint.address, options, endpoint.defaults]
        attempt = _attempt(chore, "ask", max_steps, requests=requests, endpoint=connection)
        # An endpoint that does not answer at all says nothing about its model.
        if attempt.error and not attempt.steps:
            raise AgentError(attempt.error)
        return attempt

    return solve


def score(chore: Chore, solver: Solver, *, replay: bool = True) -> Score:
    attempt = solver(chore)
    replays = {mode: _attempt(chore, mode, commands=attempt.commands) for mode in MODES[1:] if replay}
    return Score(chore, attempt, {"ask": attempt, **replays})


def _attempt(chore: Chore, mode: str, max_steps: int = 1, **order: Any) -> Attempt:
    limits = {"timeout": COMMAND_SECONDS, "max_steps": max_steps}
    order["settings"] = {"approve": mode, "sandbox": True, "no_save": True, **limits}
    with staged(chore) as stage:
        walls = stage.walls(sys.prefix, Path(bash_agent.__file__).parents[1])
        done = subprocess.run(
            [*walls, sys.executable, "-P", "-c", _AGENT],
            input=json.dumps(order),
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise AgentError(f"The agent failed on {chore.name}:\n{done.stderr}")
        report = json.loads(done.stdout)
        return Attempt(stage.passed(report["answer"]), **report)
