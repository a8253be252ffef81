"""Which gate a shell gets."""

from pathlib import Path
from typing import Any

from bash_agent.config.values import Config
from bash_agent.gate.gate import Gate
from bash_agent.remote.gate import gate_for
from bash_agent.shell.bash import Bash


def open_gate(bash: Bash, settings: Config, workspace: Path, **parts: Any) -> Gate:
    """The gate for wherever `bash` runs, with the arguments of `Gate`. It connects to a remote target."""
    if not bash.target.remote:
        return Gate(bash, settings, workspace, **parts)

    return gate_for(bash, settings, workspace, **parts)
