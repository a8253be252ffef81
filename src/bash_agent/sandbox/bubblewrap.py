"""What the rehearsal and the sandbox share: finding bubblewrap, starting it, and explaining its failures."""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Literal

from bash_agent.errors import SetupError
from bash_agent.programs import find_program, own_path
from bash_agent.sandbox.jail import libc, namespaces, seccomp

FeatureKind = Literal[
    "linux",
    "processor",
    "kernel",
    "bubblewrap",
    "apparmor",
    "sysctl",
    "namespaces",
    "overlay",
    "broken",
    "landlock",
    "listener",
]

PYTHON = os.path.realpath(sys.executable)
PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
_CAP_SYS_ADMIN = 21
_EXIT_SECONDS = 1
_BLOCKED_SIGNS = (
    "uid map",
    "uid_map",
    "gid map",
    "namespace",
    "RTM_NEW",
    "not permitted",
    "ermission denied",
)
_SWITCHES = ("user.max_user_namespaces", "kernel.unprivileged_userns_clone")


class SandboxUnavailable(SetupError):
    """The message gives the cause and the fix."""

    def __init__(self, message: str, kind: FeatureKind = "broken") -> None:
        super().__init__(message, doctor_can_fix=kind in ("bubblewrap", "apparmor"))
        self.kind = kind


def find() -> str:
    """The path of bwrap, if this system supports the sandbox."""
    if sys.platform != "linux":
        raise SandboxUnavailable("The sandbox needs Linux. Use a Linux machine or VM to get it.", "linux")
    if not seccomp.SUPPORTED:
        raise SandboxUnavailable(
            f"The sandbox needs an x86-64 or aarch64 machine, not {os.uname().machine}.", "processor"
        )
    bwrap = find_program("bwrap")
    if bwrap is None:
        raise SandboxUnavailable("bubblewrap (bwrap) is not installed.", "bubblewrap")
    return bwrap


def sysctl(name: str) -> str:
    try:
        with open(f"/proc/sys/{name.replace('.', '/')}") as file:
            return file.read().strip()
    except OSError:
        return ""


def explain(stderr: bytes) -> SandboxUnavailable:
    """From what a failed bwrap or program of `jail` printed."""
    lines = stderr.decode(errors="replace").strip().splitlines() or ["no message"]
    said = next((line for line in lines if line.startswith("bwrap:")), lines[-1])[:200]
    if "not implemented" in said:
        return SandboxUnavailable(f"The kernel lacks a call ({said}). Use Linux 5.15 or later.", "kernel")
    if not any(sign in said for sign in _BLOCKED_SIGNS):
        return SandboxUnavailable(
            f"bubblewrap failed ({said}). Check that `bwrap --ro-bind / / true` works, or reinstall it."
        )
    return _namespaces_refused(said, by_bwrap=said.startswith("bwrap:"))


def _namespaces_refused(said: str, *, by_bwrap: bool) -> SandboxUnavailable:
    if switch := next((name for name in _SWITCHES if sysctl(name) == "0"), None):
        return SandboxUnavailable(
            f"User namespaces are turned off here ({said}). An administrator can raise the sysctl {switch}.",
            "sysctl",
        )
    if by_bwrap and sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
        return SandboxUnavailable(
            f"AppArmor keeps bubblewrap from using user namespaces ({said}).",
            "apparmor",
        )
    return SandboxUnavailable(
        f"bubblewrap may not use namespaces here ({said}). Allow them in the container's options, or in "
        "the AppArmor or SELinux policy.",
        "namespaces",
    )


def is_privileged() -> bool:
    """Root that needs no user namespace, and so keeps its rights over other users' files."""
    return os.geteuid() == 0 and has_capability(_CAP_SYS_ADMIN)


def has_capability(number: int) -> bool:
    with open("/proc/self/status", "rb") as file:
        effective = next(int(line.split()[1], 16) for line in file if line.startswith(b"CapEff"))
    return bool(effective >> number & 1)


def jail_program(module: ModuleType) -> list[str]:
    """The command that calls `main` of a module in `jail`, with the arguments that follow.

    That the caller has imported the module also caches its bytecode, which cannot be done inside.
    """
    source = (
        f"import sys; sys.path.append(sys.argv[1]); from {module.__name__} import main; main(*sys.argv[2:])"
    )
    # Some builds of Python do not start without it.
    libraries = os.environ.get("LD_LIBRARY_PATH")
    setting = ["/usr/bin/env", f"LD_LIBRARY_PATH={libraries}"] if libraries else []
    return [*setting, PYTHON, "-ISB", "-X", "utf8", "-c", source, PACKAGE_PARENT]


class Jail:
    """A program of `jail`, which joins a user namespace and a network that bubblewrap makes for it.

    Its first argument is for `namespaces.enter`, and `channel` leads to its stdin.
    """

    def __init__(self, module: ModuleType, arguments: Sequence[str], descriptors: Sequence[int] = ()) -> None:
        users = [] if is_privileged() else ["--unshare-user"]
        options = [*users, "--unshare-net", "--ro-bind", "/", "/"]
        bwrap = [find(), *options, "--", "/bin/sh", "-c", "echo $$; read -r _"]
        self.channel, stdin = socket.socketpair()
        inner, outer = socket.socketpair()
        self._errors = libc.memory_file()
        self._started: list[subprocess.Popen[bytes]] = []
        try:
            # Python takes longer to start, so it goes first.
            program = [*jail_program(module), str(outer.fileno()), *arguments]
            self.process = self._start(program, stdin.fileno(), self._errors, (outer.fileno(), *descriptors))
            self._start(bwrap, inner.fileno(), inner.fileno(), ())
        except OSError as error:
            self.close()
            raise explain(os.fsencode(str(error))) from None
        finally:
            for each in (stdin, inner, outer):
                each.close()

    def _start(
        self, argv: list[str], stdin: int, stdout: int, descriptors: Sequence[int]
    ) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            argv,
            stdin=stdin,
            stdout=stdout,
            stderr=self._errors,
            pass_fds=descriptors,
            cwd="/",
            env={"PATH": own_path()},
            start_new_session=True,
        )
        self._started.append(process)
        return process

    def stderr(self) -> bytes:
        return contents(self._errors)

    def failure(self, if_silent: bytes = b"") -> SandboxUnavailable:
        """Why the program has hung up or not answered."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self.process.wait(_EXIT_SECONDS) == namespaces.NOT_ISOLATED:
                return _namespaces_refused("bwrap: it made no namespace", by_bwrap=True)
        return explain(self.stderr() or if_silent)

    def close(self) -> None:
        """Kills what has not ended by now."""
        self.channel.close()
        for process in self._started:
            process.kill()
            process.wait()
        os.close(self._errors)


def contents(descriptor: int) -> bytes:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)


def check(argv: Sequence[str]) -> None:
    """Run `argv`, and raise `SandboxUnavailable` if it fails."""
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, start_new_session=True
        )
    except subprocess.TimeoutExpired:
        raise explain(b"no answer in 10 s") from None
    except OSError as error:
        raise explain(os.fsencode(str(error))) from None
    if done.returncode:
        raise explain(done.stderr)
