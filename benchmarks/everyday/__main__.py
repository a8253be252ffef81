"""Do everyday commands run unasked under `--approve auto`, and end as they do in bare bash?"""

import argparse
import os
import shutil
import sys
from fnmatch import fnmatchcase

from benchmarks.everyday import report
from benchmarks.everyday.commands import CASES, PROGRAMS
from benchmarks.everyday.stage import staged

_OFFLINE = "--already-offline"


def _start_again_offline() -> None:
    """With only a loopback of its own, no tool can reach another host, whatever the system's settings."""
    walls = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    os.execvp("bwrap", [*walls, sys.executable, "-u", "-m", "benchmarks.everyday", _OFFLINE, *sys.argv[1:]])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.everyday", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="run only these: git-push, 'npm-*', speed for the download"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="show output and every difference")
    parser.add_argument("--bare-twice", action="store_true", help="check the comparison on two bare runs")
    parser.add_argument(_OFFLINE, action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    patterns = arguments.names or ["*"]
    known = [case.name for case in (*CASES, report.DOWNLOAD)]
    if unknown := [each for each in patterns if not any(fnmatchcase(name, each) for name in known)]:
        parser.error(f"no such command: {', '.join(unknown)}")
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        parser.error(f"not on PATH: {', '.join(missing)}")
    if not arguments.already_offline:
        _start_again_offline()
    chosen = {name for name in known if any(fnmatchcase(name, each) for each in patterns)}
    cases = [case for case in CASES if case.name in chosen]
    with staged() as stage:
        if arguments.bare_twice:
            met = report.bare_twice(stage, cases, arguments.verbose)
        else:
            met = report.against_bare(
                stage, cases, arguments.verbose, download=report.DOWNLOAD.name in chosen
            )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
