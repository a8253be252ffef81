"""CPU time of this checkout and of another install: python -m benchmarks.compare OTHER/bash-agent

A virtual machine's speed drifts within seconds, so the two take turns at every run and every step.
"""

import contextlib
import statistics
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness import cpu_seconds, process_cpu_seconds, row, scratch
from benchmarks.startup import to_the_prompt, whole_run
from benchmarks.steps import COMMAND, LONG_TURN, write_lines
from tests.support.endpoint import run
from tests.support.program import PROGRAM

STARTS, TURNS, STEPS = 21, 5, 211
REQUEST = ["-p", "go", "--approve", "reads"]
CASES = {
    "-p": REQUEST,
    "-p --loop plain": [*REQUEST, "--loop", "plain"],
    "check": ["check", "ls | wc -l"],
    "run": ["run", "--yes", "touch a"],
}
Sample = tuple[str, str, float]
"""What was measured, of which program, and the seconds."""


def starts(programs: Sequence[str]) -> Iterator[Sample]:
    with contextlib.ExitStack() as stack:
        places = {program: stack.enter_context(scratch()) for program in programs}
        for endpoint, _, work in places.values():
            write_lines(work)
            endpoint.play(lambda sent: "Done." if sent["messages"][-1]["role"] == "tool" else run(COMMAND))
        for _ in range(STARTS):
            for program, (_, env, work) in places.items():
                yield "to the prompt (wall time)", program, to_the_prompt([program], "work>", env, work)
            for name, arguments in CASES.items():
                for program, (_, env, work) in places.items():
                    before = cpu_seconds()
                    whole_run([program, *arguments], env, work)
                    yield name, program, cpu_seconds() - before


@contextlib.contextmanager
def long_turn(program: str) -> Iterator[Iterator[float]]:
    """Each `next` lets it take one step, and gives the CPU time that it has used so far."""
    asked, may_reply, replies = threading.Semaphore(0), threading.Semaphore(0), iter(range(STEPS))

    def reply(_request: object) -> object:
        asked.release()
        may_reply.acquire()
        return "Done." if (number := next(replies, None)) is None else run(f"{COMMAND} # {number}")

    def steps() -> Iterator[float]:
        while True:
            may_reply.release()
            assert asked.acquire(timeout=60)
            yield process_cpu_seconds(agent.pid, children=True)

    with scratch() as (endpoint, env, work):
        write_lines(work)
        endpoint.keep_requests = False
        endpoint.play(reply)
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        agent = subprocess.Popen([program, "-p", "go", *LONG_TURN], env=env, cwd=work, **quiet)
        assert asked.acquire(timeout=60)
        yield steps()
        may_reply.release()
        assert agent.wait() == 0


def long_turns(programs: Sequence[str]) -> Iterator[Sample]:
    for _ in range(TURNS):
        with contextlib.ExitStack() as stack:
            turns = [stack.enter_context(long_turn(program)) for program in programs]
            used = [[next(turn) for turn in turns] for _ in range(STEPS)]
        for first in (2, 110):  # the clock ticks in 10 ms, so fewer steps would be too coarse
            for program, before, after in zip(programs, used[first], used[first + 100], strict=True):
                yield f"a step, from {first} to {first + 100}", program, (after - before) / 100


def main(other: str) -> None:
    programs = other, PROGRAM
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, program, seconds in (*starts(programs), *long_turns(programs)):
        times[name][program].append(seconds)
    for name, sides in times.items():
        theirs, ours = (statistics.median(sides[program]) * 1000 for program in programs)
        row(f"{name}: the other {theirs:.1f} ms, this", f"{ours:.1f} ms", ours / theirs)


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).absolute()))
