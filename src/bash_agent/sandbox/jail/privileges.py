"""Calls that a rehearsal has no right to make, although the real run may have."""

import os
import resource
import stat
import struct

from bash_agent.sandbox.jail.calls import Call
from bash_agent.sandbox.jail.seccomp import ALL_BITS, ALLOW, NEW_LISTENER, NOTIFY, rules

Privilege = tuple[str, int | None]
"""What a call does, in words that follow "it", and the capability that it takes, if any."""

_SETGID, _SETUID, _SETPCAP, _MODULE, _RAWIO, _CHROOT, _PACCT = 6, 7, 8, 16, 17, 18, 20
_ADMIN, _BOOT, _NICE, _RESOURCE, _TIME, _MKNOD, _SETFCAP, _SYSLOG = 21, 22, 23, 24, 25, 27, 31, 34
_NAMESPACES, _USER_NAMESPACE = 0x7E020000, 0x10000000
_DROP_CAPABILITY, _SET_SECURE_BITS = 24, 28
_SET_FLAGS, _SET_FILE_ATTRIBUTES = 0x40086602, 0x401C5820
_REAL_TIME_IO = 1

_ALWAYS: dict[str, Privilege] = {
    call: (words, capability)
    for calls, words, capability in (
        ("setgroups", "changes its user or group", _SETGID),
        (
            "mount umount2 move_mount pivot_root fsopen fspick open_tree mount_setattr",
            "mounts or unmounts a file system",
            _ADMIN,
        ),
        ("chroot", "changes its root folder", _CHROOT),
        ("setns", "enters a namespace", None),
        ("swapon swapoff sethostname setdomainname quotactl", "changes the system's settings", _ADMIN),
        ("bpf fanotify_init open_by_handle_at", "uses the kernel as only root may", _ADMIN),
        ("acct", "changes the system's settings", _PACCT),
        ("reboot kexec_load kexec_file_load", "stops or restarts the machine", _BOOT),
        ("init_module finit_module delete_module", "loads or removes a kernel module", _MODULE),
        ("settimeofday clock_settime", "sets the clock", _TIME),
        ("iopl ioperm", "uses the hardware", _RAWIO),
        ("syslog", "uses the kernel's log", _SYSLOG),
        ("add_key request_key keyctl", "uses the kernel's keys", None),
        # These are held only with the arguments that `WATCHED` names.
        ("prctl", "changes its capabilities", _SETPCAP),
        ("ioctl", "changes a file's flags", None),
        ("seccomp", "watches system calls", None),
    )
    for call in calls.split()
}
_ID_COUNTS = {"setuid": 1, "setreuid": 2, "setresuid": 3, "setfsuid": 1}
_ID_COUNTS |= {call.replace("uid", "gid"): count for call, count in _ID_COUNTS.items()}
_OWNER_ARGUMENT = {"chown": 1, "lchown": 1, "fchown": 1, "fchownat": 2}
_MODE_ARGUMENT = {"mknod": 1, "mknodat": 2}
_NAME_ARGUMENT = {"setxattrat": 3, "removexattrat": 3}
_NAME_ARGUMENT |= {f"{kind}{verb}xattr": 1 for kind in ("", "l", "f") for verb in ("set", "remove")}
_SOMETIMES = "unshare clone3 capset setpriority sched_setscheduler sched_setattr ioprio_set prlimit64 ptrace"

REFUSED = ("add_key", "request_key", "keyctl", "seccomp")
"""The monitor refuses these itself, because the kernel might allow them."""
NAMESPACE_CALLS = ("unshare", "clone", "clone3", "setns")
WATCHED = [
    *(
        rule
        for option in (_DROP_CAPABILITY, _SET_SECURE_BITS)
        for rule in rules(NOTIFY, "prctl", (0, ALL_BITS, option))
    ),
    *(
        rule
        for request in (_SET_FLAGS, _SET_FILE_ATTRIBUTES)
        for rule in rules(NOTIFY, "ioctl", (1, ALL_BITS, request))
    ),
    *rules(NOTIFY, "seccomp", (1, NEW_LISTENER, NEW_LISTENER)),
    *rules(ALLOW, "clone", (0, _NAMESPACES, 0)),
    *rules(ALLOW, "prlimit64", (0, ALL_BITS, 0), (2, ALL_BITS, 0)),
    *rules(
        NOTIFY,
        " ".join([*sorted(_ALWAYS.keys() - {"prctl", "ioctl", "seccomp"}), *_ID_COUNTS, "clone", _SOMETIMES]),
    ),
]


def needed_by(call: Call) -> Privilege | None:
    name = call.name
    if name in _ALWAYS:
        return _ALWAYS[name]
    if name in _ID_COUNTS:
        own, capability = (os.getuid(), _SETUID) if "uid" in name else (os.getgid(), _SETGID)
        if any(call.integer(index) not in (-1, own) for index in range(_ID_COUNTS[name])):
            return "changes its user or group", capability
    elif name in NAMESPACE_CALLS:
        flags = struct.unpack("Q", call.memory(0, 8))[0] if name == "clone3" else call.arguments[0]
        if flags & _NAMESPACES:
            return "makes a namespace", None if flags & _USER_NAMESPACE else _ADMIN
    elif name in _MODE_ARGUMENT:
        if stat.S_IFMT(call.arguments[_MODE_ARGUMENT[name]] & 0xFFFF) in (stat.S_IFCHR, stat.S_IFBLK):
            return "makes a device", _MKNOD
    elif name in _NAME_ARGUMENT:
        if call.memory(_NAME_ARGUMENT[name], 20).startswith((b"trusted.", b"security.capability\0")):
            return "sets an attribute that only root may", _SETFCAP
    elif name == "capset":
        if _asks_for_capabilities(call):
            return "changes its capabilities", _SETPCAP
    elif name == "prlimit64":
        return _raised_limit(call)
    elif name == "ptrace":
        if _status(call, b"TracerPid") == b"1":
            return "traces a process", None
    elif _raises_priority(call):
        return "raises a priority", _NICE
    return None


def new_owner(call: Call) -> tuple[int, int]:
    """The user and group that a call gives a file. -1 for what stays."""
    index = _OWNER_ARGUMENT.get(call.name)
    return (-1, -1) if index is None else (call.integer(index), call.integer(index + 1))


def _status(call: Call, field: bytes) -> bytes:
    with open(f"/proc/{call.thread}/status", "rb") as file:
        return file.read().partition(b"\n%b:" % field)[2].split()[0]


def _asks_for_capabilities(call: Call) -> bool:
    effective, permitted, inherited = struct.unpack("3I", call.memory(1, 12))
    return bool((effective | permitted | inherited) & ~int(_status(call, b"CapPrm"), 16))


def _raised_limit(call: Call) -> Privilege | None:
    if not call.arguments[2]:
        return None
    kind, wanted = call.integer(1), struct.unpack("2Q", call.memory(2, 16))[1]
    # The monitor has the limits of the real run. Unlimited is -1, which is the largest value when unsigned.
    here, really = (resource.prlimit(process, kind)[1] % (1 << 64) for process in (call.thread, 0))
    return None if wanted <= here else ("raises a resource limit", None if wanted <= really else _RESOURCE)


def _raises_priority(call: Call) -> bool:
    if call.name == "setpriority":
        return call.integer(2) < os.getpriority(os.PRIO_PROCESS, call.thread)
    if call.name == "ioprio_set":
        return call.integer(2) >> 13 == _REAL_TIME_IO
    if call.name == "sched_setattr":
        return struct.unpack("2I", call.memory(1, 8))[1] in (os.SCHED_FIFO, os.SCHED_RR)
    return call.name == "sched_setscheduler" and call.integer(1) & 0xFF in (os.SCHED_FIFO, os.SCHED_RR)
