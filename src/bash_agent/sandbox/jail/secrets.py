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
from bash_agent.sandbox.jail.calls import Call, PathArgument, status_of, walk
from bash_agent.sandbox.jail.overlay_repairs import identity
from bash_agent.sandbox.jail.overlays import Layers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from bash_agent.core import SandboxSpec


class SecretError(OSError):
    def __init__(self, path: str) -> None:
        super().__init__(errno.EACCES, "secret", path)


def _resolved_for(call: Call, path: str, *, follow: bool) -> str:
    """As `realpath`, but /proc/self is the caller, by whichever way it is reached."""
    done = ""

    def step(name: str, pending: list[str]) -> str:
        nonlocal done
        if name == "..":
            done = done.rpartition("/")[0]
            return ""
        if done == "/proc" and name in ("self", "thread-self"):
            name = str(call.process) if name == "self" else f"{call.process}/task/{call.thread}"
        try:
            target = os.readlink(f"{done}/{name}") if pending or follow else ""
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise
            target = ""  # go on, since a hidden folder seems empty here
        if not target:
            done = f"{done}/{name}"
        elif target.startswith("/"):
            done = ""
        return target

    walk(path, step)
    return done or "/"


class Secrets:
    def __init__(self, spec: "SandboxSpec", layers: Layers) -> None:
        import re  # noqa: PLC0415  # slow, and most rehearsals do not need it

        self._hidden, self._linked = tuple(f"{path}/" for path in spec.hidden), set(spec.linked_secrets)
        self._secret_name, self._no_secret = map(re.compile, spec.secret_patterns or ["(?!)", ""])
        self._layers = layers

    def screen(self, call: Call, note: Callable[[str, str], None]) -> int:
        """Raises `SecretError`, or gives the error for a call that cannot be checked, or 0."""
        name = call.name
        if name == "openat2":  # it can give a path another root, and callers fall back on `openat`
            return errno.ENOSYS
        try:
            if name in privileges.NAMESPACE_CALLS and (privilege := privileges.needed_by(call)):
                note("rights", privilege[0])
                return errno.EPERM
            match call.action:
                case "look up":
                    # A hidden file can be seen to exist, but a hidden folder would seem empty.
                    path = _resolved_for(call, call.target.path(), follow=False)
                    if path.startswith(self._hidden):
                        raise SecretError(path)
                case "open" | "run" | "alter":
                    self._check_argument(call, call.target, follow=True)
                case "make" | "remove":
                    self._check_argument(call, call.target, follow=False)
                case "link" | "rename":
                    self._check_argument(call, call.source, follow=call.action == "link")
                    self._check_argument(call, call.target, follow=False)
        except SecretError:
            raise
        except (OSError, OverflowError, ValueError, struct.error) as failure:
            if isinstance(failure, PermissionError):
                note("hidden", "")
            return getattr(failure, "errno", None) or errno.EFAULT
        return 0

    def _check_argument(self, call: Call, argument: PathArgument, *, follow: bool) -> None:
        path = _resolved_for(call, argument.path(), follow=follow)
        self.check(path, status_of(path, follow=False))

    def check(self, path: str, status: os.stat_result | None) -> None:
        """Raises `SecretError` for a resolved path that must be neither read nor given another name."""
        if f"{path}/".startswith(self._hidden):
            raise SecretError(path)
        if not status or not stat.S_ISREG(status.st_mode):
            return
        name = os.path.basename(path)
        has_secret_name = self._secret_name.fullmatch(name) and not self._no_secret.search(path)
        if identity(status) in self._linked or (has_secret_name and self._layers.is_real(path)):
            raise SecretError(path)
