"""What a yes relies on. If any of it differs when the answer comes, the user is asked again."""

import hashlib
import json
import os
import re
from collections.abc import Iterable

from bash_agent.core import Caveat, Change, Effect, Judgement, Proposal
from bash_agent.gate.decide import MOST_REPEATS
from bash_agent.sandbox.jail.calls import status_of
from bash_agent.shell.state import ShellState
from bash_agent.undo.plan import Plan


def basis_of(
    text: str, state: ShellState, judgement: Judgement, effect: Effect, plan: Plan | None
) -> dict[str, str]:
    """A part is there only if the question promises it."""
    words = {"PATH", *re.findall(r"[\w.:-]+", text), *re.findall(r"\w+", text)}
    tables = (state.variables, state.functions, state.aliases)
    named = [{name: table[name] for name in sorted(words & table.keys())} for table in tables]
    basis = {"shell": _digest(state.cwd, named, judgement.verdict, judgement.sensitive)}
    if effect.applies:
        return basis | {"draft": effect.applies.stamp}
    if effect.impacts:  # a commit's subject may hold the time
        facts = [
            (each.place, [(fact.kind, fact.name, fact.number) for fact in each.facts])
            for each in effect.impacts
        ]
        basis["beyond"] = _digest(facts)
    if plan and plan.undoable:
        basis["undo"] = "covered" if plan.is_recorded else "in a snapshot"
    if effect.limit("preview.time"):  # the next rehearsal ends at another point, or even finishes
        return basis | {"folders": folders_stamp(effect)}
    # Git names its own files anew on each run, and editors refresh its index all the time.
    changes = [change for change in effect.changes if change.role != "git"]
    touched = sorted((each.kind, path) for each in changes for path in each.existing_paths)
    # A new file's name may hold the time, or be random.
    created = sum(change.kind == "created" for change in changes)
    return basis | {
        "paths": _digest(touched, created, effect.undoable, *_rows_lost(changes)),
        "contents": _digest([_stamp(path) for _, path in touched]),
    }


def _rows_lost(changes: Iterable[Change]) -> list[tuple[str, int]]:
    """A database that is in use changes all the time, so that its contents are not compared again."""
    tables = (table for each in changes if each.impact for table in each.impact.tables)
    return [(table.name, table.removed) for table in tables if table.removed]


def folders_stamp(effect: Effect) -> str:
    """Of those in which it changes files. If one has gained a file, that may be changed too."""
    folders = sorted({os.path.dirname(path) for path in _harmed(effect.changes)})
    return _digest([(folder, status.st_mtime_ns) for folder in folders if (status := status_of(folder))])


def _harmed(changes: Iterable[Change]) -> set[str]:
    return {path for each in changes if each.role not in ("git", "cache") for path in each.existing_paths}


def what_changed(shown: Proposal, fresh: Proposal) -> Caveat | None:
    now, outdated = fresh.basis, shown.request.outdated
    if shown.rule:
        return Caveat("stale.needs_approval")
    if not {*fresh.effect.warnings} <= {*shown.effect.warnings}:
        return Caveat("stale.warning")
    if (fresh.effect.sandbox, fresh.request.following) != (shown.effect.sandbox, shown.request.following):
        return Caveat("stale.needs")
    if now.get("draft") != shown.basis.get("draft"):
        return Caveat("stale.draft")
    if now["shell"] != shown.basis["shell"]:
        return Caveat("stale.shell")
    # After one warning about contents, a log that is always growing does not bar the way.
    parts = shown.basis.keys() - {"folders"} - ({"contents"} if outdated else set())
    differs = any(now.get(part) != shown.basis[part] for part in parts)
    differs |= "beyond" in now and "beyond" not in shown.basis
    if "folders" in shown.basis and now.get("folders") != shown.basis["folders"]:
        told = _harmed(shown.effect.changes)
        arrived = {os.path.dirname(path) for path in _harmed(fresh.effect.changes) - told}
        differs |= not arrived.isdisjoint(map(os.path.dirname, told))
    if outdated < MOST_REPEATS and differs:
        return Caveat("stale.effect")
    return None


def _stamp(path: str) -> tuple[int, int] | None:
    status = status_of(path, follow=False)
    return (status.st_size, status.st_mtime_ns) if status and not os.path.isdir(path) else None


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
