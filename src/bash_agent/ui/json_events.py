"""`--json`: a turn as one JSON object a line. Scripts depend on these names."""

import json
from typing import Any

from bash_agent.events import Event, Notice, Result, Start
from bash_agent.ui.text import tell

_FIELDS = {
    "start": ("conversation", "model", "cwd"),
    "proposal": ("id", "cmd", "verdict", "reason"),
    "result": ("id", "status", "exit_code", "stdout", "stderr", "cwd"),
    "answer": ("text",),
    "error": ("message",),
    "end": ("usage", "changes"),
}
KINDS = _FIELDS.keys()


def json_event(record: dict[str, Any], trace_id: str) -> dict[str, Any]:
    """From an event of one of `KINDS`, in the form that the transcript keeps."""
    kind = record["type"]
    line = {"type": kind, "trace_id": trace_id, **{name: record[name] for name in _FIELDS[kind]}}
    if kind == "result":
        result = Result.from_record(record)
        extras = {"note": " ".join(filter(None, [result.error, result.note])), "changes": result.changes}
        line |= {name: text for name, text in extras.items() if text}
    if kind == "end":
        line |= {name: record[name] for name in ("hosts", "draft", "beyond") if record.get(name)}
    return line


class JsonEvents:
    def __init__(self) -> None:
        self._trace_id = ""

    def __call__(self, event: Event) -> None:
        if isinstance(event, Start):
            self._trace_id = event.trace_id
        if isinstance(event, Notice):
            tell(event.text)
        if event.kind in KINDS and self._trace_id:
            print(json.dumps(json_event(event.as_record(), self._trace_id)), flush=True)
