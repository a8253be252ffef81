"""Keeping secret files from a rehearsal that nobody was asked about.

Those that are known beforehand are also covered by mounts, which hold whatever the command does to a path
after it has been checked here.
"""

import errno
import os
import stat
import struct
from _collections_abc import Callable  # `collections` is slow to import

from bash_agent.sandbox.jail import privileges
from bash_agent.sandbox.jail.calls import ALTERS, LINKS, MAKES, OPENS, REMOVES, RENAMES, RUNS, Call, status_of
from bash_agent.sandbox.jail.neighbours import LOOKUPS
from bash_agent.sandbox.jail.overlays import Layers

Identity = tuple[int, int, int]
SecretOrders = tuple[list[str], set[Identity], list[str]]
"""The hidden paths, those of their files that have other hard links, and `Guards.secret_patterns`."""
_MAX_SYMLINKS = 40


class SecretError(OSError):
    def __init__(self, path: str) -> None:
        super().__init__(errno.EACCES, "secret", path)


def identity(status: os.stat_result) -> Identity:
    """The same through an overlay, which has its own device and may set an inode number's high bits."""
    return status.st_ino & 0xFFFFFFFF, status.st_size, status.st_mtime_ns


def _resolved_for(call: Call, path: str, *, follow: bool) -> str:
    """As `realpath`, but /proc/self is the caller, by whichever way it is reached."""
    done, pending, symlinks = "", path.split("/")[::-1], 0
    while pending:
        if (name := pending.pop()) in ("", ".", ".."):
            done = done.rpartition("/")[0] if name == ".." else done
            continue
        if done == "/proc" and name in ("self", "thread-self"):
            name = str(call.process) if name == "self" else f"{call.process}/task/{call.thread}"
        try:
            target = os.readlink(f"{done}/{name}") if pending or follow else ""
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise
            target = ""
        if not target:
            done = f"{done}/{name}"
        elif (symlinks := symlinks + 1) > _MAX_SYMLINKS:
            raise OSError(errno.ELOOP, path)
        else:
            done = "" if target.startswith("/") else done
            pending += target.split("/")[::-1]
    return done or "/"


class Secrets:
    def __init__(self, orders: SecretOrders, layers: Layers) -> None:
        import re  # slow, and few rehearsals need it

        self._hidden, self._linked = tuple(f"{path}/" for path in orders[0]), orders[1]
        self._secret_name, self._no_secret = map(re.compile, orders[2] or ["(?!)", ""])
        self._layers = layers

    def screen(self, call: Call, note: Callable[[str, str], None]) -> int:
        """Raises `SecretError`, or gives the error for a call that cannot be checked, or 0."""
        name = call.name
        if name == "openat2":  # it can give a path another root, and callers fall back on `openat`
            return errno.ENOSYS
        try:
            if name in privileges.NAMESPACE_CALLS and (need := privileges.need_of(call)):
                note("rights", need[0])
                return errno.EPERM
            if name in LOOKUPS:
                # A hidden file can be seen to exist, but a hidden folder would seem empty.
                path = _resolved_for(call, call.path(LOOKUPS[name]), follow=False)
                if path.startswith(self._hidden):
                    raise SecretError(path)
            followed = [table[name] for table in (OPENS, RUNS, ALTERS, LINKS) if name in table]
            named = [table[name] for table in (MAKES, REMOVES) if name in table]
            for place in (*followed, *named, *RENAMES.get(name, ())):
                path = _resolved_for(call, call.path(place), follow=place in followed)
                self.check(path, status_of(path, follow=False))
        except SecretError:
            raise
        except (OSError, OverflowError, ValueError, struct.error) as failure:
            if isinstance(failure, PermissionError):
                note("hidden", "")
            return getattr(failure, "errno", None) or errno.EFAULT
        return 0

    def check(self, path: str, status: os.stat_result | None) -> None:
        """Raises `SecretError` for a resolved path that must be neither read nor given another name."""
        if f"{path}/".startswith(self._hidden):
            raise SecretError(path)
        if not status or not stat.S_ISREG(status.st_mode):
            return
        is_named_so = self._secret_name.fullmatch(os.path.basename(path)) and not self._no_secret.search(path)
        if identity(status) in self._linked or (is_named_so and self._layers.is_real(path)):
            raise SecretError(path)
