"""What a yes relies on. If any of it differs when the answer comes, the user is asked again."""

import hashlib
import json
import os
import re

from bash_agent.changes.change import Change
from bash_agent.core import Judgement
from bash_agent.gate.proposal import Proposal
from bash_agent.gate.protection import Forecast
from bash_agent.sandbox.jail.calls import status_of
from bash_agent.shell.state import ShellState

RESTLESS = "its effect keeps changing, so it may differ from this preview"
MOST_REPEATS = 3
"""A command that picks files at random, or beside a busy program, could otherwise never be approved."""


def basis_of(text: str, state: ShellState, judgement: Judgement, forecast: Forecast) -> dict[str, str]:
    """A part is there only if the question promises it."""
    words = {"PATH", *re.findall(r"[\w.:-]+", text), *re.findall(r"\w+", text)}
    tables = (state.variables, state.functions, state.aliases)
    named = [{name: table[name] for name in sorted(words & table.keys())} for table in tables]
    basis = {"shell": _digest(state.cwd, named, judgement.verdict, judgement.sensitive)}
    if forecast.plan and forecast.plan.undoable:
        basis["undo"] = "covered" if forecast.plan.is_recorded else "in a snapshot"
    if forecast.cut_short:  # the next rehearsal ends at another point, or even finishes
        return basis | {"folders": folders_stamp(forecast)}
    seen = forecast.preview.changes if forecast.preview else []
    # Git names its own files anew on each run, and editors refresh its index all the time.
    changes = [change for change in seen if change.role != "git"]
    touched = sorted((each.kind, path) for each in changes for path in existing_paths(each))
    # A new file's name may hold the time, or be random.
    created = sum(change.kind == "created" for change in changes)
    return basis | {
        "paths": _digest(touched, created, forecast.undoable),
        "contents": _digest([_stamp(path) for _, path in touched]),
    }


def folders_stamp(forecast: Forecast) -> str:
    """Of those in which it changes files. If one has gained a file, that may be changed too."""
    folders = sorted(
        {os.path.dirname(path) for path in _harmed(forecast.preview.changes if forecast.preview else [])}
    )
    return _digest([(folder, status.st_mtime_ns) for folder in folders if (status := status_of(folder))])


def _harmed(changes: list[Change]) -> set[str]:
    return {path for each in changes if each.role not in ("git", "cache") for path in existing_paths(each)}


def what_changed(shown: Proposal, fresh: Proposal) -> str | None:
    now = fresh.basis
    if not {*fresh.effect.warnings} <= {*shown.effect.warnings}:
        return "There is a new warning"
    if (fresh.reach, fresh.siblings) != (shown.reach, shown.siblings):
        return "What it needs has changed"
    if now["shell"] != shown.basis["shell"]:
        return "The shell's folder, or something that the command names, has changed"
    # After one warning about contents, a log that is always growing does not bar the way.
    parts = shown.basis.keys() - {"folders"} - ({"contents"} if shown.outdated else set())
    differs = any(now.get(part) != shown.basis[part] for part in parts)
    if "folders" in shown.basis and now.get("folders") != shown.basis["folders"]:
        told = _harmed(shown.effect.changes)
        arrived = {os.path.dirname(path) for path in _harmed(fresh.effect.changes) - told}
        differs |= not arrived.isdisjoint(map(os.path.dirname, told))
    if shown.outdated < MOST_REPEATS and differs:
        return "The effect has changed"
    return None


def existing_paths(change: Change) -> list[str]:
    if change.source:
        return [change.source, *[change.path] * change.overwrites]
    return [] if change.kind == "created" else [change.path]


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return None if os.path.isdir(path) else (status.st_size, status.st_mtime_ns)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
