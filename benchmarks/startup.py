"""Time to the prompt and through one request, beside the import floors and the peers."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import pexpect

from benchmarks.harness import row, scratch
from benchmarks.peers import COMMAND, NEW_NAME, PEERS, Peer
from tests.support.endpoint import ScriptedEndpoint, run
from tests.support.program import PROGRAM

ROUNDS = 11
_SIZES: dict[str, tuple[int, int]] = {}


def _named_afresh(argv: list[str]) -> list[str]:
    return [word.replace(NEW_NAME, f"run-{time.monotonic_ns()}") for word in argv]


def whole_run(argv: list[str], env: dict[str, str], work: str) -> float:
    started = time.perf_counter()
    subprocess.run(
        _named_afresh(argv), env=env, cwd=work, stdin=subprocess.DEVNULL, capture_output=True, check=True
    )
    return time.perf_counter() - started


def one_request(
    name: str, argv: list[str], env: dict[str, str], work: str, endpoint: ScriptedEndpoint, reply: object
) -> float:
    endpoint.play(reply).bodies.clear()
    seconds = whole_run(argv, env, work)
    assert any(b"42424" in body for body in endpoint.bodies), f"{name} did not send the command's output"
    _SIZES[name] = len(endpoint.bodies[0]), len(endpoint.bodies)
    return seconds


def to_the_prompt(
    argv: list[str], prompt: str, env: dict[str, str], work: str, keys: list[float] | None = None
) -> float:
    """Until a typed key has been drawn by the program. Then `keys` gets the delays of further ones."""
    started = time.perf_counter()
    child = pexpect.spawn(
        argv[0], _named_afresh(argv[1:]), env=env, cwd=work, dimensions=(30, 100), timeout=60
    )
    child.delaybeforesend = child.delayafterread = None
    while child.expect_exact([prompt, "\x1b[6n"]):
        child.send("\x1b[1;1R")
    assert not child.getecho(), f"{argv[0]} is not reading keys yet"
    child.send("Q")
    child.expect_exact("Q")
    seconds = time.perf_counter() - started
    while keys is not None and time.perf_counter() - started < 2.5:
        time.sleep(0.05)
        pressed = time.perf_counter()
        child.send("Q")
        child.expect_exact("Q")
        keys.append(time.perf_counter() - pressed)
    child.close(force=True)
    return seconds


def main(peers: list[Peer]) -> None:
    with scratch() as (endpoint, env, work):

        def ours(request: dict[str, list[dict[str, str]]]) -> object:
            return "Done." if request["messages"][-1]["role"] == "tool" else run(COMMAND)

        keys: list[float] = []
        request = [PROGRAM, "-p", "say hi", "--approve", "reads"]
        floors = ["prompt_toolkit", "langchain_openai, langchain.agents", "openai"]
        cases: dict[str, Callable[[], float]] = {
            **{
                f"import {name}": partial(whole_run, [sys.executable, "-c", f"import {name}"], env, work)
                for name in floors
            },
            "bash-agent, to the prompt": partial(to_the_prompt, [PROGRAM], "work>", env, work, keys),
            "bash-agent -p": partial(one_request, "bash-agent", request, env, work, endpoint, ours),
            "bash-agent -p --loop plain": partial(
                one_request, "bash-agent", [*request, "--loop", "plain"], env, work, endpoint, ours
            ),
            "bash-agent --help": partial(whole_run, [PROGRAM, "--help"], env, work),
        }
        for peer in peers:
            argv = [str(peer.folder / "bin" / peer.program), *peer.options]
            own = env | peer.env | {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": "none"}
            cases[f"{peer.name} {peer.version}, to the prompt"] = partial(
                to_the_prompt, argv, peer.prompt, own, work
            )
            cases[f"{peer.name} {peer.version}, one request"] = partial(
                one_request, peer.name, argv + peer.one_request, own, work, endpoint, peer.reply
            )
        # In turns, so that a busy moment hits all alike. The first round only warms the caches.
        rounds = [{name: case() for name, case in cases.items()} for _ in range(ROUNDS + 1)][1:]
    medians = {name: statistics.median(each[name] for each in rounds) for name in cases}
    aims = {
        "bash-agent, to the prompt": (0, 1.5),
        "bash-agent -p": (1, 1.0),
        "bash-agent -p --loop plain": (2, 1.6),
    }
    for name, seconds in medians.items():
        floor, aim = aims.get(name, (0, None))
        row(name, f"{seconds:.3f} s", seconds / medians[f"import {floors[floor]}"] if aim else None, aim)
    keys.sort()
    row("a key while the rest loads, median", f"{statistics.median(keys) * 1000:.0f} ms")
    row("a key while the rest loads, 99th percentile", f"{keys[int(len(keys) * 0.99)] * 1000:.0f} ms")
    for name, (size, calls) in _SIZES.items():
        row(f"{name}, first request (of {calls} model calls)", f"{size:,} B")


if __name__ == "__main__":
    main(PEERS if "--peers" in sys.argv else [])
