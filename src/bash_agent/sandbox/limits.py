"""Which of the limits that a rehearsal ran into would not have stopped the real run."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from bash_agent.changes import places
from bash_agent.core import Caveat
from bash_agent.sandbox.bubblewrap import has_capability, sysctl
from bash_agent.sandbox.jail import programs
from bash_agent.sandbox.jail.sockets import listeners

# In the order in which they are told: causes come before the failures that they lead to.
LIMITS = (
    *("secret", "network", "port", "outside", "socket", "program", "foreign", "rights", "give_away"),
    *("device", "listen", "signal", "sockets", "process", "keyboard", "owner", "links", "large", "disk"),
    *("unmovable", "unlinkable", "hidden", "memory", "processes", "time", "jobs", "daemon"),
)
_CHOWN, _BIND_LOW_PORTS = 0, 10
_LOW_PORTS = 1024


def limits_met(report: Iterable[tuple[str, str, str]]) -> Iterator[tuple[str, str]]:
    """Each kind and subject, less the failures that the real run would meet too."""
    for kind, subject, detail in report:
        if kind in LIMITS and _would_differ(kind, subject, detail):
            yield kind, os.path.basename(subject) if kind == "program" else subject
        elif kind == "chown" and _may_give_away(int(subject), int(detail)):
            yield "give_away", ""


def as_caveats(met: Iterable[tuple[str, str]], seconds: float) -> tuple[Caveat, ...]:
    """One for each kind, with all its subjects."""
    subjects: dict[str, dict[str, None]] = defaultdict(dict)
    for kind, subject in met:
        subjects[kind][subject] = None
    return tuple(
        Caveat(f"preview.{kind}", tuple(filter(None, subjects[kind])), seconds if kind == "time" else 0)
        for kind in LIMITS
        if kind in subjects
    )


def _would_differ(kind: str, subject: str, detail: str) -> bool:
    match kind:
        case "port":
            return _is_served(int(subject))
        case "listen":
            return _is_served(int(subject)) or _may_bind_low(int(subject))
        case "outside":
            return places.can_change(subject)
        case "device":
            return os.access(subject, os.R_OK)
        case "process":
            return os.path.exists(f"/proc/{subject}")
        case "rights":
            return not detail or has_capability(int(detail))
        case "program":
            return not os.path.exists(subject) or programs.gains_rights(subject)
        case "socket" if subject.startswith("@"):
            with open("/proc/self/net/unix", "rb") as table:
                return os.fsencode(f" {subject}\n") in table.read()
        case "unlinkable":
            devices = {os.stat(places.nearest_folder(path)).st_dev for path in (subject, detail)}
            return len(devices) == 1
    return True


def _is_served(port: int) -> bool:
    return port in listeners("self") | listeners("self", "udp")


def _may_bind_low(port: int) -> bool:
    first_free = int(sysctl("net.ipv4.ip_unprivileged_port_start") or _LOW_PORTS)
    return port < _LOW_PORTS and (port >= first_free or has_capability(_BIND_LOW_PORTS))


def _may_give_away(user: int, group: int) -> bool:
    return has_capability(_CHOWN) or (user in (-1, os.geteuid()) and group in os.getgroups())
