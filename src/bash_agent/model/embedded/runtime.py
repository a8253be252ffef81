"""Whether llama.cpp can run here. This is checked before a download, which might be wasted."""

import subprocess
import sys
from importlib.util import find_spec

from bash_agent.errors import AgentError, SetupError


class NoOpenMP(SetupError):
    def __init__(self) -> None:
        super().__init__("The embedded model needs the OpenMP library, libgomp.", doctor_can_fix=True)


def check() -> None:
    """Load it in a process of its own, as the server will."""
    loading = subprocess.run(
        [sys.executable, "-P", "-c", "import xllamacpp"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        cwd="/",
        check=False,
        start_new_session=True,
    )
    if loading.returncode:
        log = loading.stderr.decode(errors="replace").strip().splitlines()
        raise import_failure(log or [f"exit status {loading.returncode}"])


def import_failure(log: list[str]) -> AgentError:
    """The cause and the fix, from what the process that could not load llama.cpp printed."""
    if not find_spec("xllamacpp"):
        return AgentError(
            "The embedded model cannot run here: llama.cpp (xllamacpp) is not installed.\n"
            "It is built for macOS 13 or later, and for glibc Linux on x86-64 or aarch64.\n"
            "Use a server (--base-url) or an NVIDIA key instead."
        )
    if any("libgomp" in line for line in log):
        return NoOpenMP()
    return AgentError(f"llama.cpp cannot be loaded: {log[-1]}.\nReinstall bash-agent, or use --base-url.")
