"""Asking the user about a command, or about anything else."""

import contextlib
import sys
from collections.abc import Sequence

from bash_agent.cancel import Cancel
from bash_agent.errors import AgentError, Interrupted, Steered
from bash_agent.gate.proposal import Queued
from bash_agent.gate.question import Answer, Choice, Explain, Question
from bash_agent.policy.phrases import of_grants
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import Resumed, Terminal
from bash_agent.ui.text import one_line

_ONCE = ("y", "yes", "o", "once")
_FOR_LATER: dict[str, Choice] = {"a": "always", "always": "always", "ap": "project"}


class Asker:
    def __init__(self, screen: Screen, terminal: Terminal, cancel: Cancel) -> None:
        self._screen, self._terminal, self.cancel = screen, terminal, cancel

    def line(self, prompt: str, *, secret: bool = False) -> str:
        while True:
            with contextlib.suppress(Resumed):
                return self._read(prompt, secret=secret)

    def _answer_to(self, question: Question) -> str:
        """After `fg` the command may be far up the screen, so all that a yes stands for is shown again."""
        proposal = question.proposal
        while True:
            with contextlib.suppress(Resumed):
                return self._read(self._prompt(question), gives_way=True)
            self._screen.heading()
            if proposal.together:
                self._show_following(proposal.siblings.following)
            self._screen.effect(proposal.effect)
            self._show_keys(question)

    def _read(self, prompt: str, *, secret: bool = False, gives_way: bool = False) -> str:
        """Whatever was typed before `prompt` appeared is no answer to it.

        With `gives_way`, words that were entered for the model raise `Steered`.
        """
        self._screen.settle()
        typed, listener = None, self._terminal.listener
        if listener:
            listener.wait_for_a_pause()
        resumptions = self.cancel.resumptions
        with self._terminal.mode("quiet" if secret else "line"):
            if gives_way and listener and listener.words():
                raise Steered
            self._terminal.discard_typed_ahead()
            if editor := sys.modules.get("bash_agent.ui.editor"):
                editor.discard_typed_ahead()
            self._screen.print(prompt, "bold", end=" ")
            try:
                typed = self._terminal.read_line(self.cancel, resumptions)
            finally:
                if secret or typed is None:
                    self._screen.print("")
        return typed or ""

    def confirm(self, prompt: str) -> bool:
        return self.line(f"{prompt} [y/N]").lower() in ("y", "yes")

    def __call__(self, question: Question) -> Answer:
        proposal = question.proposal
        self._show_keys(question)
        if question.explain:  # a model is at work, so the user may have looked away
            self._screen.ring()
        while True:
            key, _, rest = self._answer_to(question).partition(" ")
            key = key.lower()
            if key in _ONCE and not rest:
                return Answer(question.approvals[0])
            if key in _FOR_LATER and not (rest or proposal.together):
                return Answer(_FOR_LATER[key])
            if key == "u" and proposal.can_widen and not rest:
                return Answer("outside")
            if key == "r":
                return Answer("no", rest.strip() or self.line("Why not?"))
            if key == "e" and proposal.cmd is not None:
                return Answer("edit", self._edit(question.cmd))
            if key == "p" and proposal.can_preview:
                return Answer("preview")
            if key == "t" and proposal.siblings.following and not proposal.together:
                self._show_following(proposal.siblings.following)
                return Answer("together")
            if key == "d":
                self._details(question)
            elif key == "x" and question.explain:
                self._explain(question.cmd, question.explain)
            elif key in ("?", "h", "e", "p", "x", "t", "u", *_FOR_LATER) and not rest:
                self._show_keys(question)
            else:
                return Answer("no", f"{key} {rest}" if rest else "")

    def _prompt(self, question: Question) -> str:
        proposal, console = question.proposal, self._screen.console
        shown = question.cmd if proposal.edited else proposal.action.label or question.cmd
        rows = sum(len(line) // console.width + 1 for line in shown.split("\n"))
        it = f"all {rows} lines above" if rows > console.height - 6 else "it"
        if proposal.together:
            it = f"all {len(proposal.siblings.following) + 1} commands"
        where = "" if question.target == "local" else f" on {question.target}"
        return f"Run {it}{where}? [y/N]"

    def _show_keys(self, question: Question) -> None:
        proposal, following = question.proposal, question.proposal.siblings.following
        keys = {
            f"t together with the next {len(following)}": bool(following) and not proposal.together,
            "p preview for longer" if proposal.effect.previewed else "p preview": proposal.can_preview,
            "d details": bool(proposal.effect.changes),
            "u run without the sandbox": proposal.can_widen,
            "e edit": proposal.cmd is not None,
            "r refuse with a reason": True,
            "x explain": bool(question.explain),
        }
        self._screen.say(", ".join(key for key, offered in keys.items() if offered), indent=2)
        if (grants := proposal.judgement.grants) and not proposal.together:
            what = one_line(of_grants(grant.label for grant in grants)) + ", unconfined" * proposal.can_widen
            self._screen.say(f"a always in this conversation, ap in this project: {what}", indent=2)

    def _show_following(self, following: Sequence[Queued]) -> None:
        for each in following:
            self._screen.call(each.action.label, each.action.text)
            if not each.action.label:
                self._screen.say(one_line(each.reason), indent=2)
        self._screen.say("Together with the first:", "bold")

    def _details(self, question: Question) -> None:
        if not question.proposal.effect.changes:
            self._screen.say("there is nothing more to show", indent=2)
            return
        self._screen.details(question.proposal.effect)

    def _explain(self, cmd: str, explain: Explain) -> None:
        try:
            self._screen.markdown(explain(cmd) or "The model gave no explanation.")
        except AgentError as error:
            self._screen.error(str(error))
        self._screen.heading()

    def _edit(self, cmd: str) -> str:
        if self._terminal.is_dumb:
            return self.line("The command to run instead:")
        from bash_agent.ui.editor import edit_command

        with self._terminal.mode("line"):
            edited = edit_command(cmd, self.cancel)
        if edited is None:
            self.cancel.requested = True
            raise Interrupted
        return edited
