"""What a step costs as a conversation grows, and what a long answer costs to stream."""

import statistics
import subprocess
import time
from pathlib import Path

import pexpect

from benchmarks.harness import process_cpu_seconds, resident_megabytes, row, scratch
from tests.support.endpoint import Http, run, say
from tests.support.program import PROGRAM

STEPS, RUNS = 500, 5
COMMAND = "cat lines.txt | head -c 2000"
# A window that never needs a cut is the worst case: every step sends the whole conversation.
LONG_TURN = ["--approve", "reads", "--max-steps", "999", "--context-window", "9999999"]


def write_lines(work: str) -> None:
    Path(work, "lines.txt").write_text("".join(f"line {n} of some ordinary output\n" for n in range(99)))


def _bare_seconds(work: str) -> float:
    times = []
    for _ in range(50):
        started = time.perf_counter()
        subprocess.run(["bash", "-c", COMMAND], cwd=work, capture_output=True, check=True)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def long_turn(loop: str) -> dict[str, float]:
    with scratch() as (endpoint, env, work):
        write_lines(work)
        gaps: list[float] = []
        memory: dict[int, float] = {}
        disk: dict[int, float] = {}
        replied = time.perf_counter()

        def reply(_request: object) -> Http:
            nonlocal replied
            gaps.append(time.perf_counter() - replied)
            if (step := len(gaps) - 1) in (1, 50, STEPS // 2, STEPS):
                memory[step] = resident_megabytes(agent.pid)
                disk[step] = sum(path.stat().st_size for path in Path(env["HOME"]).rglob("*")) / 1e6
            replied = time.perf_counter()
            return run(f"{COMMAND} # {step}") if step < STEPS else say("Done.")

        # The comment keeps the guard from reusing its parse.
        endpoint.keep_requests = False
        endpoint.play(reply)
        options = [*LONG_TURN, "--loop", loop]
        nowhere = subprocess.DEVNULL
        agent = subprocess.Popen(
            [PROGRAM, "-p", "go", *options], env=env, cwd=work, stdin=nowhere, stdout=nowhere, stderr=nowhere
        )
        assert agent.wait() == 0
        bare = _bare_seconds(work)
    figures = {f"own {step}": statistics.median(gaps[step - 5 : step + 6]) - bare for step in (10, 200)}
    for name, sizes in (("memory", memory), ("disk", disk)):
        figures |= {f"{name} {step}": size - sizes[1] for step, size in sizes.items()}
    return figures


def report(loop: str, runs: list[dict[str, float]]) -> None:
    middle = {name: statistics.median(each[name] for each in runs) for name in runs[0]}
    fastest, *_, slowest = sorted(each["own 10"] * 1000 for each in runs)
    row(
        f"{loop}: our own time at step 10 ({fastest:.0f} to {slowest:.0f}; aim 30)",
        f"{middle['own 10'] * 1000:.1f} ms",
    )
    row(f"{loop}: at step 200", f"{middle['own 200'] * 1000:.1f} ms", middle["own 200"] / middle["own 10"], 3)
    for name in ("memory", "disk"):
        growth = " / ".join(f"{middle[f'{name} {step}']:.1f}" for step in (50, STEPS // 2, STEPS))
        row(f"{loop}: {name} growth at step 50 / {STEPS // 2} / {STEPS}", f"{growth} MB")


def streaming(kilobytes: int) -> float:
    """CPU seconds to show an answer that arrives at a steady 10 kB a second."""
    block = "## Part\n\nSome *text* with `code`, a line long.\n\n- one\n- two\n\n```sh\nls -l\n```\n\n"
    text = block * (kilobytes * 1000 // len(block))
    paced = [part for piece in say(text, piece=20).pieces for part in (piece, 0.002)]
    with scratch() as (endpoint, env, work):
        endpoint.play(say(block), Http(pieces=paced))
        child = pexpect.spawn(
            PROGRAM, env=env, cwd=work, dimensions=(30, 100), timeout=300, searchwindowsize=4000
        )
        used = []
        for _ in range(2):
            child.expect_exact("approve ask")
            child.send("go\r")
            child.expect_exact("no command was run")
            time.sleep(0 if used else 5)  # LangChain is still loading behind the first answer
            used.append(process_cpu_seconds(child.pid))
        child.close(force=True)
    return used[1] - used[0]


def main() -> None:
    for loop in ("agent", "graph", "plain"):
        report(loop, [long_turn(loop) for _ in range(RUNS)])
    for kilobytes in (12, 25, 50, 100):
        seconds = streaming(kilobytes)
        row(
            f"streaming {kilobytes} kB: CPU {seconds:.2f} s, or for each kB",
            f"{seconds / kilobytes * 1000:.0f} ms",
        )


if __name__ == "__main__":
    main()
