"""The gate's events about one action: that it is proposed, and its one result."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from bash_agent import events
from bash_agent.core import Cause, Caveat, Judgement, Request, Verdict
from bash_agent.errors import AgentError, Interrupted
from bash_agent.events import NOT_STARTED, Event, Proposed, Result
from bash_agent.gate.interface import GateContext
from bash_agent.policy.guard import describe_unlisted
from bash_agent.shell.bash import FolderGoneError
from bash_agent.undo.errors import UndoError
from bash_agent.wording.caveats import say, say_needs

_Step = TypeVar("_Step")


class NotRun(Exception):
    def __init__(self, cause: Cause, why: str, notes: Sequence[str] = ()) -> None:
        self.cause, self.why, self.notes = cause, why, notes


def add_news(result: Result, news: Iterable[Caveat], context: GateContext) -> None:
    for each in news:
        sentence = context.masker.mask(say(each, context.workspace))
        (result.advice if each.kind.startswith("advice.") else result.notes).append(sentence)


class Announcer:
    def __init__(
        self,
        context: GateContext,
        take_hosts: Callable[[], list[str]] = list,
        take_news: Callable[[], list[Caveat]] = list,
    ) -> None:
        """Each gives what is new since it was last called, for the next result of any kind."""
        self._context, self._take_hosts, self._take_news = context, take_hosts, take_news

    def proposed(self, request: Request, judgement: Judgement) -> None:
        label, sketch = ("", "") if request.edited else (request.action.label, request.action.sketch)
        only_files = judgement.verdict is Verdict.CONFIRM and not (
            judgement.sensitive
            or judgement.beyond_files
            or judgement.clients
            or any(need.kind != "files" for need in judgement.needs)
        )
        call, verdict = request.origin.call, judgement.verdict.value
        only_unlisted = judgement.reason == describe_unlisted({name: name for name in judgement.unlisted})
        self.tell(
            request,
            Proposed(call, request.text, verdict, judgement.reason, label, sketch, only_files, only_unlisted),
        )

    def or_result(self, request: Request, work: Callable[[], _Step]) -> _Step | Result:
        """Turns each way of not running into the action's one result."""
        try:
            return work()
        except NotRun as refusal:
            return self._not_run(request, refusal.cause, refusal.why, refusal.notes)
        except FolderGoneError as error:
            return self._not_run(request, "folder", str(error))
        except UndoError as error:
            return self._not_run(request, "guard", f"Not run, as it could not have been undone. {error}")
        except (Interrupted, AgentError) as error:
            self.end_in(error, request)
            raise

    def end_in(self, error: BaseException, request: Request) -> None:
        cause: Cause = "failure" if isinstance(error, Exception) else "interrupt"
        self._not_run(request, cause, str(error) or NOT_STARTED)

    def _not_run(self, request: Request, cause: Cause, why: str, notes: Sequence[str] = ()) -> Result:
        status, tried, cwd = events.STATUS_BY_CAUSE[cause], request.tried, self._context.bash.cwd
        if tried.times:
            refused = say_needs(tried.refused, self._context.workspace)
            why += f" In a first try the sandbox refused {refused}, and it printed: {tried.output!r}"
        elif tried.output:
            why += f" A first try was stopped and rolled back. It printed: {tried.output!r}"
        return self.result(
            request, Result(request.origin.call, status, None, "", "", cwd, [*notes], why, cause=cause)
        )

    def result(self, request: Request, result: Result) -> Result:
        result.hosts = self._take_hosts()
        add_news(result, self._take_news(), self._context)
        result.edited = request.edited and self._context.masker.mask(request.edited)
        self.tell(request, result)
        return result

    def tell(self, request: Request, event: Event) -> None:
        """A mere calculation is not worth a line on the screen."""
        if not request.action.touches_nothing:
            self._context.emit(event)
