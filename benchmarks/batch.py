"""200 requests at --jobs 16, each one command and two model calls of 1 s."""

import json
import math
import subprocess
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import row, scratch
from tests.support.endpoint import Http, run, say
from tests.support.program import PROGRAM

REQUESTS, JOBS, LATENCY, CALLS = 200, 16, 1.0, 2


def _reply(request: dict[str, Any]) -> Http:
    time.sleep(LATENCY)
    last = request["messages"][-1]
    return (
        run(f"echo {last['content']}")
        if last["role"] == "user"
        else say(json.loads(last["content"])["stdout"])
    )


def main() -> None:
    with scratch() as (endpoint, env, work):
        endpoint.play(_reply)
        lines = [json.dumps({"id": number, "request": f"word-{number}"}) for number in range(REQUESTS)]
        Path(work, "requests.jsonl").write_text("\n".join(lines))
        argv = [PROGRAM, "batch", "requests.jsonl", "--jobs", str(JOBS), "--approve", "reads"]
        started = time.perf_counter()
        output = subprocess.run(argv, env=env, cwd=work, capture_output=True, check=True).stdout
        seconds = time.perf_counter() - started
    results = sorted((result["id"], result["answer"]) for result in map(json.loads, output.splitlines()))
    assert results == [(number, f"word-{number}") for number in range(REQUESTS)], (
        "a result was lost or crossed"
    )
    ideal = math.ceil(REQUESTS / JOBS) * CALLS * LATENCY
    row(
        f"{REQUESTS} requests, none lost or crossed (ideal {ideal:.0f} s)",
        f"{seconds:.1f} s",
        seconds / ideal,
        1.5,
    )


if __name__ == "__main__":
    main()
