"""Measure everything that docs/figures.md states: python -m benchmarks [PART ...] [--no-peers]"""

import argparse
import os
import platform
import shutil
import subprocess
import sys

from benchmarks import codex, peers

PARTS = ["startup", "waiting", "steps", "big_state", "batch", "effects", "rows", "service"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--no-peers", action="store_true", help="leave out Codex, mini-swe-agent and gptme")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"no such part: {min(unknown)}")
    system = f"{platform.system()} {platform.release()}"
    print(f"{os.cpu_count()} cores, {system}, Python {platform.python_version()}")
    failed = False
    for part in args.parts or PARTS:
        argv = [sys.executable, "-m", f"benchmarks.{part}"]
        if part in ("startup", "waiting") and not args.no_peers:
            if not shutil.which("bwrap"):
                parser.error("the peers are run with no network but loopback, which needs bubblewrap")
            (peers if part == "startup" else codex).install()
            argv = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", *argv, "--peers"]
        print(f"\n== {part}", flush=True)
        # A part may fail by missing its target, which is no reason to leave out the next.
        failed |= subprocess.run(argv, check=False).returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
