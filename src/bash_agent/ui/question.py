"""Asking the user about a command, or about anything else."""

import sys

from bash_agent.cancel import Cancel
from bash_agent.errors import AgentError, Interrupted
from bash_agent.gate.question import Answer, Choice, Explain, Question
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.text import one_line

_CHOICES: dict[str, Choice] = {
    "y": "yes",
    "yes": "yes",
    "o": "once",
    "once": "once",
    "a": "always",
    "always": "always",
}


class Asker:
    def __init__(self, screen: Screen, terminal: Terminal, cancel: Cancel) -> None:
        self._screen, self._terminal, self.cancel = screen, terminal, cancel

    def line(self, prompt: str, *, secret: bool = False) -> str:
        """Whatever was typed before `prompt` appeared is dropped: it cannot be an answer."""
        self._screen.settle()
        typed = None
        with self._terminal.mode("quiet" if secret else "line"):
            self._terminal.discard_typed_ahead()
            if editor := sys.modules.get("bash_agent.ui.editor"):
                editor.discard_typed_ahead()
            self._screen.print(prompt, "bold", end=" ")
            try:
                typed = self._terminal.read_line(self.cancel)
            finally:
                if secret or typed is None:
                    self._screen.print("")
        return typed or ""

    def confirm(self, prompt: str) -> bool:
        return self.line(f"{prompt} [y/N]").lower() in ("y", "yes")

    def __call__(self, question: Question) -> Answer:
        self._screen.say(self._keys(question), indent=2)
        while True:
            key, _, rest = self.line(self._prompt(question)).partition(" ")
            key = key.lower()
            if key in _CHOICES and not rest:
                if key.startswith("y") and question.verdict == "unlisted":
                    self._screen.say("y does not run an unlisted program; o runs it once", "yellow", indent=2)
                # Once is what yes means, so it is taken for one. The reverse is not.
                return Answer(
                    "yes" if _CHOICES[key] == "once" and question.verdict != "unlisted" else _CHOICES[key]
                )
            if key == "r":
                return Answer("no", rest.strip() or self.line("Why not?"))
            if key == "e":
                return Answer("edit", self._edit(question.cmd))
            if key == "p" and question.proposal.can_preview:
                return Answer("preview")
            if key == "d":
                self._details(question)
            elif key == "x" and question.explain:
                self._explain(question.cmd, question.explain)
            elif key in ("?", "h", "p", "x"):
                self._screen.say(self._keys(question), indent=2)
            else:
                return Answer("no", f"{key} {rest}" if rest else "")

    def _prompt(self, question: Question) -> str:
        console = self._screen.console
        rows = sum(len(line) // console.width + 1 for line in question.cmd.split("\n"))
        it = f"all {rows} lines above" if rows > console.height - 6 else "it"
        where = "" if question.target == "local" else f" on {question.target}"
        if question.verdict != "unlisted":
            return f"Run {it}{where}? [y/N]"
        programs = one_line(", ".join(question.proposal.judgement.unlisted)) or "unknown code"
        return f"Run {programs}{'' if it == 'it' else f' ({it})'}{where}? [o/a/N]"

    def _keys(self, question: Question) -> str:
        proposal, grants = question.proposal, question.proposal.judgement.grants
        keys = {
            "o once": question.verdict == "unlisted",
            "p preview": proposal.can_preview,
            "d details": bool(proposal.effect.changes),
            "e edit": True,
            "r refuse with a reason": True,
            "x explain": bool(question.explain),
            f"a always: {one_line('; '.join(grant.label for grant in grants))}": bool(grants),
        }
        return ", ".join(key for key, offered in keys.items() if offered)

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
        self._screen.command(cmd)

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
