"""What this side makes of the far gate's words about one call.

They are shown, recorded and told to the model, so they are cut to size and masked. What this side knows
itself, such as the command and its ids, is never taken from there.
"""

from dataclasses import replace
from typing import Any

from bash_agent.core import Proposal, Request
from bash_agent.errors import AgentError, Interrupted
from bash_agent.events import Decision, Emit, Event, Notice, Proposed, Result, Waiting
from bash_agent.policy.secrets import Masker
from bash_agent.remote.protocol import EVENTS, Broken, decoded
from bash_agent.shell.bash import Completed

_OUTPUT_CHARS = 40_000
_SENTENCE_CHARS = 4000
_MOST_NOTES = 20
_MOST_EVENTS = 100


def cut(text: str, masker: Masker, chars: int = _OUTPUT_CHARS) -> str:
    """Masked first, or the cut could leave half of a secret."""
    masked = masker.mask(text[: 2 * chars])
    return masked if len(masked) <= chars else f"{masked[:chars]} [... cut]"


def own_command(ran: Completed, masker: Masker) -> Completed:
    return replace(
        ran,
        stdout=cut(ran.stdout, masker),
        stderr=cut(ran.stderr, masker),
        cwd=ran.cwd[:_SENTENCE_CHARS],
        notes=tuple(cut(note, masker, _SENTENCE_CHARS) for note in ran.notes[:_MOST_NOTES]),
        advice=(),
    )


class Vetter:
    """Of one phase of `request`. Without a request, nothing about a call is passed on."""

    def __init__(self, target: str, masker: Masker, emit: Emit, request: Request | None) -> None:
        self._target, self._masker, self._emit, self.request = target, masker, emit, request
        self._events = 0
        self.result: Result | None = None
        """The request's one result, once it has been passed on."""
        self.objection: BaseException | None = None
        """What a listener raised in order to stop the call. It takes effect when the phase ends."""

    def event(self, content: object) -> None:
        name, fields = decoded(tuple[str, Any], content)
        self._events += 1
        if name not in EVENTS or self._events > _MOST_EVENTS:
            raise Broken("it sent unknown events, or too many")
        if not self.objection and (event := self._vetted(decoded(EVENTS[name], fields))):
            try:
                self._emit(event)
            except (Interrupted, AgentError) as error:
                self.objection = error

    def conclude(self, result: Result) -> Result:
        if not self.result:
            self._emit(self._accept(result))
        if self.objection:
            raise self.objection
        assert self.result
        return self.result

    def _vetted(self, event: Event) -> Event | None:
        match event:
            case Notice(text, warning):
                return Notice((f"{self._target}: " if warning else "") + self._sentence(text), warning)
            case Waiting(label):
                return Waiting(label[:100])
        if not (request := self.request):
            return None if isinstance(event, Proposed | Decision | Result) else event
        match event:
            case Proposed():
                label, sketch = ("", "") if request.edited else (request.action.label, request.action.sketch)
                verdict, reason = event.verdict[:20], self._sentence(event.reason)
                call, cmd = request.origin.call, request.cmd or ""
                return replace(
                    event, id=call, cmd=cmd, verdict=verdict, reason=reason, label=label, sketch=sketch
                )
            case Decision(_, answer, by):
                return Decision(request.origin.call, answer[:20], by[:40])
            case Result():
                return None if self.result else self._accept(event)
        return event

    def _accept(self, result: Result) -> Result:
        assert self.request
        masks, chars = self._masker.noting(), max(self.request.output_bytes + _SENTENCE_CHARS, _OUTPUT_CHARS)
        for output in (result.stdout, result.stderr):
            masks.mask(output[:chars])
        notes, advice = ([*map(self._sentence, each[:_MOST_NOTES])] for each in (result.notes, result.advice))
        self.result = replace(
            result,
            id=self.request.origin.call,
            stdout=cut(result.stdout, self._masker, chars),
            stderr=cut(result.stderr, self._masker, chars),
            cwd=result.cwd[:_SENTENCE_CHARS],
            notes=[*dict.fromkeys(filter(None, [*notes, masks.note()]))],
            advice=[*dict.fromkeys([*advice, *masks.advice()])],
            error=result.error and self._sentence(result.error),
            changes=result.changes and self._sentence(result.changes),
            hosts=[cut(host, self._masker, 300) for host in result.hosts[:_MOST_EVENTS]],
            draft=result.draft[:40],
            edited=self.request.edited and self._masker.mask(self.request.edited),
        )
        return self.result

    def proposal(self, proposal: Proposal) -> Proposal:
        assert self.request
        ours = {each.call: each.action for each in self.request.following}
        following = tuple(
            replace(each, action=ours[each.call]) for each in proposal.request.following if each.call in ours
        )
        request = replace(
            proposal.request,
            action=self.request.action,
            origin=self.request.origin,
            following=following,
            refusal=self.request.refusal,
            edited=self.request.edited,
        )
        judgement = replace(proposal.judgement, reason=self._sentence(proposal.judgement.reason))
        return replace(proposal, request=request, target=self._target, judgement=judgement)

    def _sentence(self, text: str) -> str:
        return cut(text, self._masker, _SENTENCE_CHARS)
