"""The question about a call."""

import contextlib
from collections.abc import Sequence

from bash_agent.cancel import Cancel
from bash_agent.core import Answer, Choice, Effect, Queued
from bash_agent.errors import AgentError, Interrupted
from bash_agent.gate.question import Explain, Question
from bash_agent.policy.grants import describe_grants
from bash_agent.ui.asker import YES, Asker
from bash_agent.ui.call_view import CallView
from bash_agent.ui.terminal import Resumed, Terminal
from bash_agent.ui.text import one_line
from bash_agent.wording.drafts import draft_rows

_FOR_LATER: dict[str, Choice] = {"a": "always", "always": "always", "ap": "project"}
_SAVING: dict[str, Choice] = {"s": "save", "save": "save", "sp": "keep_saving"}


def _can_edit(question: Question) -> bool:
    return question.proposal.request.cmd is not None and not question.proposal.is_held


def _has_details(effect: Effect) -> bool:
    return bool(effect.changes) or any(each.facts for each in effect.impacts)


class CallAsker(Asker):
    """The question about a call, which `view` has drawn."""

    def __init__(self, view: CallView, terminal: Terminal, cancel: Cancel) -> None:
        super().__init__(view.screen, terminal, cancel)
        self._view = view

    def __call__(self, question: Question) -> Answer:
        proposal = question.proposal
        if proposal.is_held:
            self._view.waits(proposal)
        if question.explain:  # a model is at work, so the user may have looked away
            self._screen.ring()
        while True:
            key, _, rest = self._answer_to(question).partition(" ")
            key = key.lower()
            if key in YES and not rest:
                return Answer(question.approvals[0])
            if key in _FOR_LATER and not (rest or proposal.request.together):
                return self._for_later(question, _FOR_LATER[key])
            if key in _SAVING and question.can_save and not rest:
                return Answer(_SAVING[key])
            if key == "u" and proposal.can_widen and not rest:
                return Answer("outside")
            if key == "r":
                return Answer("no", rest.strip() or self.line("Why not?"))
            if key == "e" and _can_edit(question):
                return Answer("edit", self._edit(question.cmd))
            if key == "p" and proposal.can_preview:
                return Answer("preview")
            if key == "t" and proposal.request.following and not proposal.request.together:
                self._show_following(proposal.request.following)
                return Answer("together")
            if key == "d":
                self._details(question)
            elif key == "x" and question.explain:
                self._explain(question.cmd, question.explain)
            elif key in ("?", "h", "e", "p", "x", "t", "u", *_FOR_LATER, *_SAVING) and not rest:
                self._show_keys(question)
            else:
                return Answer("no", f"{key} {rest}" if rest else "")

    def _answer_to(self, question: Question) -> str:
        """After `fg` the command may be far up the screen, so all that a yes stands for is shown again."""
        proposal = question.proposal
        hint = "s to save the database first, ? for more" if question.can_save else "? for more"
        while True:
            with contextlib.suppress(Resumed):
                return self._read(self._prompt(question), gives_way=not proposal.is_held, hint=hint)
            self._view.heading()
            if proposal.request.together:
                self._show_following(proposal.request.following)
            if proposal.is_held:
                self._view.waits(proposal)
            else:
                self._view.effect(proposal.effect)

    def _prompt(self, question: Question) -> str:
        proposal, rows = question.proposal, self._view.scrolled_rows
        it = f"all {rows} lines above" if rows else "it"
        if proposal.request.together:
            it = f"all {len(proposal.request.following) + 1} commands"
        where = "" if question.target == "local" else f" on {question.target}"
        if proposal.effect.applies:
            return f"Apply the draft first{where}? [y/N]"
        return (
            f"Allow that{where}, for this command? [y/N]" if proposal.is_held else f"Run {it}{where}? [y/N]"
        )

    def _show_keys(self, question: Question) -> None:
        proposal, effect, request = question.proposal, question.proposal.effect, question.proposal.request
        grants = "" if request.together else describe_grants(proposal.judgement.grants)
        following = 0 if request.together else len(request.following)
        keys = [
            ("a", f"always, in this conversation: {grants}", grants),
            ("ap", "the same, in this project", grants),
            ("s", "save the database first, then run", question.can_save),
            ("sp", "the same, always in this project", question.can_save),
            ("t", f"together with the next {following}", following),
            (
                "u",
                "run it without applying" if effect.applies else "run without the sandbox",
                proposal.can_widen,
            ),
            ("p", "preview for longer" if effect.previewed else "preview", proposal.can_preview),
            ("d", "details: every change, with its diff", _has_details(effect) or effect.applies),
            ("e", "edit the command", _can_edit(question)),
            ("r", "refuse with a reason", True),
            ("x", "explain the command", question.explain),
        ]
        if not proposal.is_held:
            self._screen.say(one_line(f"The guard: {question.reason}"), indent=2)
        self.list_keys({key: meaning for key, meaning, is_offered in keys if is_offered})

    def _for_later(self, question: Question, choice: Choice) -> Answer:
        """The answer may have been given without a look at what it covers."""
        if grants := describe_grants(question.proposal.judgement.grants):
            where = "project" if choice == "project" else "conversation"
            self._screen.say(one_line(f"allowed from now on in this {where}: {grants}"), indent=2)
        return Answer(choice)

    def _show_following(self, following: Sequence[Queued]) -> None:
        for each in following:
            self._view.call(each.action.label, each.action.text)
            if not each.action.label:
                self._screen.say(one_line(each.reason), indent=2)
        self._screen.say("Together with the first:", "bold")

    def _details(self, question: Question) -> None:
        if draft := question.proposal.effect.applies:
            self._screen.rows(draft_rows(draft, whole=True))
            return
        if not _has_details(question.proposal.effect):
            self._screen.say("there is nothing more to show", indent=2)
            return
        self._view.details(question.proposal.effect)

    def _explain(self, cmd: str, explain: Explain) -> None:
        try:
            self._view.prose(explain(cmd) or "The model gave no explanation.")
        except AgentError as error:
            self._screen.error(str(error))
        self._view.heading()

    def _edit(self, cmd: str) -> str:
        if self._terminal.is_dumb:
            return self.line("The command to run instead:")
        from bash_agent.ui.editor import edit_command  # noqa: PLC0415 - prompt-toolkit takes 170 ms

        with self._terminal.mode("line"):
            edited = edit_command(cmd, self.cancel)
        if edited is None:
            self.cancel.request()
            raise Interrupted
        return edited
