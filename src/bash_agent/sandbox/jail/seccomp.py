"""Seccomp filters, written as lists of rules. A filter binds the calling thread and all it starts."""

import ctypes
import errno
import os
import struct

from bash_agent.sandbox.jail import libc

# Name: (x86-64, aarch64). None where an architecture has only the newer form of the call.
_NUMBERS: dict[str, tuple[int | None, int | None]] = {
    "read": (0, 63),
    "open": (2, None),
    "stat": (4, None),
    "mmap": (9, 222),
    "ioctl": (16, 29),
    "access": (21, None),
    "socket": (41, 198),
    "connect": (42, 203),
    "sendto": (44, 206),
    "bind": (49, 200),
    "socketpair": (53, 199),
    "setsockopt": (54, 208),
    "clone": (56, 220),
    "execve": (59, 221),
    "kill": (62, 129),
    "fcntl": (72, 25),
    "truncate": (76, 45),
    "ftruncate": (77, 46),
    "chdir": (80, 49),
    "rename": (82, None),
    "mkdir": (83, None),
    "rmdir": (84, None),
    "creat": (85, None),
    "link": (86, None),
    "unlink": (87, None),
    "symlink": (88, None),
    "readlink": (89, None),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "ptrace": (101, 117),
    "syslog": (103, 116),
    "setuid": (105, 146),
    "setgid": (106, 144),
    "setreuid": (113, 145),
    "setregid": (114, 143),
    "setgroups": (116, 159),
    "setresuid": (117, 147),
    "setresgid": (119, 149),
    "getpgid": (121, 155),
    "setfsuid": (122, 151),
    "setfsgid": (123, 152),
    "getsid": (124, 156),
    "capset": (126, 91),
    "rt_sigqueueinfo": (129, 138),
    "utime": (132, None),
    "mknod": (133, None),
    "getpriority": (140, 141),
    "setpriority": (141, 140),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "pivot_root": (155, 41),
    "prctl": (157, 167),
    "chroot": (161, 51),
    "acct": (163, 89),
    "settimeofday": (164, 170),
    "mount": (165, 40),
    "umount2": (166, 39),
    "swapon": (167, 224),
    "swapoff": (168, 225),
    "reboot": (169, 142),
    "sethostname": (170, 161),
    "setdomainname": (171, 162),
    "iopl": (172, None),
    "ioperm": (173, None),
    "init_module": (175, 105),
    "delete_module": (176, 106),
    "quotactl": (179, 60),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "tkill": (200, 130),
    "sched_setaffinity": (203, 122),
    "clock_settime": (227, 112),
    "exit_group": (231, 94),
    "tgkill": (234, 131),
    "utimes": (235, None),
    "kexec_load": (246, 104),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "ioprio_set": (251, 30),
    "openat": (257, 56),
    "mkdirat": (258, 34),
    "mknodat": (259, 33),
    "fchownat": (260, 54),
    "futimesat": (261, None),
    "newfstatat": (262, 79),
    "unlinkat": (263, 35),
    "renameat": (264, 38),
    "linkat": (265, 37),
    "symlinkat": (266, 36),
    "readlinkat": (267, 78),
    "fchmodat": (268, 53),
    "faccessat": (269, 48),
    "unshare": (272, 97),
    "utimensat": (280, 88),
    "fallocate": (285, 47),
    "rt_tgsigqueueinfo": (297, 240),
    "fanotify_init": (300, 262),
    "prlimit64": (302, 261),
    "open_by_handle_at": (304, 265),
    "setns": (308, 268),
    "process_vm_writev": (311, 271),
    "finit_module": (313, 273),
    "sched_setattr": (314, 274),
    "renameat2": (316, 276),
    "seccomp": (317, 277),
    "kexec_file_load": (320, 294),
    "bpf": (321, 280),
    "execveat": (322, 281),
    "statx": (332, 291),
    "pidfd_send_signal": (424, 424),
    "io_uring_setup": (425, 425),
    "open_tree": (428, 428),
    "move_mount": (429, 429),
    "fsopen": (430, 430),
    "fspick": (433, 433),
    "pidfd_open": (434, 434),
    "clone3": (435, 435),
    "openat2": (437, 437),
    "pidfd_getfd": (438, 438),
    "faccessat2": (439, 439),
    "mount_setattr": (442, 442),
    "fchmodat2": (452, 452),
    "setxattrat": (463, 463),
    "removexattrat": (466, 466),
    "file_setattr": (469, 469),
}
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
SUPPORTED = os.uname().machine in _ARCHITECTURES
_COLUMN, _AUDIT_ARCH = _ARCHITECTURES.get(os.uname().machine, (0, 0))
NUMBERS = {name: number for name, row in _NUMBERS.items() if (number := row[_COLUMN]) is not None}

ALLOW, NOTIFY, _TRACE = 0x7FFF0000, 0x7FC00000, 0x7FF00000
SKIP = 0x50000
"""The call does nothing, and seems to succeed."""
REFUSE, ABSENT = SKIP | errno.EPERM, SKIP | errno.ENOSYS
_LOAD, _AND, _JUMP_EQUAL, _JUMP_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_X32_CALLS = 0x40000000
NEW_LISTENER, _WAIT_KILLABLE = 1 << 3, 1 << 5
ALL_BITS = 0xFFFFFFFF
HIGH_HALF = 8
"""Added to an argument's index, to test its upper 32 bits."""

Test = tuple[int, int, int]
"""An argument's index, a mask, and what the masked argument must equal."""
SyscallRule = tuple[str, int, list[Test]]
"""A call, the action to take, and tests that must all pass. The first rule that fits decides."""


def rules(action: int, calls: str, *tests: Test) -> list[SyscallRule]:
    return [(name, action, list(tests)) for name in calls.split()]


def refuse_ioctls(*requests: int) -> list[SyscallRule]:
    return [("ioctl", REFUSE, [(1, ALL_BITS, request)]) for request in requests]


EVERY_WALL = [
    *rules(ABSENT, "io_uring_setup"),  # its operations pass no filter
    *refuse_ioctls(0x5412, 0x541C),  # TIOCSTI and TIOCLINUX type into a terminal
]
NO_METADATA = [
    *rules(REFUSE, "chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat"),
    *rules(REFUSE, "utime utimes futimesat utimensat file_setattr"),
    *rules(REFUSE, "setxattr lsetxattr fsetxattr setxattrat"),
    *rules(REFUSE, "removexattr lremovexattr fremovexattr removexattrat"),
    *refuse_ioctls(0x40086602, 0x401C5820, 0x40087602),  # chattr
    # Landlock lets truncation through before Linux 6.2.
    *rules(REFUSE, "truncate"),
    *rules(REFUSE, "open", (1, os.O_ACCMODE | os.O_TRUNC, os.O_TRUNC)),
    *rules(REFUSE, "openat", (2, os.O_ACCMODE | os.O_TRUNC, os.O_TRUNC)),
]
NO_KEYS = rules(REFUSE, "add_key request_key keyctl")
IN_PLACE_OF_LANDLOCK = rules(REFUSE, "mount umount2 move_mount pivot_root")
NO_TRACING = rules(REFUSE, "ptrace process_vm_writev pidfd_getfd")
_SCHEDULING = "prlimit64 sched_setparam sched_setscheduler sched_setaffinity sched_setattr"
OWN_LIMITS_ONLY = [
    *rules(ALLOW, _SCHEDULING, (0, ALL_BITS, 0)),
    *rules(ALLOW, "setpriority", (0, ALL_BITS, 0), (1, ALL_BITS, 0)),
    *rules(ALLOW, "ioprio_set", (0, ALL_BITS, 1), (1, ALL_BITS, 0)),
    *rules(REFUSE, f"{_SCHEDULING} setpriority ioprio_set"),
]


def traced(table: list[SyscallRule]) -> list[SyscallRule]:
    """The same for a monitor that uses ptrace. A listener of the command's own would overrule it.

    A monitor that holds that call must refuse it itself.
    """
    no_listener = rules(REFUSE, "seccomp", (1, NEW_LISTENER, NEW_LISTENER))
    return [(name, _TRACE if act == NOTIFY else act, tests) for name, act, tests in table] + no_listener


def is_native(architecture: int, number: int) -> bool:
    return architecture == _AUDIT_ARCH and 0 <= number < _X32_CALLS


def _compile(table: list[SyscallRule], foreign: int) -> bytes:
    program = [(_LOAD, 0, 0, 4), (_JUMP_EQUAL, 1, 0, _AUDIT_ARCH), (_RETURN, 0, 0, foreign)]
    program += [(_LOAD, 0, 0, 0), (_JUMP_AT_LEAST, 0, 1, _X32_CALLS), (_RETURN, 0, 0, foreign)]
    for name, action, tests in table:
        if name not in NUMBERS:
            continue
        body = [(_RETURN, 0, 0, action)]
        for index, mask, value in tests:
            offset = 16 + 8 * (index % HIGH_HALF) + 4 * (index // HIGH_HALF)
            body[:0] = [(_LOAD, 0, 0, offset), (_AND, 0, 0, mask), (_JUMP_EQUAL, 0, len(body), value)]
        if tests:
            body.append((_LOAD, 0, 0, 0))
        program += [(_JUMP_EQUAL, 0, len(body), NUMBERS[name]), *body]
    program.append((_RETURN, 0, 0, ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def install(table: list[SyscallRule], *, foreign: int = ABSENT, keep_privileges: bool = False) -> int:
    """If a rule says `NOTIFY`, returns the descriptor on which those calls wait for an answer.

    32-bit calls have other numbers, so all get the action `foreign`. Only root can `keep_privileges`.
    """
    if not SUPPORTED:
        raise OSError(errno.ENOSYS, f"no seccomp filter is written for {os.uname().machine}")
    code = _compile(table, foreign)
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    if not keep_privileges:
        libc.forbid_new_privileges()
    if not any(action == NOTIFY for _, action, _ in table):
        return libc.syscall(NUMBERS["seccomp"], 1, 0, program)
    try:
        return libc.syscall(NUMBERS["seccomp"], 1, NEW_LISTENER | _WAIT_KILLABLE, program)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    # Before Linux 5.19, a signal can interrupt a call that the monitor has already taken.
    return libc.syscall(NUMBERS["seccomp"], 1, NEW_LISTENER, program)
