"""The folders whose files apply to a workspace, and reading those files. They may be a stranger's."""

import contextlib
import os
from pathlib import Path

from bash_agent.policy.secret_files import has_secret_name
from bash_agent.wording.text import near


class Unusable(Exception):
    """The message says what is wrong with a file."""


class Project:
    def __init__(self, workspace: Path, home: Path) -> None:
        self.home, self.workspace = (Path(os.path.realpath(each)) for each in (home, workspace))
        root = _repository_root(self.workspace) or self.workspace
        self.folders = _up_to(root, self.workspace)
        """Nearest first."""
        # If home itself is the repository, a downloaded folder's links must not reach all of home.
        self._inside = self.workspace if self.home.is_relative_to(root) else root

    def folders_above(self, path: Path) -> list[Path]:
        """Those that are not among `folders`, from the top down to `path` itself."""
        return [each for each in reversed(_up_to(self._inside, path)) if each not in self.folders]

    def check_link(self, path: Path, folder: Path) -> None:
        """Of a file that was found in `folder`."""
        if os.path.realpath(path) != str(path) and folder != self.home:
            self.check_reach(path, folder, "it links to a file")

    def check_reach(self, path: Path, folder: Path, what: str) -> None:
        real = Path(os.path.realpath(path))
        if not (real.is_relative_to(self._inside) or real.is_relative_to(folder)):
            raise Unusable(f"{what} outside the project")
        if has_secret_name(str(real)) or ".git" in real.parts:
            raise Unusable(f"{what} that may hold secrets")

    def name(self, path: Path) -> str:
        return near(str(path), str(self.workspace))

    def ignored(self, path: Path, cause: Unusable) -> str:
        return f"Ignored {self.name(path)}: {cause}."


def _up_to(root: Path, path: Path) -> list[Path]:
    return [each for each in (path, *path.parents) if each.is_relative_to(root)]


def _repository_root(workspace: Path) -> Path | None:
    for folder in (workspace, *workspace.parents):
        with contextlib.suppress(OSError):
            # In a linked worktree `.git` is a file. One that another user put in /tmp does not count.
            if (folder / ".git").lstat().st_uid in (os.getuid(), workspace.stat().st_uid):
                return folder
    return None


def read_start(path: Path, chars: int) -> str:
    """Empty if there is no such file."""
    if not os.path.exists(path):
        return ""
    if not os.path.isfile(path):
        raise Unusable("it is not an ordinary file")
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(chars)
    except OSError as error:
        raise Unusable(error.strerror) from None
    if "\0" in text:
        raise Unusable("it is UTF-16 or binary; save it as UTF-8")
    return text
