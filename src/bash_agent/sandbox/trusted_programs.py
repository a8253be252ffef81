"""Programs that run outside on the sandbox's behalf, so none that a command could have planted."""

import os
import shutil
import subprocess
from collections.abc import Mapping

from bash_agent.changes import places

_SECONDS = 10


def path_outside(environment: Mapping[str, str], workspace: str) -> str:
    """The user's PATH, less the folders that a command may have written unasked."""
    own = (each for each in os.get_exec_path(environment) if os.path.isabs(each))
    return os.pathsep.join(each for each in own if not places.within(os.path.realpath(each), workspace))


class TrustedPrograms:
    def __init__(self, environment: Mapping[str, str], workspace: str) -> None:
        """The system's own come first. `environment` is the one that the user started with."""
        path = filter(None, [os.defpath, path_outside(environment, workspace)])
        self._environment = {**environment, "PATH": os.pathsep.join(path)}

    def start(self, name: str, *arguments: str, **variables: str) -> subprocess.Popen[bytes] | None:
        """None if it is not installed. It has no terminal to ask on."""
        if not (program := shutil.which(name, path=self._environment["PATH"])):
            return None
        return subprocess.Popen(
            [program, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=self._environment | variables,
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
