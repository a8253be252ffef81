"""Entering the namespaces that bubblewrap has made, and making further ones inside them.

Whoever joins a user namespace of its own user has every capability there. So the mounts are built from here,
alike with every version of bubblewrap, and no second user namespace is needed.
"""

import fcntl
import os

from bash_agent.sandbox.jail import libc

MOUNTS, IPC, USERS, PROCESSES = 0x20000, 0x8000000, 0x10000000, 0x20000000
NOT_ISOLATED = 3
"""The exit code if bubblewrap has run, but made no namespace."""
_GET_OWNER = 0xB701
_RECURSIVE, _PRIVATE, _SLAVE = 0x4000, 0x40000, 0x80000


def _is_current(space: int, name: str) -> bool:
    return os.path.samestat(os.fstat(space), os.stat(f"/proc/self/ns/{name}"))


def join_owner(space: int) -> None:
    """Join the user namespace that has power over `space`. Root may be in it already."""
    if not _is_current(users := fcntl.ioctl(space, _GET_OWNER), "user"):
        libc.call("setns", users, 0)
    os.close(users)


def enter(bwrap: int, *, follow: bool) -> None:
    """`bwrap` is a socket to a process in bubblewrap, which tells its number and ends when that closes."""
    if not (process := os.read(bwrap, 20).strip()).isdigit():
        raise SystemExit(1)  # bubblewrap has said why
    network = os.open(b"/proc/%b/ns/net" % process, os.O_RDONLY)
    if _is_current(network, "net"):
        raise SystemExit(NOT_ISOLATED)
    # Left open: if bubblewrap forbids further user namespaces, it does so by using up the last with this one.
    os.open(b"/proc/%b/ns/user" % process, os.O_RDONLY)
    join_owner(network)
    libc.call("setns", network, 0)
    libc.call("unshare", IPC)
    own_mounts(follow=follow)
    os.close(network)
    os.close(bwrap)


def own_mounts(*, follow: bool) -> None:
    """What this process now mounts is seen only by it and its children.

    With `follow`, what the system mounts later shows here too, and is writable.
    """
    libc.call("unshare", MOUNTS)
    libc.call("mount", None, b"/", None, _RECURSIVE | (_SLAVE if follow else _PRIVATE), None)


def own_users(proc: int) -> bool:
    """Move to a nested user namespace with the same users, if that is allowed.

    No other process can then be traced from here, nor its files be reached through /proc.
    `proc` is that folder, opened where it is writable.
    """
    process, (wait, go) = os.getpid(), os.pipe()
    if not (helper := os.fork()):  # only a process outside may map other users than itself
        try:
            os.close(go)
            os.fchdir(proc)
            for name in ("uid_map", "gid_map") if os.read(wait, 1) else ():
                with open(f"self/{name}", "rb") as ours, open(f"{process}/{name}", "wb") as new:
                    new.writelines(b"%b %b %b\n" % (at, at, size) for at, _, size in map(bytes.split, ours))
            os._exit(0)
        finally:
            os._exit(1)
    try:
        libc.call("unshare", USERS)
        is_made = bool(os.write(go, b"."))
    except OSError:
        is_made = False
    os.close(go)
    os.close(wait)
    if os.waitpid(helper, 0)[1]:
        raise SystemExit("bash-agent: the users of the sandbox's namespace could not be mapped")
    return is_made


def main(bwrap: str) -> None:
    """A probe: answers on its stdin if user namespaces can be nested."""
    enter(int(bwrap), follow=True)
    if own_users(os.open("/proc", os.O_PATH)):
        os.write(0, b".")
