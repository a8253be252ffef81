"""Questions, the sandbox's cost and previews, on work with real tools."""

import argparse
import sys

from bash_agent.errors import AgentError
from benchmarks.chores import SETS
from benchmarks.work import overhead, previews, questions
from benchmarks.work.chores import CHORES


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.work", description=__doc__)
    figures = parser.add_subparsers(dest="figure", required=True)
    asked = figures.add_parser("questions", help=questions.__doc__)
    asked.add_argument("names", nargs="*", metavar="CHORE", help="run only these")
    asked.add_argument("--everyday", action="store_true", help="the chores of benchmarks.chores instead")
    asked.add_argument("--mode", action="append", choices=questions.MODES, help="default: each in turn")
    asked.add_argument("-v", "--verbose", action="store_true", help="show each command and its result")
    timed = figures.add_parser("overhead", help=overhead.__doc__)
    timed.add_argument("--rounds", type=int, choices=range(1, 100), default=5, metavar="N")
    timed.add_argument("--mode", choices=overhead.AIMS, default="auto")
    figures.add_parser("previews", help=previews.__doc__)
    arguments = parser.parse_args()
    try:
        if arguments.figure == "overhead":
            overhead.report(arguments.rounds, arguments.mode)
            return 0
        if arguments.figure == "previews":
            previews.report()
            return 0
        chores = {chore.name: chore for chore in (SETS["everyday"] if arguments.everyday else CHORES)}
        if unknown := set(arguments.names) - chores.keys():
            parser.error(f"no such chore: {', '.join(sorted(unknown))}")
        chosen = [chores[name] for name in arguments.names or chores]
        return not questions.report(chosen, arguments.mode or questions.MODES, verbose=arguments.verbose)
    except AgentError as error:
        print(error, file=sys.stderr)
        return error.exit_code


if __name__ == "__main__":
    sys.exit(main())
