"""What the four tools do. None waits for a person: a question ends the try, and a reply resumes it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bash_agent.app.session import Session
from bash_agent.cancel import Cancel
from bash_agent.changes import places
from bash_agent.changes.summary import STEERING_ROLES, is_folded
from bash_agent.config.values import Config
from bash_agent.core import Answer, Change, Origin, Proposal
from bash_agent.errors import AgentError, Paused, UsageError
from bash_agent.events import Event, Notice, Proposed
from bash_agent.frontend.undo_report import UndoReport
from bash_agent.gate.decide import CONFINING_MODES
from bash_agent.gate.question import Question
from bash_agent.transcript.archive import leave_note
from bash_agent.ui.page import Page, shortened
from bash_agent.ui.text import harmless, one_line
from bash_agent.undo.reversal import Outcome
from bash_agent.undo.selection import Selection
from bash_agent.wording.changes import change_json
from bash_agent.wording.effects import effect_diff, effect_json, sentences
from bash_agent.wording.undo import note_for_model

Fields = dict[str, Any]
_MOST_STEPS, _MOST_CHANGES = 30, 100


class OpenQuestion(NamedTuple):
    """The person must say yes or no to `message`."""

    message: str
    about: Proposal | Outcome


class YesOrNo(NamedTuple):
    about: Proposal | Outcome
    is_yes: bool


class ShellTools:
    def __init__(
        self, settings: Config, environment: Mapping[str, str], cancel: Cancel, can_ask: bool
    ) -> None:
        self._id, self._can_ask, self._has_run = f"mcp-{os.urandom(4).hex()}", can_ask, False
        self._reply: YesOrNo | None = None
        self._proposed: Proposed | None = None
        self._notices: list[str] = []
        self.session = Session(
            settings,
            environment=environment,
            ask=self._ask if can_ask else None,
            emit=self._hear,
            cancel=cancel,
        )
        self._page, self._workspace = Page(settings, self.session.masker), self.session.workspace_on_target

    def _hear(self, event: Event) -> None:
        if isinstance(event, Proposed):
            self._proposed = event
        elif isinstance(event, Notice):
            self._notices.append(event.text)

    def run(self, cmd: str, reply: YesOrNo | None) -> Fields | OpenQuestion:
        if not cmd.strip():
            raise UsageError("Give a bash command as cmd.")
        call = os.urandom(6).hex()
        origin = (
            reply.about.request.origin
            if reply and isinstance(reply.about, Proposal)
            else Origin(call, call, self._id)
        )
        self._reply, self._notices = reply, []
        try:
            confirm = self.session.confirm()
            result = confirm.carry_out(confirm.request(cmd, origin))
        except Paused as pause:
            assert pause.at
            return self._put_to_the_person(pause.at)
        self._has_run |= result.error is None
        fields: Fields = {"status": result.status, **result.for_model()} | (
            {"hosts": result.hosts} if result.hosts else {}
        )
        fields |= {"draft": result.draft} if result.draft else {}
        note = " ".join(
            filter(None, [*self._notices, fields.get("note"), *self.session.job_news.for_model()])
        )
        return fields | ({"note": note} if note else {})

    def _ask(self, question: Question) -> Answer:
        proposal, reply = question.proposal, self._reply
        if reply and isinstance(reply.about, Proposal) and reply.about.id == proposal.id:
            return Answer(question.approvals[0] if reply.is_yes else "no")
        raise Paused(proposal)

    def _put_to_the_person(self, proposal: Proposal) -> OpenQuestion:
        assert self._proposed
        page, mask = self._page, self.session.masker.mask
        where = one_line(proposal.cwd) + ("" if proposal.target == "local" else f" on {proposal.target}")
        if proposal.is_held:
            return OpenQuestion(
                f"Allow this, in {where}?\n\n{page.waits(self._proposed, proposal)}", proposal
            )
        parts = [
            *map(harmless, self._notices),
            f"{'Apply the draft before this runs' if proposal.effect.applies else 'Run this'} in {where}?",
            page.proposal(self._proposed, proposal.effect),
            shortened(harmless(mask(effect_diff(proposal.effect))).rstrip()),
        ]
        return OpenQuestion("\n\n".join(filter(None, parts)), proposal)

    def withdraw(self, question: OpenQuestion) -> None:
        if isinstance(question.about, Proposal):
            self.session.gate.withdraw(question.about, AgentError("The question was never answered."))

    def preview(self, cmd: str) -> Fields:
        """Nobody approves a preview, so it gives no diff, and may not read a known secret file."""
        if (judgement := self.session.judge(cmd)).sensitive:
            raise UsageError(
                f"This is not previewed without approval ({judgement.reason}). Call run with it."
            )
        effect = self.session.preview(cmd, unasked=True)
        return {
            "verdict": judgement.verdict.value,
            **effect_json(effect),
            **self._listed(effect.changes),
            "caveats": sentences([*effect.alerts, *effect.warnings, *effect.remarks], effect),
        }

    def changes(self) -> Fields:
        steps = sorted(self.session.undo_store.steps(), key=lambda step: step.number)
        listed = [
            step.to_json() | {"own": step.conversation == self._id, **self._listed(step.changes)}
            for step in steps[-_MOST_STEPS:]
        ]
        return {"steps": listed, "earlier_steps": len(steps) - len(listed)}

    def _listed(self, changes: Sequence[Change]) -> Fields:
        workspace = self._workspace
        first = sorted(changes, key=lambda change: is_folded(change, workspace))[:_MOST_CHANGES]
        more = {"more_changes": len(changes) - len(first)} if len(changes) > len(first) else {}
        return {"changes": [change_json(change, workspace) for change in first], **more}

    def undo(self, step: int | None, reply: YesOrNo | None) -> Fields | OpenQuestion:
        page, store = self._page, self.session.undo_store
        report = UndoReport(store, page, "bash-agent ", self.session.settings.target)
        selection = Selection(step, conversations=[self._id] if self._has_run else None)
        outcome = report.restore("undo", selection, force=False, dry_run=True)
        foreseen, is_own = page.take(), self._is_own(outcome)
        if not outcome.changes:
            return {"status": "failed", "error": foreseen}
        if reply and not reply.is_yes:
            return {"status": "declined", "error": "The user declined this undo."}
        if not (is_own or self._mode_covers(outcome) or (reply and reply.about == outcome)):
            if self._can_ask:
                return OpenQuestion(
                    f"Take back a change that this agent did not make?\n\n{foreseen}", outcome
                )
            how = f"The user can run: {report.command(f'undo {outcome.steps[0].number}')}"
            return {
                "status": "declined",
                "error": f"This server did not make that step, and nobody can be asked. {how}",
            }
        outcome = report.restore("undo", Selection(outcome.steps[0].number), force=False, dry_run=False)
        if not is_own and (note := note_for_model(outcome, "undo", selection)):
            leave_note(str(self.session.workspace), self.session.settings.target, note)
        fields = {"step": outcome.steps[0].number if outcome.steps else None, **self._listed(outcome.changes)}
        if outcome.steps and outcome.complete:
            return {"status": "undone", **fields, "note": page.take()}
        return {"status": "failed", **fields, "error": page.take()}

    def _is_own(self, outcome: Outcome) -> bool:
        own = {step.number for step in self.session.undo_store.steps() if step.conversation == self._id}
        return all(step.number in own for step in outcome.steps)

    def _mode_covers(self, outcome: Outcome) -> bool:
        """Whether a command could make these changes unasked."""
        mode = self.session.settings.approve
        return mode == "all" or (
            mode in CONFINING_MODES
            and all(
                places.within(path, self._workspace) and change.role not in STEERING_ROLES
                for change in outcome.changes
                for path in change.paths
            )
        )

    def masked(self, value: Any) -> Any:
        """For the other agent's model. JSON has no way to write the bytes of a name that is not UTF-8."""
        if isinstance(value, dict):
            return {key: self.masked(each) for key, each in value.items()}
        if isinstance(value, list):
            return [*map(self.masked, value)]
        if isinstance(value, str):
            return self.session.masker.mask(value).encode(errors="backslashreplace").decode()
        return value
