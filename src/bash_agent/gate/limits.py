"""Where preview and undo end for a command, and the words for that."""

import contextlib
import os
import re
import shutil
from collections.abc import Sequence

from bash_agent.changes import places
from bash_agent.core import Judgement
from bash_agent.policy.allowlist import NETWORK, PROCESSES, SYSTEM
from bash_agent.sandbox.jail.programs import gains_rights
from bash_agent.sandbox.preview import Preview
from bash_agent.sandbox.recording.journal import Obstacle
from bash_agent.sandbox.recording.support import why_no_recording
from bash_agent.sandbox.spec import SandboxSpec
from bash_agent.shell.state import ShellState
from bash_agent.undo.terms import OUTSIDE, Plan, in_words

# Their processes would carry the recording's filter for life. A rehearsal finds others that do so.
_DETACHING = {"setsid", "tmux", "screen", "daemonize", "start-stop-daemon"}
_CONTAINERS = {"podman", "buildah"}
_ENGINES = r"docker|podman|nerdctl|containerd"
_ANSWERS = {
    "budget": "{}; a yes saves it all the same",
    "disk": "CANNOT BE UNDONE: {}, so a yes runs it without undo",
}
_NOT_FILES = ("/dev", "/proc", "/sys")
_BEYOND = {
    NETWORK: "over the network",
    PROCESSES: "to other processes",
    SYSTEM: "to the system",
    "servers": "through other programs",
}
_BY_LIMIT = {"network": NETWORK, "port": NETWORK, "socket": "servers", "signal": PROCESSES, "program": SYSTEM}
_FETCHES = (
    r"curl|wget|dig|host|nslookup|whois|ping6?|git (fetch|pull|clone|ls-remote)|\S+ (?!publish|push)[a-z ]+"
)
_SENDS = r"(?<!\S)(-\w*[XdFT]|--(request|data|json|form|upload|post|method|config))|terraform|tofu"


def why_unrecorded(
    judgement: Judgement, preview: Preview | None, met: Sequence[Obstacle], state: ShellState
) -> str:
    """For a command outside the sandbox. Empty if it can be recorded. `met` is from its earlier runs."""
    if lack := why_no_recording():
        return lack
    limits = preview.limits if preview else {}
    programs = () if preview and preview.complete else judgement.programs
    found = [obstacle.subject for obstacle in met if obstacle.bars_recording]
    found += [program for program in programs if program in _CONTAINERS or _is_privileged(program, state)]
    found += [limits["program"]] if "program" in limits and os.geteuid() else []
    found += ["a 32-bit program"] * ("foreign" in limits)
    if found:
        return f"it runs {found[0]}"
    return "it starts a daemon" * ("daemon" in limits or not _DETACHING.isdisjoint(programs))


def _is_privileged(program: str, state: ShellState) -> bool:
    with contextlib.suppress(OSError):
        path = shutil.which(program, path=state.value("PATH"))
        return path is not None and gains_rights(path)
    return False


def uses_an_engine(judgement: Judgement, preview: Preview | None) -> bool:
    """A container's changes are made by its engine, which is none of the command's processes."""
    socket = preview.limits.get("socket", "") if preview else ""
    return bool(re.search(_ENGINES, " ".join([*judgement.programs, socket])))


def beyond_files(judgement: Judgement, preview: Preview | None, reach: SandboxSpec | None) -> list[str]:
    """What the command is known to reach that no preview shows and no undo takes back."""
    if reach:
        return [NETWORK] * reach.network
    seen = [_BY_LIMIT[kind] for kind in preview.limits if kind in _BY_LIMIT] if preview else []
    return [*dict.fromkeys([*judgement.beyond_files, *seen])]


def alerts(
    cmd: str, judgement: Judgement, preview: Preview | None, beyond: list[str], workspace: str
) -> list[str]:
    """In capitals, unless all that is known of the command says that it only fetches."""
    deeds = [_BEYOND.get(each, f"to {each}") for each in beyond]
    if preview and "outside" in preview.limits and places.within_any(preview.limits["outside"], _NOT_FILES):
        deeds.append(f"to {places.shown(preview.limits['outside'], workspace)}")
    if not deeds:
        return []
    clients = [need.subject for need in judgement.needs if need.kind == "network"]
    only_fetches = beyond == [NETWORK] and len(deeds) == 1 and _only_fetch(cmd, clients, judgement)
    lead = "cannot be previewed or undone"
    return [f"{lead if only_fetches else lead.upper()}: what it does {', '.join(deeds)}"]


def _only_fetch(cmd: str, clients: list[str], judgement: Judgement) -> bool:
    named = {client.partition(" ")[0] for client in clients}
    others = set(judgement.unlisted) - named - {"python", "python3", "pip3"}
    is_known = bool(clients) and not others and all(re.fullmatch(_FETCHES, client) for client in clients)
    return is_known and not re.search(_SENDS, cmd)


def warnings(plan: Plan, workspace: str) -> list[str]:
    """One for each obstacle, with what a yes does about it."""
    return [
        _ANSWERS.get(obstacle.kind, "CANNOT BE UNDONE: {}").format(in_words(obstacle, workspace))
        for obstacle in plan.obstacles
    ]


def unwatched(plan: Plan) -> list[str]:
    """Where a change would go unseen."""
    return [*plan.gaps, OUTSIDE] if plan.is_blind_elsewhere else []
