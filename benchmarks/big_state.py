"""What a step costs when the shell holds a lot."""

import itertools
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.harness import row, scratch
from tests.support.endpoint import Http, run, say
from tests.support.program import PROGRAM

STEPS, RUNS = 12, 3
STATES = {
    "X=$(seq 60000)": 5,
    "X=$(seq 600000)": None,
    "X=$(cat 300-kB.txt)": None,
    "X=($(seq 60000))": None,
    ". 100-kB-of-functions.sh": None,
}
"""Each command, with the aim for a step after it."""


def _write_files(work: str) -> None:
    Path(work, "300-kB.txt").write_text('It\'s "prose", with $igns, a \\ and ünicode.\n' * 6800)
    body = 'if [ -n "${1-}" ]; then printf "%s\\n" "a line of a function"; fi\n' * 14
    Path(work, "100-kB-of-functions.sh").write_text("".join(f"f{n}() {{\n{body}}}\n" for n in range(110)))


def step_seconds(cmd: str) -> tuple[float, float]:
    """From a reply that calls `ls` to the next request: before `cmd` has run, and after."""
    with scratch() as (endpoint, env, work):
        _write_files(work)
        arrivals: list[float] = []

        def reply(_request: object) -> Http:
            arrivals.append(time.perf_counter())
            step = len(arrivals) - 1
            return say("Done.") if step > 2 * STEPS else run(cmd if step == STEPS else f"ls -d . {step}")

        endpoint.play(reply)
        options = ["--approve", "all", "--allow", "*", "--max-steps", "99"]
        subprocess.run(
            [PROGRAM, "-p", "go", *options], env=env, cwd=work, input=b"", capture_output=True, check=True
        )
    steps = [later - earlier for earlier, later in itertools.pairwise(arrivals)]
    return statistics.median(steps[:STEPS]), statistics.median(steps[STEPS + 1 :])


def main() -> None:
    for cmd, aim in STATES.items():
        ordinary, after = map(statistics.median, zip(*(step_seconds(cmd) for _ in range(RUNS)), strict=True))
        row(f"after {cmd} ({ordinary * 1000:.0f} ms before)", f"{after * 1000:.0f} ms", after / ordinary, aim)


if __name__ == "__main__":
    main()
