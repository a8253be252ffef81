"""Which of the limits that a rehearsal ran into would not have stopped the real run, and their wording."""

import os
from collections.abc import Iterable, Iterator

from bash_agent.changes import places
from bash_agent.sandbox import bubblewrap
from bash_agent.sandbox.jail import programs
from bash_agent.sandbox.jail.sockets import listeners

_JOBS = "it leaves background jobs running"
# In the order in which they are told: causes come before the failures that they lead to.
REASONS = {
    "secret": "it uses the secret file {}, which this preview may not",
    "network": "it needs the network",
    "port": "it talks to a server on localhost:{}",
    "outside": "it changes {}, where no preview is possible",
    "socket": "it talks to another program through a socket or FIFO",
    "program": "it runs {}, which needs rights that a preview does not give",
    "foreign": "it runs a 32-bit program, which cannot be watched",
    "rights": "it {}, which a preview does not allow",
    "device": "it opens the device {}, which a preview does not allow",
    "listen": "it listens on port {}, where the real run may fare otherwise",
    "signal": "it signals other processes",
    "sockets": "it looks at the machine's sockets or network, which a preview cannot see",
    "process": "it looks at other processes, which a preview cannot see",
    "keyboard": "it reads from the keyboard",
    "owner": "it changes {}, which belongs to another user or group",
    "links": "it changes {}, which has hard links elsewhere",
    "large": "it reads or rewrites {}, which is too large for a preview",
    "disk": "it needs more disk space than a preview gets",
    "unmovable": "the move of {} could not be rehearsed",
    "unlinkable": "a hard link to {} could not be rehearsed",
    "hidden": "it runs a program that cannot be watched",
    "memory": "it needs more memory than a preview gets",
    "processes": "it starts more processes than a preview allows",
    "time": "it was still running after {seconds:g} s",
    "jobs": _JOBS,
    "daemon": _JOBS,
}
_CHOWN, _BIND_LOW_PORTS = 0, 10
_LOW_PORTS = 1024


def limits_met(report: Iterable[tuple[str, str, str]]) -> Iterator[tuple[str, str]]:
    """Each kind and subject, less the failures that the real run would meet too."""
    for kind, subject, detail in report:
        if kind in REASONS and _would_differ(kind, subject, detail):
            yield kind, os.path.basename(subject) if kind == "program" else subject
        elif kind == "chown" and _may_give_away(int(subject), int(detail)):
            yield "rights", "gives a file to another user or group"


def reasons(limits: dict[str, str], workspace: str, seconds: float) -> list[str]:
    told = (
        wording.format(places.shown(limits[kind], workspace), seconds=seconds)
        for kind, wording in REASONS.items()
        if kind in limits
    )
    return list(dict.fromkeys(told))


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
            return not detail or _has_capability(int(detail))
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
    first_free = int(bubblewrap.sysctl("net.ipv4.ip_unprivileged_port_start") or _LOW_PORTS)
    return port < _LOW_PORTS and (port >= first_free or _has_capability(_BIND_LOW_PORTS))


def _may_give_away(user: int, group: int) -> bool:
    return _has_capability(_CHOWN) or (user in (-1, os.geteuid()) and group in os.getgroups())


def _has_capability(number: int) -> bool:
    with open("/proc/self/status", "rb") as file:
        effective = next(int(line.split()[1], 16) for line in file if line.startswith(b"CapEff"))
    return bool(effective >> number & 1)
