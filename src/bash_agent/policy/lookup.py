"""Which file a program's name leads to, and whether that is the program the rules describe."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from bash_agent.policy.allowlist import DEFAULT_ALLOWLIST, SHELLS
from bash_agent.policy.arguments import UNKNOWN, is_known, shown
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
# Programs, and the variables that make them run other code or talk to another machine.
_REDIRECTING = {
    ".*": r"HOME|XDG_CONFIG_HOME|(?i:(https?|all)_proxy)",
    "git|gh|ssh|scp|rsync": r"GIT_(SSH|EXEC|CONFIG|PROXY|\w*DIR)\w*|(GIT|SSH)_ASKPASS|RSYNC_RSH",
    r"py.*|pip.*|uv|poetry|conda|aws|az|gcloud": r"PYTHON(PATH|HOME|USERBASE)|(PIP|UV)_(?!CACHE)\w+",
    "node|np[mx]|pnpm|yarn": r"NODE_(OPTIONS|PATH)|(?i:npm_config_(?!cache)\w+)",
    "javac?|ruby|gem|perl|php": r"\w*JAVAC?_\w*OPTIONS|RUBY(OPT|LIB)|GEM(_\w+|RC)|PERL5\w+|PHP(RC|_INI\w+)",
    "apt.*|dpkg.*|openssl": r"APT_CONFIG|DPKG_\w+|OPENSSL_\w+",
    "cargo|rust.*|go": r"RUSTC\w*|CARGO_HOME|RUSTUP_\w+|GO(FLAGS|TOOLCHAIN|PROXY)",
    "curl|wget|docker|podman|kubectl|helm": r"CURL_HOME|WGETRC|DOCKER_(HOST|CONFIG|CONTEXT)|KUBECONFIG",
}
_HELPERS = DEFAULT_ALLOWLIST | SHELLS | {"ssh", "gpg", "curl"}
_VIRTUAL_ENVIRONMENTS_OWN = re.compile(r"py.*|pip[\d.]*")


class Lookup:
    def __init__(self, environment: Mapping[str, str]) -> None:
        """`environment` is the one that the user started the agent in, and is taken as their own choice."""
        self._own_folders = {
            f.rstrip("/") for f in environment.get("PATH", "").split(":") if os.path.isabs(f)
        }
        self._own = dict(environment)

    def untrusted_path(self, name: str, scope: Scope) -> str | None:
        """The file that `name` would run, if it lies outside the trusted folders. Otherwise None."""
        if "/" in name:
            paths = scope.paths(name)
            if all(self._is_trusted(os.path.dirname(path), scope) for path in paths) and name[0] == "/":
                return None
            intended = scope.intended_paths(name)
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
        return next((name for name in _LOADER_VARIABLES if self._was_set(name, scope)), None)

    def hides_another(self, name: str, scope: Scope) -> bool:
        """Whether the user would take `name` for a program in a trusted folder."""
        if scope.facts.remote or _VIRTUAL_ENVIRONMENTS_OWN.fullmatch(name):
            return False
        folders = _SYSTEM_FOLDERS | self._own_folders
        return any(self._is_trusted(f, scope) and _is_program(f"{f}/{name}") for f in folders)

    def redirection(self, program: str, scope: Scope) -> str:
        """How the shell's state, unlike that at the start, steers `program` to other code. Or nothing."""
        if scope.facts.remote:
            return ""
        pattern = "|".join(names for of, names in _REDIRECTING.items() if re.fullmatch(of, program))
        for name in filter(re.compile(pattern).fullmatch, scope.facts.variables):
            if self._was_set(name, scope):
                return f"{name} was set by an earlier command, and steers {shown(program)}"
        for entry in scope.facts.variables.get("PATH", "/bin").split(":"):
            if entry.rstrip("/") not in _SYSTEM_FOLDERS | self._own_folders:
                with suppress(OSError):
                    for name in sorted(
                        _HELPERS.intersection(os.listdir(os.path.join(scope.facts.cwd, entry)))
                    ):
                        return f"PATH has another {name}, in {shown(entry or '.')}"
        return ""

    def _was_set(self, name: str, scope: Scope) -> bool:
        return scope.facts.variables.get(name, "") not in ("", self._own.get(name))

    def _is_trusted(self, folder: str, scope: Scope) -> bool:
        folder = folder.rstrip("/")
        if folder in _SYSTEM_FOLDERS:
            return True
        if folder not in self._own_folders:
            return False
        # A project's own programs may be a stranger's, unlike those elsewhere in the home folder.
        home = scope.facts.variables.get("HOME", "") + "/"
        projects = [path.rstrip("/") + "/" for path in (scope.facts.cwd, scope.facts.workspace)]
        return not any((folder + "/").startswith(top) and not home.startswith(top) for top in projects)


def _is_program(path: str) -> bool:
    return os.access(path, os.X_OK) and not os.path.isdir(path)
