"""Run the chores with a model, or with their reference solutions."""

import argparse
import sys
from contextlib import ExitStack, closing

from bash_agent.cancel import Cancel
from bash_agent.config.sources import load_settings
from bash_agent.errors import AgentError, ExitCode
from bash_agent.events import ignore
from bash_agent.model.connect import EmbeddedEndpoint, connect
from bash_agent.model.prompt import agent_prompt
from bash_agent.tools.registry import BASH
from benchmarks.chores import SETS, report
from benchmarks.chores.peer import by_mini_swe_agent
from benchmarks.chores.run import Solver, by_model, by_reference, score


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chores", description=__doc__)
    solver = parser.add_mutually_exclusive_group(required=True)
    solver.add_argument("--model", help="as for bash-agent, whose config and variables supply the key")
    solver.add_argument("--reference", action="store_true", help="run the reference solutions")
    parser.add_argument("--base-url", metavar="URL")
    parser.add_argument("--tool-calls", metavar="MODE")
    parser.add_argument("--mini-swe-agent", action="store_true", help="let that agent use the model instead")
    parser.add_argument("--no-replay", action="store_true", help="do not count the other modes' questions")
    parser.add_argument("--set", choices=SETS, default="everyday")
    parser.add_argument("--max-steps", type=int, default=10, metavar="N", help="model calls in one turn")
    parser.add_argument("-v", "--verbose", action="store_true", help="show each command and answer")
    parser.add_argument("names", nargs="*", metavar="CHORE", help="run only these")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {chore.name for chore in SETS[arguments.set]}:
        parser.error(f"no such chore in the {arguments.set} set: {', '.join(sorted(unknown))}")
    if arguments.max_steps < 1:
        parser.error("--max-steps must be 1 or more")
    return arguments


def _run(arguments: argparse.Namespace) -> None:
    chores = [chore for chore in SETS[arguments.set] if chore.name in (arguments.names or [chore.name])]
    with ExitStack() as stack:
        solver: Solver = by_reference
        if arguments.model:
            given = {key: getattr(arguments, key) for key in ("model", "base_url", "tool_calls")}
            settings = load_settings(**{key: value for key, value in given.items() if value})
            endpoint = stack.enter_context(closing(connect(settings, ignore, Cancel())))
            if arguments.mini_swe_agent:
                solver = by_mini_swe_agent(endpoint, arguments.max_steps)
            else:
                solver = by_model(endpoint, arguments.max_steps)
                if isinstance(endpoint, EmbeddedEndpoint):
                    endpoint.preload(agent_prompt(), [BASH.schema()], ignore, Cancel())
        print(report.HEADER)
        scores = []
        for chore in chores:
            scores.append(score(chore, solver, replay=not (arguments.no_replay or arguments.mini_swe_agent)))
            print(report.row(scores[-1], verbose=arguments.verbose), flush=True)
        print(report.summary(scores))


def main() -> int:
    try:
        _run(_arguments())
    except AgentError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    return ExitCode.OK


if __name__ == "__main__":
    sys.exit(main())
