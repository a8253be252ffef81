"""A task's draft: how it is stored for the page, and the leg that applies or discards it."""

from collections.abc import Callable, Iterable
from typing import Any

from bash_agent.config.values import Config
from bash_agent.drafts.store import DraftChanged, open_drafts
from bash_agent.errors import AgentError
from bash_agent.wording.drafts import applied_rows, draft_rows, say_applied
from bash_agent.wording.effects import unified_diff
from bash_agent.wording.tasks import rows_json
from bash_agent.wording.text import Row

Json = dict[str, Any]
MOST_DIFF_CHARS = 64_000


class TaskDrafts:
    def __init__(self, settings: Config, mask: Callable[[str], str]) -> None:
        self._store, self._mask = open_drafts(settings), mask

    def shown(self, name: str, news: Iterable[Row] = ()) -> Json:
        """As it is now. `news` says how the last try to end it went."""
        fields = {"id": name, "status": "waiting", "stamp": "", "rows": [], "diff": "", "diff_is_cut": False}
        try:
            if ending := self._store.summary(name).ending:
                return fields | {"status": ending, "last_rows": rows_json(news or [Row(f"It was {ending}.")])}
            draft = self._store.read(name, with_diffs=True)
        except AgentError as error:
            return fields | {"last_rows": rows_json([Row(str(error), "danger")])}
        diff = self._mask(unified_diff(draft.changes, draft.workspace))
        return fields | {
            "stamp": draft.stamp,
            "rows": rows_json(draft_rows(draft, whole=True)),
            "diff": diff[:MOST_DIFF_CHARS],
            "diff_is_cut": len(diff) > MOST_DIFF_CHARS,
            "last_rows": rows_json(news),
        }

    def end(self, shown: Json, *, applies: bool) -> Json:
        """A yes covers only what was `shown`."""
        try:
            if not applies:
                self._store.discard(shown["id"])
                return self.shown(shown["id"], [Row("Discarded.")])
            if not shown["stamp"]:
                raise DraftChanged
            applied = self._store.apply(shown["id"], stamp=shown["stamp"])
        except AgentError as error:
            return self.shown(shown["id"], [Row(str(error), "danger")])
        heading = Row(f"{say_applied(applied)}.", "new" if applied.is_all else "danger")
        return self.shown(shown["id"], [heading, *applied_rows(applied, whole=True)])
