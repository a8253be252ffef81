"""The gate's events about one action: that it is proposed, and its one result."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from bash_agent import events
from bash_agent.core import Judgement, Verdict
from bash_agent.errors import AgentError, Interrupted
from bash_agent.events import Cause, Emit, Event, Proposed, Result
from bash_agent.gate.assess import Case
from bash_agent.gate.proposal import NOT_STARTED
from bash_agent.gate.sandbox_news import in_words
from bash_agent.policy.secrets import Masker
from bash_agent.shell.bash import Bash, FolderGoneError
from bash_agent.undo.terms import UndoError

_Step = TypeVar("_Step")


class NotRun(Exception):
    def __init__(self, cause: Cause, why: str, notes: Sequence[str] = ()) -> None:
        self.cause, self.why, self.notes = cause, why, notes


class Announcer:
    def __init__(self, bash: Bash, workspace: str, masker: Masker, emit: Emit) -> None:
        self._bash, self._workspace, self._masker, self._emit = bash, workspace, masker, emit

    def proposed(self, case: Case, judgement: Judgement) -> None:
        text = case.edited or case.action.text
        shown = ("", "") if case.edited else (case.action.label, case.action.sketch)
        only_files = judgement.verdict is Verdict.CONFIRM and not (
            judgement.sensitive or judgement.beyond_files or judgement.needs
        )
        verdict = judgement.verdict.value
        self.tell(case, Proposed(case.origin.call, text, verdict, judgement.reason, *shown, only_files))

    def or_result(self, case: Case, work: Callable[[], _Step]) -> _Step | Result:
        """Turns each way of not running into the action's one result."""
        try:
            return work()
        except NotRun as refusal:
            return self._not_run(case, refusal.cause, refusal.why, refusal.notes)
        except FolderGoneError as error:
            return self._not_run(case, "folder", str(error))
        except UndoError as error:
            return self._not_run(case, "guard", f"Not run, as it could not have been undone. {error}")
        except (Interrupted, AgentError) as error:
            self.end_in(error, case)
            raise

    def end_in(self, error: BaseException, case: Case) -> None:
        self._not_run(
            case, "failure" if isinstance(error, Exception) else "interrupt", str(error) or NOT_STARTED
        )

    def _not_run(self, case: Case, cause: Cause, why: str, notes: Sequence[str] = ()) -> Result:
        status = events.STATUS_BY_CAUSE[cause]
        if case.tried.times:
            refused = in_words(case.tried.refused, self._workspace)
            why += f" In a first try the sandbox refused {refused}, and it printed: {case.tried.output!r}"
        elif case.tried.output:
            why += f" A first try was stopped and rolled back. It printed: {case.tried.output!r}"
        return self.result(
            case, Result(case.origin.call, status, None, "", "", self._bash.cwd, [*notes], why, cause=cause)
        )

    def result(self, case: Case, result: Result) -> Result:
        result.edited = case.edited and self._masker.mask(case.edited)
        self.tell(case, result)
        return result

    def tell(self, case: Case, event: Event) -> None:
        """A mere calculation is not worth a line on the screen."""
        if not case.action.touches_nothing:
            self._emit(event)
