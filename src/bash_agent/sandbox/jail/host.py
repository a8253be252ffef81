"""Noticing when a command inspects the host's processes or sockets, none of which exist in a rehearsal."""

import os

from bash_agent.sandbox.jail.calls import Call
from bash_agent.sandbox.jail.libc import AT_FDCWD, AT_SYMLINK_NOFOLLOW, O_PATH
from bash_agent.sandbox.jail.seccomp import ALL_BITS, ALLOW, NOTIFY, rules

Limit = tuple[str, str]
"""A kind of limit, and its subject."""

_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16
_RAW, _TYPE_BITS, _NETLINK_OPTIONS = 3, 0xF, 270
_ICMP, _ICMP6, _SOCKET_LIST, _FIREWALL, _GENERIC = 1, 58, 4, 12, 16
_ADDRESS_PROBES = ("if_inet6", "ipv6_route")  # Java reads these at every start
_FROM_HERE = (0, ALL_BITS, AT_FDCWD & ALL_BITS)

_PROCESS_ARGUMENT = {
    **dict.fromkeys(["prlimit64", "pidfd_open", "getpgid", "getsid", "sched_setaffinity"], 0),
    **dict.fromkeys(["sched_setscheduler", "sched_setattr"], 0),
    **dict.fromkeys(["ptrace", "getpriority", "setpriority", "ioprio_set"], 1),
}
_FIRST_PROCESS_CALLS = "getpgid getsid sched_setaffinity"
WATCHED = [
    # Programs that walk a tree go from a descriptor or follow no links, and would be slowed the most.
    *rules(ALLOW, "newfstatat", (3, AT_SYMLINK_NOFOLLOW, AT_SYMLINK_NOFOLLOW)),
    *rules(NOTIFY, "newfstatat statx faccessat faccessat2 readlinkat", _FROM_HERE),
    *rules(NOTIFY, "stat access readlink chdir"),
    *rules(ALLOW, "openat", (2, os.O_DIRECTORY | O_PATH, os.O_DIRECTORY | O_PATH)),
    *rules(NOTIFY, "openat", _FROM_HERE),
    *rules(ALLOW, _FIRST_PROCESS_CALLS, (0, ALL_BITS, 0)),
    *rules(NOTIFY, f"{_FIRST_PROCESS_CALLS} pidfd_open getpriority bind"),
    *rules(NOTIFY, "socket", (1, _TYPE_BITS, _RAW)),
    *rules(NOTIFY, "socket", (0, ALL_BITS, _NETLINK)),
    *(rule for protocol in (_ICMP, _ICMP6) for rule in rules(NOTIFY, "socket", (2, ALL_BITS, protocol))),
    # The C library asks for the machine's addresses without options. `ip` and its like set some.
    *rules(NOTIFY, "setsockopt", (1, ALL_BITS, _NETLINK_OPTIONS)),
]


def last_process() -> int:
    """The last number given out in this namespace."""
    with open("/proc/loadavg", "rb") as file:
        return int(file.read().split()[-1])


class HostAccess:
    def __init__(self, shell: int) -> None:
        self._shell = shell

    def _is_own(self, process: int) -> bool:
        """Also one that has ended. Process 1 is the supervisor."""
        return process != 1 and (
            os.path.exists(f"/proc/{process}") or self._shell <= process <= last_process()
        )

    def signals_outside(self, target: int) -> bool:
        return target != 0 and not self._is_own(abs(target))

    def in_path(self, call: Call, path: str, flags: int) -> Limit | None:
        """`flags` are those with which it is opened, or O_PATH if it is only looked up."""
        own = f"/proc/{call.thread}/"
        if path.startswith(f"{own}cwd/"):
            path = f"{os.readlink(f'{own}cwd')}/{path.split('/', 4)[4]}"
        elif path.startswith(f"{own}fd/") and len(parts := path.split("/", 5)) == 6:
            path = f"{os.readlink('/'.join(parts[:5]))}/{parts[5]}"
        parts = os.path.normpath(path).strip("/").split("/") if "proc" in path else []
        if parts[:1] != ["proc"]:
            return None
        if len(parts) > 1 and parts[1].isdecimal() and not self._is_own(int(parts[1])):
            return "process", parts[1]
        if flags & os.O_PATH:
            return None
        if parts[1:2] == ["sysvipc"] or (len(parts) == 1 and flags & os.O_DIRECTORY):
            return "process", ""
        if "net" in parts[1:3] and parts[1] != "sys" and parts[-1] not in _ADDRESS_PROBES:
            return "sockets", ""
        return None

    def in_call(self, call: Call) -> Limit | None:
        if call.name == "setsockopt":
            return "sockets", ""
        if call.name == "socket":
            return _in_new_socket(call.integer(0), call.integer(1) & _TYPE_BITS, call.integer(2))
        if call.name in ("bind", "connect"):
            return _in_address(call.name, call.memory(1, min(call.integer(2), 128)))
        if call.name in _PROCESS_ARGUMENT:
            process = call.integer(_PROCESS_ARGUMENT[call.name])
            # The supervisor is the command's parent, and leads its group and session.
            if process > 1 and not self._is_own(process):
                return "process", str(process)
        return None


def _in_new_socket(family: int, kind: int, protocol: int) -> Limit | None:
    if family == _NETLINK:
        return ("sockets", "") if protocol in (_SOCKET_LIST, _FIREWALL, _GENERIC) else None
    if family in (_INET, _INET6):
        return ("network", "") if kind == _RAW or protocol in (_ICMP, _ICMP6) else None
    return None if family == _UNIX else ("network", "")


def _in_address(name: str, address: bytes) -> Limit | None:
    family, port = int.from_bytes(address[:2], "little"), int.from_bytes(address[2:4], "big")
    if name == "connect":
        is_abstract = family == _UNIX and address[2:3] == b"\0"
        return ("socket", os.fsdecode(address[2:].replace(b"\0", b"@"))) if is_abstract else None
    if family not in (_INET, _INET6):
        return None
    host = address[4:8] if family == _INET else address[8:24].removeprefix(bytes(10) + b"\xff\xff")
    if int.from_bytes(host, "big") > 1 and not (len(host) == 4 and host[0] == 127):
        return "network", ""
    return ("listen", str(port)) if port else None
