"""Git, run in an empty repository of our own.

A real repository's config, hooks and attributes can name programs for git to run, so git never sees them.
It is lent only data: objects, refs, an index and ignore rules.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from bash_agent.programs import own_path

_SECONDS = 5
_DEEPEST = 200
"""Python makes and removes folders by recursion."""


class Unreadable(Exception):
    """The repository is damaged or too large, or there is no git."""


class Deadline:
    def __init__(self, seconds: float | None = None) -> None:
        self._end = time.monotonic() + (seconds or _SECONDS)

    def check(self) -> float:
        """Returns the seconds that are left."""
        if (left := self._end - time.monotonic()) <= 0:
            raise Unreadable
        return left


def config_for(*, sha256: bool, reftable: bool = False) -> bytes:
    lines = ["[core]", "repositoryformatversion = 1", "[extensions]"]
    lines += ["objectformat = sha256"] if sha256 else []
    lines += ["refstorage = reftable"] if reftable else []
    return "\n".join(lines).encode()


class ScratchGit:
    """Makes its folder at the first use."""

    def __init__(self, deadline: Deadline, *, sha256: bool = False) -> None:
        self._deadline, self._sha256 = deadline, sha256

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        folder = tempfile.TemporaryDirectory(prefix="bash-agent-git-")
        for name in ("objects/info", "refs"):
            Path(folder.name, ".git", name).mkdir(parents=True)
        Path(folder.name, ".git/HEAD").write_text("ref: refs/heads/main\n")
        Path(folder.name, ".git/config").write_bytes(config_for(sha256=self._sha256))
        return folder

    def close(self) -> None:
        if "_folder" in vars(self):
            self._folder.cleanup()

    def place(self, name: str) -> Path:
        """Its folder is made."""
        if name.count("/") > _DEEPEST:
            raise Unreadable
        (path := Path(self._folder.name, name)).parent.mkdir(parents=True, exist_ok=True)
        return path

    def put(self, name: str, content: bytes) -> None:
        self.place(name).write_bytes(content)

    def borrow_objects(self, folder: str) -> None:
        # Through a link, since the list of alternates cannot hold every name.
        self.place(".git/borrowed").symlink_to(folder)
        self.put(".git/objects/info/alternates", b"../borrowed\n")

    def run(
        self,
        *arguments: str,
        lines: Iterable[str] = (),
        end: str = "\n",
        worst: int = 0,
        strict: bool = False,
    ) -> list[str]:
        """`end` closes each line of input and output.

        An exit code above `worst` raises `Unreadable`, and with `strict` so does a warning.
        """
        folder = self._folder.name
        environment = {
            "GIT_DIR": f"{folder}/.git",
            "GIT_WORK_TREE": folder,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_OPTIONAL_LOCKS": "0",
            "PATH": own_path(),
        }
        try:
            done = subprocess.run(
                ["git", *arguments],
                input=os.fsencode("".join(line + end for line in lines)),
                cwd=folder,
                env=environment,
                capture_output=True,
                timeout=self._deadline.check(),
                start_new_session=True,
            )
        except (OSError, subprocess.SubprocessError):
            raise Unreadable from None
        if not 0 <= done.returncode <= worst or (strict and done.stderr):
            raise Unreadable
        return os.fsdecode(done.stdout).split(end)[:-1]
