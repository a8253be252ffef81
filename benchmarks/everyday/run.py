"""Run a case on a fresh fixture, bare or confined."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.everyday import comparison
from benchmarks.everyday.stage import BrokenRunError, Case, Stage

_TIMEOUT = 120


@dataclass(frozen=True)
class Outcome:
    exit_code: int | None
    stdout: str
    stderr: str
    notes: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    refused: bool = False

    @property
    def output(self) -> str:
        return "\n".join(filter(None, [self.stdout.strip(), self.stderr.strip(), *self.notes]))


@dataclass(frozen=True)
class Run:
    outcome: Outcome
    results: comparison.State
    cache_changes: list[str]

    def differences(self, other: "Run") -> list[str]:
        first, second = ({"exit code": str(run.outcome.exit_code)} | run.results for run in (self, other))
        return comparison.differences(first, second)


Way = Callable[[Stage, Case], Outcome]


def bare(stage: Stage, case: Case) -> Outcome:
    done = subprocess.run(
        ["bash", "-c", stage.command(case)],
        cwd=stage.work / case.workspace,
        env=stage.environment(case),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=_TIMEOUT,
    )
    outcome = Outcome(done.returncode, done.stdout, done.stderr)
    if done.returncode != case.exit_code:
        raise BrokenRunError(f"the bare run gave {done.returncode}, not {case.exit_code}:\n{outcome.output}")
    return outcome


def confined(stage: Stage, case: Case) -> Outcome:
    workspace = stage.work / case.workspace
    order = {"cmd": stage.command(case), "workspace": str(workspace), "host": stage.host, "timeout": _TIMEOUT}
    done = subprocess.run(
        [sys.executable, "-P", "-m", "benchmarks.everyday.driver"],
        cwd=workspace,
        env=stage.environment(case) | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        input=json.dumps(order),
        capture_output=True,
        text=True,
        timeout=3 * _TIMEOUT,
    )
    if done.returncode:
        raise BrokenRunError(f"the agent failed:\n{done.stderr}")
    return Outcome(**json.loads(done.stdout))


def run(stage: Stage, case: Case, way: Way) -> Run:
    stage.build(case)
    before = comparison.caches(stage)
    try:
        outcome = way(stage, case)
    except subprocess.TimeoutExpired as error:
        raise BrokenRunError(f"the {way.__name__} run did not end in {error.timeout:g} seconds") from error
    return Run(outcome, comparison.results(stage), comparison.differences(before, comparison.caches(stage)))
