"""`/apply`, `/discard` and `/drafts`, and the one question at the end of a drafted request."""

import contextlib
import shlex
from collections.abc import Sequence

from bash_agent.app.conversation import Conversation
from bash_agent.changes.summary import is_folded
from bash_agent.core import Draft
from bash_agent.drafts.store import DraftChanged
from bash_agent.errors import AgentError
from bash_agent.frontend.draft_report import DraftReport
from bash_agent.repl.slash_words import parse_words
from bash_agent.ui.asker import YES, Asker
from bash_agent.ui.call_view import CallView
from bash_agent.ui.screen import Screen
from bash_agent.ui.text import one_line
from bash_agent.wording.changes import file_rows
from bash_agent.wording.drafts import draft_rows, say_waiting, say_ways_on
from bash_agent.wording.text import near

_KEYS = {
    "d": "show the diff",
    "p": "pick the files to apply",
    "x": "discard it",
    "n": "let it wait, as Enter does",
}
_MOST_TO_PICK, _MOST_TO_COMPARE = 60, 100


class Reviewing:
    def __init__(self, conversation: Conversation, screen: Screen) -> None:
        self._conversation, self._session, self._screen = conversation, conversation.session, screen

    @property
    def report(self) -> DraftReport:
        session = self._session
        place = session.settings.target, session.workspace_on_target, self._conversation.record.id
        return DraftReport(session.drafts, self._screen, "/", *place)

    def _resolved(self, paths: Sequence[str], base: str) -> list[str]:
        return [self._session.undo_store.resolve(path, base) for path in paths]

    def apply(self, words: str) -> None:
        name, given = parse_words(words, ["path=", "force"], "Use /apply [ID] [--path PATH] [--force].")
        only = self._resolved([value for flag, value in given if flag == "--path"], self._session.bash.cwd)
        self.report.apply(self.report.named(name), only, force=("--force", "") in given)
        self._conversation.follow_drafts()

    def discard(self, words: str) -> None:
        self.report.discard(self.report.named(parse_words(words, [], "Use /discard [ID].")[0]))
        self._conversation.follow_drafts()

    def ask(self, draft: Draft, asker: Asker, view: CallView) -> str:
        """About the `draft` that was just shown. Gives a further request or a command, if one is typed."""
        where = "" if self._session.settings.target == "local" else f" on {self._session.bash.target.name}"
        try:
            if sum(not is_folded(each, draft.workspace) for each in draft.changes) <= _MOST_TO_COMPARE:
                view.draft_edits(self._session.drafts.read(draft.id, with_diffs=True))
            while draft.changes:
                typed = asker.line(f"Apply it{where}? [y/N]", hint="? for more").strip()
                match typed.lower():
                    case "" | "n" | "no":
                        break
                    case "x" | "discard":
                        self.report.discard(draft.id)
                        return ""
                    case "d" | "diff":
                        with asker.paging(self._session.environment):
                            self.report.diff(draft.id)
                    case "p" | "pick":
                        if only := self._pick(draft, asker):
                            draft = self._apply(draft, only)
                    case key if key in YES:
                        draft = self._apply(draft, ())
                    case key if len(key) > 1:
                        return typed
                    case _:
                        asker.list_keys(_KEYS)
                        self._screen.say("Or say what to change.", indent=2)
        finally:
            self._conversation.follow_drafts()
        if draft.changes:
            self.remind()
        return ""

    def remind(self) -> None:
        until = " until you quit" if self._session.settings.no_save else ""
        self._screen.say(f"The draft waits{until}: {say_ways_on('/')}.")

    def _apply(self, shown: Draft, only: Sequence[str]) -> Draft:
        """What is still to be asked about."""
        try:
            applied = self.report.apply(shown.id, only, shown=shown)
        except DraftChanged as error:
            self._screen.say(str(error), "yellow")
        except AgentError as error:
            if not only:
                raise
            self._screen.error(str(error))
            return shown
        else:
            if applied.is_all:
                return Draft(shown.id, shown.workspace)
            if not applied.outcome.changes:
                return shown
        rest = self._session.drafts.read(shown.id)
        self._screen.print(say_waiting(rest), "bold")
        self._screen.rows(draft_rows(rest))
        return rest

    def _pick(self, draft: Draft, asker: Asker) -> list[str]:
        workspace, listed = draft.workspace, {}
        for change in draft.changes:
            if is_folded(change, workspace) and change.path not in draft.runs_later:
                listed[change.root] = f"{near(change.root, workspace)} (whole)"
            else:
                row = next(file_rows([change], workspace, past=False, whole=True))
                listed[change.path] = f"{row.text.split()[0]} {row.items[0]}"
        for number, label in enumerate([*listed.values()][:_MOST_TO_PICK], 1):
            self._screen.print(f"{number:>4}  {one_line(label)}")
        if len(listed) > _MOST_TO_PICK:
            self._screen.say(f"and {len(listed) - _MOST_TO_PICK:,} more, which you can name", indent=6)
        typed = asker.line("Which to apply? Give numbers, files or folders:")
        words = typed.split()
        with contextlib.suppress(ValueError):
            words = shlex.split(typed)
        by_number = {str(number): path for number, path in enumerate(listed, 1) if number <= _MOST_TO_PICK}
        if all(part in by_number for part in typed.replace(",", " ").split()):
            words = typed.replace(",", " ").split()
        return self._resolved([by_number.get(word, word) for word in words if word], workspace)
