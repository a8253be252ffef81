"""`--json`: a turn as one JSON object a line. Scripts depend on these names."""

import json
import sys

from bash_agent.events import Event, Notice, Result, Start
from bash_agent.ui.text import harmless

_FIELDS = {
    "start": ("conversation", "model", "cwd"),
    "proposal": ("id", "cmd", "verdict", "reason"),
    "result": ("id", "status", "exit_code", "stdout", "stderr", "cwd"),
    "answer": ("text",),
    "error": ("message",),
    "end": ("usage", "changes"),
}


class JsonEvents:
    def __init__(self) -> None:
        self._trace_id = ""

    def __call__(self, event: Event) -> None:
        kind = event.kind
        if isinstance(event, Start):
            self._trace_id = event.trace_id
        if isinstance(event, Notice):
            print(harmless(event.text), file=sys.stderr, flush=True)
        if kind in _FIELDS and self._trace_id:
            fields = event.as_record()
            line = {
                "type": kind,
                "trace_id": self._trace_id,
                **{name: fields[name] for name in _FIELDS[kind]},
            }
            if isinstance(event, Result) and (note := " ".join(filter(None, [event.error, event.note]))):
                line["note"] = note
            if isinstance(event, Result) and event.changes:
                line["changes"] = event.changes
            print(json.dumps(line), flush=True)
