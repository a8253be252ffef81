"""A shell's state as JSON: only what has changed, and no secrets."""

from collections.abc import Iterable, Mapping
from typing import Any

from bash_agent.policy.secret_shapes import is_secret_name
from bash_agent.policy.secrets import Masker
from bash_agent.shell.state import ShellState, Variable

_TABLES = ("variables", "functions", "aliases")


def shell_changes(earlier: ShellState, later: ShellState, masker: Masker) -> dict[str, Any]:
    before, now = vars(earlier), vars(later)
    changes = {key: value for key, value in now.items() if value != before[key]}
    for key in changes.keys() & _TABLES:
        names = [name for name in {*before[key], *now[key]} if before[key].get(name) != now[key].get(name)]
        changes[key] = {
            name: now[key].get(name) for name in names if not _is_secret(name, now[key].get(name), masker)
        }
    return changes


def restored(first: ShellState, changes: Iterable[Mapping[str, Any]]) -> ShellState:
    fields = dict(vars(first))
    for change in changes:
        for key in fields.keys() & change.keys():
            fields[key] = fields[key] | change[key] if key in _TABLES else change[key]
    for key in _TABLES:
        fields[key] = {name: value for name, value in fields[key].items() if value is not None}
    fields["variables"] = {name: Variable(*value) for name, value in fields["variables"].items()}
    for key in ("folder_stack", "unvouched"):
        fields[key] = tuple(fields[key])
    return ShellState(**fields)


def _is_secret(name: str, value: Variable | str | None, masker: Masker) -> bool:
    if value is None:
        return False
    text = value if isinstance(value, str) else value.declaration
    return (isinstance(value, Variable) and is_secret_name(name)) or masker.mask(text) != text
