"""Which paths a confined command cannot change."""

import os
import re

from bash_agent.policy.arguments import Arg, is_known, known_start
from bash_agent.policy.scope import Scope

_GIT_CONTROLS = re.compile(r"/\.git/(config$|hooks(/|$))")
_DEVICES = ("/dev", "/proc/self")


def refused_path(target: Arg, scope: Scope, *, follow: bool) -> str | None:
    """The absolute path of `target`, if it is sure to be one. `follow` goes through a last link."""
    path = scope.only_path(target.text)
    if not target.text or not path or any(_within(os.path.normpath(path), top) for top in _DEVICES):
        return None
    if not is_known(path):  # As in /etc/app/$name, where the folder tells enough.
        path, follow = os.path.dirname(known_start(path)), True
        if _within(os.path.realpath(scope.facts.workspace), os.path.realpath(path)):
            return None
    if not scope.on_disk(path):
        return None
    folder, name = os.path.split(path)
    path = (
        os.path.realpath(path) if follow else os.path.normpath(os.path.join(os.path.realpath(folder), name))
    )
    return None if _is_writable(path, scope) else path


def _is_writable(path: str, scope: Scope) -> bool:
    variables, workspace = scope.facts.variables, os.path.realpath(scope.facts.workspace)
    if _within(path, workspace):
        return not _GIT_CONTROLS.search(path)
    home = os.path.realpath(variables.get("HOME") or "/nonexistent")
    if _within(path, f"{home}/.cache") or _within(path, f"{home}/.npm"):
        return True
    for scratch in map(os.path.realpath, ("/tmp", variables.get("TMPDIR") or "/tmp")):
        if _within(path, scratch):
            # A workspace or home that merely lives there does not make its neighbours scratch.
            top = "/".join(path.split("/")[: scratch.count("/") + 2])
            if path == scratch or not (_within(workspace, top) or _within(home, top)):
                return True
    return False


def _within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")
