"""The files with which git and package managers sign in. A command sees only its allowed hosts' logins."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from bash_agent.changes import places
from bash_agent.config.hosts import Destination, normal_host
from bash_agent.core import SandboxSpec
from bash_agent.sandbox.guards import text_of

_READERS = {
    ".npmrc": "npm pnpm yarn bun",
    ".netrc": "pip uv pipx poetry pdm pipenv go git",
    ".git-credentials": "git",
}
_NPM_LOGIN = r"(?i)^.*(_auth|_password|key|token|secret)\w*\s*=.*|(?<=://)[^/@\s]+@"
_HOST = r"(?://(?:[^/\s]*@)?|^[ \t]*machine\s+)([\w.-]+)(?:(?::|%3a)(\d{1,5}))?"


def files_of(program: str) -> list[str]:
    named = (f"{places.home()}/{name}" for name, readers in _READERS.items() if program in readers.split())
    return [os.path.realpath(path) for path in named if os.path.isfile(path)]


def for_hosts(spec: SandboxSpec, programs: Collection[str], hosts: list[str]) -> SandboxSpec:
    """With a copy in place of each hidden file that the `programs` read. `hosts` are as for `--network`."""
    copies, logins = {}, []
    for name in [name for name, readers in _READERS.items() if set(programs) & set(readers.split())]:
        in_home = os.path.realpath(f"{places.home()}/{name}")
        for path in [each for each in spec.hidden if each == in_home or each.endswith(f"/{name}")]:
            entries = [*_entries(name, text_of(path), hosts)]
            copies[path] = "".join(shown for _, shown, _ in entries)
            if any(whole != shown for whole, shown, _ in entries) and not any(given for *_, given in entries):
                logins.append(path)
    hidden = tuple(path for path in spec.hidden if path not in copies)
    return replace(spec, hidden=hidden, copies=tuple(copies.items()), logins=tuple(logins))


def _entries(name: str, text: str, hosts: list[str]) -> Iterator[tuple[str, str, bool]]:
    """Each as it is, as it is shown, and whether that gives a login."""
    text = re.sub(r"(?m)^[ \t]*[#;].*\n?", "", text)  # an old login may be kept as a comment
    registry = "".join(re.findall(r"(?m)^[ \t]*registry\s*=.*", text)[-1:])
    for entry in (
        re.split(r"(?<!\S)(?=machine\s|default\s)", text) if name == ".netrc" else text.splitlines(True)
    ):
        bare = re.sub(_NPM_LOGIN, "", entry) if name == ".npmrc" else ""
        if bare == entry or not entry.strip():
            yield entry, entry, False
        elif _is_allowed(entry if re.search(_HOST, entry) else registry, hosts):
            yield entry, entry, True
        else:
            yield entry, bare, False


def _is_allowed(entry: str, hosts: list[str]) -> bool:
    try:
        host, port = re.findall(_HOST, entry)[0]
        place = Destination(normal_host(host), int(port or 443))
    except (IndexError, ValueError):
        return False
    return place.is_among(hosts) or (not port and any(each.startswith(f"{place.host}:") for each in hosts))


def variables_past(hidden: Collection[str], folder: Path) -> dict[str, str]:
    """For a command that gets no copies. npm must still learn which registry is the user's."""
    variables = {"NETRC": os.devnull} if os.path.realpath(f"{places.home()}/.netrc") in hidden else {}
    if (npmrc := os.path.realpath(f"{places.home()}/.npmrc")) in hidden:
        settings = "".join(shown for _, shown, _ in _entries(".npmrc", text_of(npmrc), []))
        (folder / "npmrc").write_bytes(os.fsencode(settings))
        variables["NPM_CONFIG_USERCONFIG"] = str(folder / "npmrc")
    return variables
