"""Settings that keep package managers from running into the sandbox for no reason."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from bash_agent.changes import places
from bash_agent.changes.versions import read_start

# Or a failing test would be taken for one that needs the network.
NO_UPDATE_CHECKS = {"NPM_CONFIG_UPDATE_NOTIFIER": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
# Or npm would take over a minute to find that there is no network.
NO_RETRIES = {"NPM_CONFIG_FETCH_RETRIES": "0", "PIP_RETRIES": "0"}
_LOGINS = {
    ".npmrc": "npm pnpm yarn bun",
    ".netrc": "pip uv pipx poetry pdm pipenv go git",
    ".git-credentials": "git",
}
_NPM_LOGIN = r"(?im)^(.*(_auth|_password|key|token|secret)\w*\s*=.*)$|(?<=://)[^/@\s]+@"


def login_files(program: str) -> list[str]:
    """What it reads to sign in to the user's registry or server."""
    named = (f"{places.home()}/{name}" for name, programs in _LOGINS.items() if program in programs.split())
    return [os.path.realpath(path) for path in named if os.path.isfile(path)]


def without_logins(hidden: Collection[str], folder: Path) -> dict[str, str]:
    """Variables that lead past the hidden files. npm must still learn which registry is the user's."""
    variables = {"NETRC": os.devnull} if os.path.realpath(f"{places.home()}/.netrc") in hidden else {}
    if (npmrc := os.path.realpath(f"{places.home()}/.npmrc")) in hidden:
        settings = re.sub(_NPM_LOGIN.encode(), b"", read_start(npmrc, 1 << 20) or b"")
        (folder / "npmrc").write_bytes(settings)
        variables["NPM_CONFIG_USERCONFIG"] = str(folder / "npmrc")
    return variables
