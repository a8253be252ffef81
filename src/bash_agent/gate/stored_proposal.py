"""A proposal as a file has it."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from bash_agent.changes import diffs, places
from bash_agent.changes.upgrade import upgraded_change
from bash_agent.core import Caveat, Diff, Hunk, Proposal
from bash_agent.errors import UsageError
from bash_agent.plain_data import to_json, validated

VERSION = 4
"""Since version 2, only fields that have defaults were added."""
_HUNK_HEADER = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


def dump(proposal: Proposal, mask: Callable[[str], str]) -> str:
    changes = (
        replace(each, diff=diffs.masked(each.diff, mask)) if each.diff else each
        for each in proposal.effect.changes
    )
    effect = replace(proposal.effect, changes=tuple(changes))
    return to_json({"version": VERSION, **vars(replace(proposal, effect=effect))})


def load(text: str | bytes) -> Proposal:
    try:
        fields = json.loads(text)
        if fields["version"] not in range(1, VERSION + 1):
            raise UsageError("That proposal was made by a newer bash-agent. Upgrade to answer it.")
        return cast(
            Proposal, validated(Proposal, _from_version_1(fields) if fields["version"] == 1 else fields)
        )
    except (ValueError, TypeError, KeyError):
        raise UsageError("That proposal is damaged, so it cannot be answered.") from None


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """It was flat, its caveats were sentences, and its diff was one text."""
    effect, workspace = old["effect"], old["workspace"]

    def messages(*sentences: str) -> list[Caveat]:
        return [Caveat("message", (sentence,)) for sentence in sentences if sentence]

    by_name = _parsed_diff(effect["diff"])
    changes = [
        replace(
            change, diff=by_name.get(places.shown(change.path, workspace).lstrip("/").replace("\n", "\\n"))
        )
        for change in map(upgraded_change, effect["changes"])
    ]
    return old | {
        "request": old
        | old["siblings"]
        | {"timeout_factor": old["patience"], "tried": old["tried"] | {"obstacles": []}},
        "effect": effect
        | {
            "workspace": workspace,
            "changes": changes,
            "incomplete": messages(effect["incomplete"]),
            "alerts": messages(*effect.get("alerts", ())),
            "warnings": messages(*effect["warnings"]),
            "remarks": messages(*effect["caveats"]),
            "sandbox": old["reach"],
        },
    }


def _parsed_diff(text: str) -> dict[str, Diff]:
    found = {}
    for name, body in re.findall(
        r"(?ms)^--- (?:/dev/null\n\+\+\+ b/|a/)([^\n]*)\n(.*?)(?=^--- (?:/dev/null|a/[^\n]*)\n\+\+\+ |\Z)",
        text,
    ):
        hunks = []
        for part in re.split(r"(?m)^(?=@@ )", body):
            if header := _HUNK_HEADER.match(part):
                old, old_count, new, new_count = (int(number or 1) for number in header.groups())
                lines = tuple(line for line in part.split("\n")[1:] if line.startswith((" ", "+", "-", "\\")))
                hunks.append(
                    Hunk(old - min(old_count, 1), old_count, new - min(new_count, 1), new_count, lines)
                )
        left_out = re.search(r"(?m)^\.\.\. (\d+) more lines \(\+(\d+) -(\d+)\)$", body)
        count, added, removed = map(int, left_out.groups()) if left_out else (0, 0, 0)
        if hunks:
            found[name] = Diff(tuple(hunks), None, count, added, removed)
        else:
            found[name] = Diff(missing="binary" if "(binary content)" in body else "unread")
    return found
