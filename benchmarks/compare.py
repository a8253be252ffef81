"""CPU time of this checkout and of another install, in turns: python -m benchmarks.compare OTHER/bash-agent

Other work on the machine changes CPU time far less than it changes wall time.
"""

import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import cpu_seconds, row, scratch
from benchmarks.startup import to_the_prompt, whole_run
from benchmarks.steps import COMMAND, LONG_TURN, process_cpu_seconds, write_lines
from tests.support.endpoint import run
from tests.support.program import PROGRAM

ROUNDS, STEPS = 3, 211
REQUEST = ["-p", "go", "--approve", "reads"]
CASES = {
    "-p": REQUEST,
    "-p --loop plain": [*REQUEST, "--loop", "plain"],
    "check": ["check", "ls | wc -l"],
    "run": ["run", "--yes", "touch a"],
}


def measure(program: str) -> Iterator[tuple[str, float]]:
    with scratch() as (endpoint, env, work):
        write_lines(work)
        endpoint.keep_requests = False
        endpoint.play(lambda request: "Done." if request["messages"][-1]["role"] == "tool" else run(COMMAND))
        for _ in range(3):
            yield "to the prompt (wall time)", to_the_prompt([program], "work>", env, work)
            for name, arguments in CASES.items():
                before = cpu_seconds()
                whole_run([program, *arguments], env, work)
                yield name, cpu_seconds() - before
        used: list[float] = []

        def reply(_request: object) -> object:
            used.append(process_cpu_seconds(agent.pid, children=True))
            return run(f"{COMMAND} # {len(used)}") if len(used) < STEPS else "Done."

        endpoint.play(reply)
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        agent = subprocess.Popen([program, "-p", "go", *LONG_TURN], env=env, cwd=work, **quiet)
        assert agent.wait() == 0
        for first in (2, 190):
            yield f"a step, from {first} to {first + 20}", (used[first + 20] - used[first]) / 20


def main(other: str) -> None:
    times: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for _ in range(ROUNDS):
        for side, program in enumerate((other, PROGRAM)):
            for name, seconds in measure(program):
                times[name][side].append(seconds)
    for name, sides in times.items():
        theirs, ours = (statistics.median(side) * 1000 for side in sides)
        row(f"{name}: the other {theirs:.0f} ms, this", f"{ours:.0f} ms", ours / theirs)


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).absolute()))
