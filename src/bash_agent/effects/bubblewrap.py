"""What the rehearsal and the sandbox share: finding bubblewrap, starting it, and explaining its failures."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from types import ModuleType

from bash_agent.effects.jail import landlock, seccomp
from bash_agent.errors import AgentError

PYTHON = os.path.realpath(sys.executable)
PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
# The last capability is needed only by `demote_root`, which drops it before the command starts.
_ROOT_CAPABILITIES = ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_SYS_ADMIN")
_CAP_SYS_ADMIN = 21
_BLOCKED_SIGNS = (
    "uid map",
    "uid_map",
    "gid map",
    "namespace",
    "RTM_NEW",
    "not permitted",
    "ermission denied",
)


class SandboxUnavailable(AgentError):
    """The message gives the cause and the fix."""


def find() -> str:
    """The path of bwrap, if the kernel has what must go with it."""
    if sys.platform != "linux":
        raise SandboxUnavailable("The sandbox needs Linux. Use a Linux machine or VM to get it.")
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise SandboxUnavailable(
            "bubblewrap (bwrap) is not installed. Install it, for example with `sudo apt install bubblewrap`."
        )
    if not seccomp.SUPPORTED:
        raise SandboxUnavailable(f"The sandbox needs an x86-64 or aarch64 machine, not {os.uname().machine}.")
    if landlock.abi() < landlock.MOVES_ABI:
        raise SandboxUnavailable(
            "Landlock is missing, blocked or too old. Use Linux 5.19 or later, with Landlock turned on."
        )
    return os.path.abspath(bwrap)


def explain(stderr: bytes) -> str:
    """The cause and the fix, from what a failed bwrap printed."""
    lines = stderr.decode(errors="replace").strip().splitlines() or ["no message"]
    said = next((line for line in lines if line.startswith("bwrap:")), lines[-1])[:200]
    if "unknown option" in said.lower():
        return f"bubblewrap is too old ({said}). Install bubblewrap 0.11 or later, which has overlays."
    if "overlay" in said:
        return (
            f"bubblewrap cannot mount an overlay here ({said}). Use a folder on a local disk, such as ext4."
        )
    if any(sign in said for sign in _BLOCKED_SIGNS):
        return (
            f"bubblewrap may not create user namespaces here ({said}). Allow them: on Ubuntu with an "
            "AppArmor profile for bwrap, elsewhere with the sysctl user.max_user_namespaces or the "
            "container's options."
        )
    return f"bubblewrap failed ({said}). Check that `bwrap --ro-bind / / true` works, or reinstall it."


def is_privileged() -> bool:
    """Root that needs no user namespace, and so keeps its rights over other users' files."""
    if os.geteuid() != 0:
        return False
    with open("/proc/self/status", "rb") as file:
        effective = next(int(line.split()[1], 16) for line in file if line.startswith(b"CapEff"))
    return bool(effective >> _CAP_SYS_ADMIN & 1)


def user_options() -> list[str]:
    return [] if is_privileged() else ["--unshare-user"]


def namespace_options() -> list[str]:
    """No network, and no capabilities."""
    options = [*user_options(), "--unshare-net", "--unshare-ipc", "--cap-drop", "ALL"]
    if os.geteuid() == 0:
        options += [word for name in _ROOT_CAPABILITIES for word in ("--cap-add", name)]
    return options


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


def failure_of(argv: Sequence[str]) -> str | None:
    """Run `argv`, and explain why it failed if it did."""
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        return explain(b"no answer in 10 s" if not isinstance(error, OSError) else os.fsencode(str(error)))
    return explain(done.stderr) if done.returncode else None
