"""Which file a program's name leads to, and whether that is the program the rules describe."""

import os
from collections.abc import Mapping

from bash_agent.policy.arguments import UNKNOWN, is_known
from bash_agent.policy.scope import Scope

_SYSTEM_FOLDERS = frozenset(
    f"{prefix}/{folder}"
    for prefix in ("", "/usr", "/usr/local", "/opt/homebrew", "/opt/local", "/snap", "/run/current-system/sw")
    for folder in ("bin", "sbin")
) | {"/usr/games", "/usr/local/games"}
_LOADER_VARIABLES = (
    "LD_PRELOAD",
    "LD_AUDIT",
    "LD_LIBRARY_PATH",
    "DYLD_INSERT_LIBRARIES",
    "BASH_ENV",
    "GCONV_PATH",
)


class Lookup:
    def __init__(self, environment: Mapping[str, str]) -> None:
        """`environment` is the one that the user started the agent in, and is taken as their own choice."""
        self._own_folders = {
            f.rstrip("/") for f in environment.get("PATH", "").split(":") if os.path.isabs(f)
        }
        self._own_loader = {name: environment.get(name, "") for name in _LOADER_VARIABLES}

    def untrusted_path(self, name: str, scope: Scope) -> str | None:
        """The file that `name` would run, if it lies outside the trusted folders. Otherwise None."""
        if "/" in name:
            paths = scope.paths(name)
            if all(self._is_trusted(os.path.dirname(path), scope) for path in paths) and name[0] == "/":
                return None
            intended = [name] if name[0] == "/" else [os.path.join(folder, name) for folder in scope.folders]
            if len(intended) > 1 or not is_known(intended[0]):
                return UNKNOWN
            return f"remote:{intended[0]}" if scope.facts.remote else os.path.realpath(intended[0])
        for entry in (scope.get("PATH") or "").split(":"):
            trusted = self._is_trusted(entry, scope)
            for path in scope.paths(os.path.join(entry, name)):
                if not scope.on_disk(path):
                    if not trusted:
                        return f"remote:{path}" if is_known(path) else UNKNOWN
                elif _is_program(path):
                    return None if trusted else os.path.normpath(path)
        return None

    def exists(self, name: str, scope: Scope) -> bool:
        """Whether PATH has the program. Also True if that cannot be checked, as on a remote target."""
        entries = (scope.get("PATH") or "").split(":")
        paths = [path for entry in entries for path in scope.paths(os.path.join(entry, name))]
        return any(not scope.on_disk(path) or _is_program(path) for path in paths)

    def injected_code(self, scope: Scope) -> str | None:
        """The name of a variable such as LD_PRELOAD, if an earlier command has set it."""
        variables = scope.facts.variables
        return next((n for n, own in self._own_loader.items() if variables.get(n, "") not in ("", own)), None)

    def _is_trusted(self, folder: str, scope: Scope) -> bool:
        folder = folder.rstrip("/")
        if folder in _SYSTEM_FOLDERS:
            return True
        if scope.facts.remote or folder not in self._own_folders:
            return False
        # A project's own programs may be a stranger's, unlike those elsewhere in the home folder.
        here = scope.facts.cwd.rstrip("/") + "/"
        home = scope.facts.variables.get("HOME", "") + "/"
        return not (folder + "/").startswith(here) or home.startswith(here)


def _is_program(path: str) -> bool:
    return os.access(path, os.X_OK) and not os.path.isdir(path)
