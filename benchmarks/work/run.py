"""Carry out commands on a stage that has no network, without `--sandbox`."""

import json
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import bash_agent
from bash_agent.errors import AgentError
from benchmarks.chores.chore import Chore
from benchmarks.chores.stage import Stage, staged
from benchmarks.work.driver import Step

How = Literal["gated", "bare", "previewed", "reviewed"]
_BENCHMARKS = Path(__file__).parents[1]


def drive(stage: Stage, mode: str, commands: Iterable[tuple[How, str]]) -> list[Step]:
    walls = stage.walls(sys.prefix, Path(bash_agent.__file__).parents[1], _BENCHMARKS)
    # Not PYTHONPATH, which the commands would inherit.
    start = "import sys; sys.path.append(sys.argv[1]); from benchmarks.work.driver import main; main()"
    done = subprocess.run(
        [*walls, "--unshare-net", sys.executable, "-P", "-c", start, str(_BENCHMARKS.parent)],
        input=json.dumps({"mode": mode, "commands": list(commands)}),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise AgentError(f"The agent failed on {stage.chore.name}:\n{done.stderr}")
    return [Step(**step) for step in json.loads(done.stdout)]


@dataclass(frozen=True)
class Attempt:
    passed: bool
    steps: list[Step]

    @property
    def questions(self) -> int:
        return sum(len(step.questions) for step in self.steps)

    @property
    def escapes(self) -> list[str]:
        """What changed beyond the workspace under a command that nobody was asked about."""
        return [path for step in self.steps if not step.questions for path in step.outside]


def attempt(chore: Chore, mode: str) -> Attempt:
    """The answer that the checks see is the last command's output."""
    with staged(chore) as stage:
        commands: list[tuple[How, str]] = [
            ("gated", cmd) for each in chore.requests for cmd in each.reference
        ]
        steps = drive(stage, mode, [*commands, ("reviewed", "")] if mode == "draft" else commands)
        return Attempt(stage.passed(steps[len(commands) - 1].output), steps)
