"""What the sandbox has refused its commands, read from the log of their monitors."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from bash_agent.changes import places
from bash_agent.core import Need
from bash_agent.sandbox.jail.monitor import Record, read_log
from bash_agent.sandbox.jail.sockets import listeners

_CHANGES = ("files", "temporary", "links", "signal", "room", "hidden")
_NEVER_MISSED = r"/__pycache__|/\.git-credentials\.lock$"
"""Python's cache, and git writing back a login that it has just read."""
_TOOLS_OWN_NOTES = (
    r"/known_hosts[^/]*$|/\.[\w.-]*(history|hst|hsts|info)[\w.-]*$|/\.?cache/|^/(dev|proc|sys)/"
)
"""A command that goes on without writing these has done all that it was meant to."""


class Refusals:
    def __init__(self, path: Path) -> None:
        path.touch()
        self._path, self._read_to = path, 0
        self._refused: dict[int, list[Record]] = defaultdict(list)
        self._failed: set[str] = set()
        self._only_read: set[tuple[str, str]] = set()
        self.failed_without_host: set[int] = set()
        """The commands of which a process was refused a host and then failed."""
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
            elif kind == "read instead":
                self._only_read.add((subject, who))
            elif kind == "failed":
                self._failed.add(who)
            else:
                self._refused[int(who.split()[0])].append((kind, subject, who))

    def take_refused(self, command: int | None, forwarded: Collection[int]) -> dict[Need, bool]:
        """What the sandbox alone kept from a command, or from any, with whether that left work undone.

        A change that was refused always does, and anything else if the process then failed.
        """
        self._catch_up()
        refused: dict[Need, bool] = {}
        commands = [*self._refused] if command is None else [command]
        for kind, subject, who in (record for each in commands for record in self._refused.pop(each, ())):
            if kind == "host":
                if who in self._failed:
                    self.failed_without_host.add(int(who.split()[0]))
            elif need := _need(kind, subject, forwarded):
                is_missed = kind in _CHANGES and not re.search(_TOOLS_OWN_NOTES, subject)
                is_missed &= (subject, who) not in self._only_read
                refused[need] = refused.get(need, False) or is_missed or who in self._failed
        return refused


def _need(kind: str, subject: str, forwarded: Collection[int]) -> Need | None:
    match kind:
        case "files" | "dates" | "temporary" if not places.can_change(subject) or re.search(
            _NEVER_MISSED, subject
        ):
            return None
        case "files" | "dates":
            return Need("files", subject)
        case "temporary":  # its name would mean nothing to the user
            return Need("files", f"{os.path.dirname(subject)}/*")
        case "links":
            return Need("outside", f"a change to {os.path.basename(subject)}, which has hard links elsewhere")
        case "room":
            return Need("outside", f"a copy of {os.path.basename(subject)}, for which the draft has no room")
        case "secrets":
            return Need("secrets", subject)
        case "network":
            return Need("network", subject)
        case "port":
            is_served = int(subject) in listeners("self", "udp").keys() - forwarded
            return Need("network", f"localhost:{subject}") if is_served else None
        case "signal":
            return Need("outside", f"a signal to process {subject}")
        case "socket":
            return Need("outside", f"the socket {subject}" if subject else "another program's socket")
    return Need("outside", subject)
