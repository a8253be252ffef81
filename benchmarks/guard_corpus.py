"""Judges every command of NL2Bash's `all.cm`, and reports verdicts and speed. Runs none of them.

python benchmarks/guard_corpus.py path/to/all.cm [--sample 200]
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from bash_agent.core import Verdict
from bash_agent.policy.guard import Guard
from bash_agent.policy.scope import ShellFacts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, help="one command a line")
    parser.add_argument(
        "--sample", type=int, default=0, metavar="N", help="print N commands, drawn at random"
    )
    parser.add_argument("--verdict", type=Verdict, default=Verdict.READ_ONLY, help="the verdict to draw from")
    parser.add_argument("--needs", action="store_true", help="draw from those that auto asks about instead")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    results, times = [], []
    with tempfile.TemporaryDirectory() as home:
        folder = Path(home, "project")
        folder.mkdir()
        facts = ShellFacts(str(folder), {"HOME": home, "PATH": os.defpath, "USER": "user"})
        guard = Guard(environment=facts.variables)
        for cmd in options.corpus.read_text(encoding="utf-8").splitlines():
            start = time.perf_counter()
            results.append((cmd, guard.judge(cmd, facts)))
            times.append(1000 * (time.perf_counter() - start))

    counts = Counter(judgement.verdict for _, judgement in results)
    for verdict in Verdict:
        print(f"{verdict:<10}{counts[verdict]:>7}{counts[verdict] / len(results):>8.1%}")
    asking = [(c, j) for c, j in results if j.needs and j.verdict in (Verdict.CONFIRM, Verdict.UNLISTED)]
    kinds = Counter(kind for _, judgement in asking for kind in {need.kind for need in judgement.needs})
    print(f"--approve auto asks at once: {len(asking) / len(results):.1%} {dict(kinds.most_common())}")
    faults = [cmd for cmd, judgement in results if "in the guard)" in judgement.reason]
    print(f"invalid bash: {sum(not judgement.parses for _, judgement in results)}; faults: {len(faults)}")
    percentiles = statistics.quantiles(times, n=100)
    print(f"ms a command: median {percentiles[49]:.1f}, 99th percentile {percentiles[98]:.1f}")
    for cmd in faults:
        print(f"fault: {cmd}")
    pool = [(cmd, judgement) for cmd, judgement in results if judgement.verdict == options.verdict]
    if options.needs:
        pool = [(cmd, replace(j, reason=str(j.needs))) for cmd, j in asking]
    for cmd, judgement in random.Random(options.seed).sample(pool, min(options.sample, len(pool))):
        print(cmd if judgement.verdict == Verdict.READ_ONLY else f"{cmd}    # {judgement.reason}")
    return 1 if faults else 0


if __name__ == "__main__":
    raise SystemExit(main())
