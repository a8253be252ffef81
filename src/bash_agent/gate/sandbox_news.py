"""What the user and the model are told of the sandbox."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from bash_agent.changes import places
from bash_agent.core import Need
from bash_agent.policy.phrases import listed
from bash_agent.sandbox.confined import Confined
from bash_agent.sandbox.spec import SandboxSpec

if TYPE_CHECKING:
    from bash_agent.sandbox.sandbox import Sandbox

_MOST_NAMED = 3
_LOOKS_FOR_OWNERS = r"\b(lsof|fuser|(ss|netstat) +-\w*p\w*)\b"


def _near(path: str, workspace: str) -> str:
    shown = places.shown(path, workspace)
    return f"~{shown[len(places.home()) :]}" if places.within(shown, places.home()) else shown


def in_words(needs: Iterable[Need], workspace: str) -> str:
    forms = {"network": "the network ({})", "secrets": "the secret file {}", "files": "a change to {}"}
    needs = list(needs)
    named = [need for need in needs if need.subject or all(n == need or n.kind != need.kind for n in needs)]
    phrases = [forms.get(need.kind, "{}").format(_near(need.subject, workspace)) for need in named]
    phrases = [*dict.fromkeys(phrase.removesuffix(" ()") for phrase in phrases)]
    more = len(phrases) - _MOST_NAMED
    return listed(phrases[:_MOST_NAMED], ", ", sharing="a change to ") + f" and {more} more" * (more > 0)


def reach_in_words(reach: SandboxSpec, workspace: str) -> str:
    others = [_near(each, workspace) for each in reach.folders() if not places.within(each, workspace)]
    secrets = [
        "the secret files there" if places.within(each, workspace) else _near(each, workspace)
        for each in reach.secrets
    ]
    parts = [
        f"writes only in {' and '.join(['the workspace', *others])}",
        "with the network" if reach.network else "no network",
        *(f"can read {what}" for what in dict.fromkeys(secrets)),
    ]
    return f"sandboxed: {', '.join(parts)}"


class News:
    """Notes for the result of a command that stands. What needs no action is told once."""

    def __init__(self) -> None:
        self._told: set[object] = set()

    def of_command(self, wall: Confined, *, failed: bool) -> Iterator[str]:
        sandbox, refused = wall.sandbox, wall.refused
        if needs := [need for need in refused if self._is_new(need) or failed or refused[need]]:
            yield f"The sandbox refused {in_words(needs, sandbox.workspace)}."
        if unsearched := [Need("secrets", path) for path in sorted(sandbox.log.unsearched)]:
            sandbox.log.unsearched.clear()
            yield f"The sandbox kept the search from {in_words(unsearched, sandbox.workspace)}."
        if re.search(_LOOKS_FOR_OWNERS, wall.cmd) and sandbox.keeper.others():
            yield "In the sandbox, an earlier command's ports show no owner. `jobs -l` gives its PID."
        names = sandbox.tmp.own_names() if "/tmp" in wall.cmd else ()
        if private := sorted(filter(self._is_new, (f"/tmp/{name}" for name in names))):
            subject = places.some(private, sandbox.workspace)
            yield f"{subject} in the sandbox's own /tmp, which ends with the conversation."

    def of_jobs(self, sandbox: "Sandbox") -> Iterator[str]:
        ports = sandbox.ports.refresh()
        if needs := list(filter(self._is_new, sandbox.log.take_refused(None, ports.values()))):
            yield f"The sandbox refused a background job {in_words(needs, sandbox.workspace)}."
        for inside, outside in filter(self._is_new, ports.items()):
            yield f"The sandbox's port {inside} is open to this machine at http://localhost:{outside}."

    def _is_new(self, news: object) -> bool:
        is_new = news not in self._told
        self._told.add(news)
        return is_new
