"""Programs that run outside on the sandbox's behalf, so none that a command could have replaced."""

import os
import shutil
import subprocess
from collections.abc import Mapping

from bash_agent.programs import path_outside

_SECONDS = 10


class TrustedPrograms:
    def __init__(self, environment: Mapping[str, str], workspace: str) -> None:
        """The system's own come first. `environment` is the one that the user started with."""
        self._environment, self._workspace = environment, workspace

    def start(self, name: str, *arguments: str, **variables: str) -> subprocess.Popen[bytes] | None:
        """None if it is not installed. It has no terminal to ask on."""
        path = os.pathsep.join([os.defpath, path_outside(self._environment, self._workspace)])
        if not (program := shutil.which(name, path=path)):
            return None
        return subprocess.Popen(
            [program, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**self._environment, "PATH": path, **variables},
            cwd="/",
            start_new_session=True,
        )

    def output(self, name: str, *arguments: str, **variables: str) -> str | None:
        """None unless it succeeds soon."""
        if not (process := self.start(name, *arguments, **variables)):
            return None
        with process:
            try:
                printed = process.communicate(timeout=_SECONDS)[0]
            except subprocess.TimeoutExpired:
                process.kill()
                return None
        return None if process.returncode else os.fsdecode(printed)
