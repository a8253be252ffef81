"""A conversation as it stands. A rewind removes nothing from the file: it is a record that hides others."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from bash_agent.transcript.record_file import Record


@dataclass
class PastRequest:
    text: str
    turns: list[str] = field(default_factory=list)
    """Its trace id, and one more for each retry."""
    changing: dict[str, list[str]] = field(default_factory=dict)
    """For each of those turns, the commands that may have changed files."""
    added: list[str] = field(default_factory=list)
    """What the user entered while those turns ran."""


class Timeline:
    def __init__(self, records: Iterable[Record]) -> None:
        self.records: list[Record] = []
        """Those that no rewind hides."""
        self._rewinds: list[tuple[Record, int, list[Record]]] = []
        for record in records:
            if record["type"] == "rewind":
                hides = (
                    each["type"] == "start" and each["trace_id"] in record["turns"] for each in self.records
                )
                at = next((index for index, is_first in enumerate(hides) if is_first), len(self.records))
                self._rewinds.append((record, at, self.records[at:]))
                del self.records[at:]
            elif record["type"] == "redo" and self._rewinds:
                _, at, hidden = self._rewinds.pop()
                self.records[at:at] = hidden
            else:
                self.records.append(record)
                if record["type"] == "start":
                    self._rewinds.clear()

    @property
    def last_rewind(self) -> Record | None:
        """The one that can be redone, until there is a new request."""
        return self._rewinds[-1][0] if self._rewinds else None

    def requests(self) -> list[PastRequest]:
        """Oldest first."""
        requests: list[PastRequest] = []
        start, is_new = None, False
        for record in self.records:
            if record["type"] == "start":
                start, is_new = record, True
            elif start and is_new and record["type"] in ("message", "interjection", "end"):
                is_new = False
                if not requests or record.get("message", {}).get("role") == "user":  # otherwise a retry
                    requests.append(PastRequest(start["request"]))
                requests[-1].turns.append(start["trace_id"])
            elif start and not is_new and record["type"] == "running" and not record.get("read_only"):
                requests[-1].changing.setdefault(start["trace_id"], []).append(record["cmd"])
            if start and record["type"] == "interjection":
                requests[-1].added.append(record["text"])
            if start and record["type"] == "end":
                if record.get("changes") == []:
                    requests[-1].changing.pop(start["trace_id"], None)
                start = None
        return requests
