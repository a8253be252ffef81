"""What the sandbox has refused its commands, read from the log of their monitors."""

import os
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from bash_agent.changes import places
from bash_agent.core import Need
from bash_agent.sandbox.jail.monitor import Record, read_log
from bash_agent.sandbox.jail.sockets import listeners


class Refusals:
    def __init__(self, path: Path) -> None:
        path.touch()
        self._path, self._read_to = path, 0
        self._refused: dict[int, list[Record]] = defaultdict(list)
        self._failed: set[str] = set()
        self.unsearched: set[str] = set()
        """Secret files that a search passed over. Its result is of use all the same."""

    def _catch_up(self) -> None:
        with self._path.open("rb") as file:
            file.seek(self._read_to)
            records, size = read_log(file.read())
        self._read_to += size
        for kind, subject, who in records:
            if kind == "unsearched":
                self.unsearched.add(subject)
            elif kind == "failed":
                self._failed.add(who)
            else:
                self._refused[int(who.split()[0])].append((kind, subject, who))

    def take_refused(self, command: int | None, forwarded: Collection[int]) -> dict[Need, bool]:
        """What the sandbox alone kept from a command, or from any, with whether the process then failed."""
        self._catch_up()
        refused: dict[Need, bool] = {}
        commands = [*self._refused] if command is None else [command]
        for kind, subject, who in (record for each in commands for record in self._refused.pop(each, ())):
            if need := _need(kind, subject, forwarded):
                refused[need] = refused.get(need, False) or who in self._failed
        return refused


def _need(kind: str, subject: str, forwarded: Collection[int]) -> Need | None:
    match kind:
        case "files":
            return (
                Need("files", subject)
                if places.can_change(subject) and "/__pycache__" not in subject
                else None
            )
        case "links":
            return Need("outside", f"a change to {os.path.basename(subject)}, which has hard links elsewhere")
        case "secrets":
            return Need("secrets", subject)
        case "network":
            return Need("network", subject)
        case "port":
            is_served = int(subject) in listeners("self").keys() - forwarded
            return Need("network", f"localhost:{subject}") if is_served else None
        case "signal":
            return Need("outside", f"a signal to process {subject}")
        case "socket":
            return Need("outside", f"the socket {subject}" if subject else "another program's socket")
    return Need("outside", subject)
