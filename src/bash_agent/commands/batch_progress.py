"""A batch's results as they come, and its exit code."""

import json
from collections import Counter
from typing import Any

from bash_agent.cancel import Cancel
from bash_agent.errors import ExitCode
from bash_agent.events import Waiting
from bash_agent.ui.screen import Screen

IN_FLIGHT = "In flight when an earlier run ended, and not repeated. See bash-agent trace {}."
ResultLine = dict[str, Any]


class BatchProgress:
    def __init__(self, screen: Screen, total: int) -> None:
        self.screen, self.skipped = screen, 0
        self._total = total
        self._codes: Counter[int] = Counter()

    def report(self, line: ResultLine) -> None:
        self.screen.settle()
        print(json.dumps(line), flush=True)
        self._codes[line["exit_code"]] += 1
        done = self._codes.total() + self.skipped
        if self.screen.console.is_terminal:
            self.screen(Waiting("requests", done, self._total))
        else:
            self.screen.print(f"[{done}/{self._total}] {line['id']}: exit {line['exit_code']}")

    def finish(self, cancel: Cancel) -> int:
        answered, others = self._codes[0], self._codes.total() - self._codes[0]
        counts = {
            "answered": answered,
            "not": others,
            "left for the next run": self._total - answered - others - self.skipped,
        }
        counts["skipped as finished earlier (--restart repeats them)"] = self.skipped
        self.screen.print(
            ", ".join(f"{count} {label}" for label, count in counts.items() if count or label == "answered")
            + "."
        )
        if cancel.requested:
            return cancel.exit_code or ExitCode.INTERRUPTED
        failures = self._codes.keys() - {ExitCode.OK}
        return (
            ExitCode.OK
            if not failures
            else ExitCode.DECLINED
            if failures == {ExitCode.DECLINED}
            else ExitCode.FAILURE
        )
