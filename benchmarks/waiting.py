"""The waits beyond the model's: the first request, a turn beside Codex, and the short commands."""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import pexpect

from benchmarks import codex
from benchmarks.harness import row, scratch
from benchmarks.peers import COMMAND
from benchmarks.startup import ROUNDS, whole_run
from tests.support.endpoint import run
from tests.support.program import PROGRAM

FLOOR = "import langchain_openai, langchain.agents"
REQUEST = [PROGRAM, "-p", "say hi", "--approve", "reads"]
SHORT = {"check": ["ls | wc -l"], "preview": ["touch a"], "run": ["--yes", "touch a"], "undo": []}
Reply = Callable[[dict[str, Any]], object]


def _ours(request: dict[str, Any]) -> object:
    return "Done." if request["messages"][-1]["role"] == "tool" else run(COMMAND)


def main(with_codex: bool) -> None:
    with scratch() as (endpoint, env, work):

        def first_request(start: Callable[[], float]) -> float:
            """`start` returns the moment from which the user waited."""
            arrivals: list[float] = []
            endpoint.play(lambda request: arrivals.append(time.perf_counter()) or _ours(request))
            started = start()
            return arrivals[0] - started

        def one_shot() -> float:
            started = time.perf_counter()
            whole_run(REQUEST, env, work)
            return started

        def hotkey() -> float:
            bash = pexpect.spawn("bash", ["--norc"], env=env, cwd=work)
            bash.delaybeforesend = None
            bash.send(f'eval "$({PROGRAM} init bash)"\nsay $((1 + 1))\nsay hi')
            bash.expect(r"(?s)not found.*say hi")
            started = time.perf_counter()
            bash.send("\a")  # Ctrl-G
            bash.expect_exact("only reads")
            bash.close(force=True)
            return started

        def turn(argv: list[str], reply: Reply, own: dict[str, str], delay: int) -> float:
            endpoint.play(lambda request: time.sleep(delay) or reply(request)).bodies.clear()
            seconds = whole_run(argv, env | own, work)
            assert len(endpoint.bodies) == 2 and b"42424" in endpoint.bodies[1], argv
            return seconds

        cases: dict[str, Callable[[], float]] = {
            FLOOR: partial(whole_run, [sys.executable, "-c", FLOOR], env, work),
            "first request, -p": partial(first_request, one_shot),
            "first request, hotkey": partial(first_request, hotkey),
            **{name: partial(whole_run, [PROGRAM, name, *rest], env, work) for name, rest in SHORT.items()},
        }
        for delay in (0, 2):
            cases[f"{delay} s replies"] = partial(turn, REQUEST, _ours, {}, delay)
            if with_codex:
                own = codex.environment(endpoint.url)
                cases[f"{delay} s replies, Codex"] = partial(turn, codex.ONE_REQUEST, codex.reply, own, delay)
        # In turns, so that a busy moment hits all alike. The first round only warms the caches.
        rounds = [{name: case() for name, case in cases.items()} for _ in range(ROUNDS + 1)][1:]
    medians = {name: statistics.median(each[name] for each in rounds) for name in cases}
    for name, seconds in medians.items():
        ratio, aim = None, None
        if name.startswith("first request"):
            ratio, aim = seconds / medians[FLOOR], 0.2
        elif theirs := medians.get(f"{name}, Codex"):
            ratio, aim = seconds / theirs, 1 if name.startswith("2") else None
        row(name, f"{seconds:.3f} s", ratio, aim)


if __name__ == "__main__":
    main("--peers" in sys.argv)
