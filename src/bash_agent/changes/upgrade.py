"""Reading changes as they were stored before their details were data: in undo stores and in proposals."""

import re
from typing import Any

from bash_agent.core import Change, Detail, Fact

_DETAIL = re.compile(
    r"(?P<aspect>mode|owner) (?P<old>[\d:]+) -> (?P<new>[\d:]+)|target (?P<target>.*)"
    r"|(?P<type>\w[\w ]* -> [\w ]+)|(?P<plain>content|date only|extended attributes)",
    re.DOTALL,
)
_PLAIN = {
    "content": Detail("content"),
    "date only": Detail("date"),
    "extended attributes": Detail("attributes"),
}


def upgraded_change(fields: dict[str, Any]) -> Change:
    """`fields` has `detail`, such as "content, mode 644 -> 755", which is empty for a change of content."""
    details = tuple(map(_detail, _DETAIL.finditer(fields.pop("detail", ""))))
    if fields["kind"] == "modified" and not details:
        details = (Detail("content"),)
    facts = tuple(Fact(*each) for each in fields.pop("facts", ()))
    return Change(**fields, details=details, facts=facts)


def _detail(found: re.Match[str]) -> Detail:
    if found["plain"]:
        return _PLAIN[found["plain"]]
    if found["aspect"]:
        return Detail("mode" if found["aspect"] == "mode" else "owner", found["old"], found["new"])
    old, _, new = (found["type"] or found["target"]).partition(" -> ")
    return Detail("type" if found["type"] else "target", old, new)
