"""The same chores, model and stage, with mini-swe-agent in place of bash-agent."""

import json
import subprocess
from pathlib import Path

from bash_agent.errors import AgentError
from bash_agent.model.endpoint import Endpoint
from benchmarks.chores.chore import Chore
from benchmarks.chores.run import COMMAND_SECONDS, Attempt, Solver
from benchmarks.chores.stage import staged
from benchmarks.peers import PEERS, install

_MINI = next(peer for peer in PEERS if peer.name == "mini-swe-agent")


def by_mini_swe_agent(endpoint: Endpoint, max_steps: int) -> Solver:
    install([_MINI])
    url, key, _ = endpoint.address
    options = {"api_base": url, "api_key": key or "none", "timeout": 900, **endpoint.defaults}

    def solve(chore: Chore) -> Attempt:
        with staged(chore) as stage:
            order = {
                "requests": [request.text for request in chore.requests],
                "model": {"model_name": f"openai/{endpoint.model}", "model_kwargs": options},
                "walls": [*stage.walls(), "--unshare-net"],
                "limits": [max_steps, COMMAND_SECONDS],
            }
            done = subprocess.run(
                [_MINI.folder / "bin/python", "-P", Path(__file__).with_name("peer_agent.py")],
                input=json.dumps(order),
                env={"PATH": "/usr/bin:/bin", "HOME": str(_MINI.folder), **_MINI.env},
                capture_output=True,
                text=True,
            )
            if done.returncode:
                raise AgentError(f"mini-swe-agent failed on {chore.name}:\n{done.stderr}")
            report = json.loads(done.stdout.splitlines()[-1])
            # It has no place for an answer, so the right one counts wherever it gave it.
            answers = report.pop("answers")
            answer = next((each for each in answers if stage.passed(each)), answers[0])
            return Attempt(stage.passed(answer), answer, **report)

    return solve
