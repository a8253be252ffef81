"""What the REPL's slash commands do. Each method is the command of its name."""

import base64
import contextlib
import difflib
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from bash_agent.app import instructions
from bash_agent.app.conversation import Conversation
from bash_agent.config.choice import is_embedded
from bash_agent.config.values import checked_mode
from bash_agent.errors import UsageError
from bash_agent.events import Usage
from bash_agent.frontend import attachments
from bash_agent.model.embedded import catalog
from bash_agent.paths import make_private_dir
from bash_agent.programs import find_program
from bash_agent.repl.going_back import GoingBack
from bash_agent.repl.moved_jobs import MovedJobs
from bash_agent.repl.reviewing import Reviewing
from bash_agent.repl.slash_names import SUMMARIES
from bash_agent.repl.slash_words import parse_words
from bash_agent.transcript import views
from bash_agent.ui.asker import Asker
from bash_agent.ui.outputs import Folded
from bash_agent.ui.screen import Screen
from bash_agent.ui.text import clipped, one_line, short_path
from bash_agent.wording.text import counted, format_dollars

Item = TypeVar("Item")
_LISTED_MODELS = 40
_CLIPBOARD_PROGRAMS = (
    ["pbcopy"],
    ["wl-copy"],
    ["xclip", "-selection", "clipboard"],
    ["xsel", "--clipboard", "--input"],
)
_KEYS = {
    "!command": "run your own command in the same shell",
    "@file": "attach a file to the request",
    "Alt-Enter": "start a new line, as Shift-Enter does in some terminals",
    "Enter": "during a turn, send your words to the model before its next step",
    "Shift-Tab": "change the mode: ask, draft, auto",
    "Esc": "stop the turn, as Ctrl-C does",
    "Ctrl-T": "switch the keys between the agent and a running command",
    "Ctrl-B": "move a running command into the background, as Ctrl-Z does",
}


def _pick(items: Sequence[Item], which: str, usage: str) -> Sequence[Item]:
    if which == "all" or (not which and len(items) == 1):
        return items
    if which.isdecimal() and 1 <= int(which) <= len(items):
        return [items[int(which) - 1]]
    raise _wrong_use(usage)


def _wrong_use(usage: str) -> UsageError:
    return UsageError(f"Use {usage}, with a number from the list, or all.")


class RunTurn(Protocol):
    def __call__(
        self, request: str | None, images: Sequence[str] = (), *, is_planned: bool = False
    ) -> None: ...


class SlashCommands:
    def __init__(
        self,
        conversation: Conversation,
        screen: Screen,
        turn: RunTurn,
        offer: Callable[[str], None],
        folded: Folded,
        asker: Asker | None = None,
    ) -> None:
        self._folded, self._asker = folded, asker
        self.moved_jobs = MovedJobs(conversation)
        self._going_back = GoingBack(conversation, screen, offer, self.moved_jobs, asker)
        self.reviewing = Reviewing(conversation, screen)
        self._conversation, self._session = conversation, conversation.session
        self._screen, self._turn = screen, turn

    def skills(self) -> dict[str, str]:
        """With their descriptions. Each is a request, and not for `run`. Our own names come first."""
        found = self._conversation.guidance.commands()
        return {name: skill.description for name, skill in found.items() if name not in SUMMARIES}

    def run(self, line: str) -> None:
        name, *rest = line.split(maxsplit=1)
        name = "/help" if name in ("/", "/?") else name
        if name not in SUMMARIES or name in ("/exit", "/resume"):
            close = difflib.get_close_matches(name, [*SUMMARIES, *self.skills()], n=1)
            raise UsageError(
                f"There is no {line[:40]}. " + (f"Did you mean {close[0]}?" if close else "See /help.")
            )
        getattr(self, name[1:].replace("-", "_"))("".join(rest))

    def help(self, _words: str) -> None:
        for name, summary in (SUMMARIES | _KEYS).items():
            self._screen.print(f"{name:<12}{summary}")
        if skills := self.skills():
            self._screen.say(one_line(f"Your skills: {' '.join(skills)}"), "")

    def undo(self, words: str) -> None:
        self._going_back.restore("undo", words)

    def redo(self, words: str) -> None:
        self._going_back.restore("redo", words)

    def rewind(self, words: str) -> None:
        self._going_back.rewind(words)

    def diff(self, words: str) -> None:
        which, flags = parse_words(words, ["stat"], "Use /diff [STEP, turn or a draft's id] [--stat].")
        session, asker, is_stat = self._session, self._asker, bool(flags)
        with asker.paging(session.environment) if asker else contextlib.nullcontext():
            if not (session.protects_files and self.reviewing.report.diff_if_meant(which, is_stat=is_stat)):
                self._going_back.diff(which, is_stat=is_stat)

    def plan(self, words: str) -> None:
        if not words:
            raise UsageError("Use /plan REQUEST. To draft every request, use /approve draft.")
        self._turn(*attachments.attach_mentioned(words, self._session), is_planned=True)

    def apply(self, words: str) -> None:
        self.reviewing.apply(words)

    def discard(self, words: str) -> None:
        self.reviewing.discard(words)

    def drafts(self, _words: str) -> None:
        self.reviewing.report.list_all()

    def changes(self, words: str) -> None:
        self._going_back.changes(words)

    def output(self, words: str) -> None:
        folded = self._folded
        if not folded.latest:
            raise UsageError("No output has been folded.")
        number = words or str(folded.latest)
        if not (output := {str(key): each for key, each in folded.outputs.items()}.get(number)):
            raise UsageError(f"Use /output N, with a number from {min(folded.outputs)} to {folded.latest}.")
        if output.dropped:
            self._screen.print(f"[... the first {output.dropped:,} characters were not kept]", "dim")
        for lines in output.whole():
            self._session.cancel.check()
            self._screen.write(lines)

    def jobs(self, words: str) -> None:
        jobs = self._session.bash.jobs
        action, _, which = words.partition(" ")
        if words:
            usage = "/jobs stop N"
            if action not in ("stop", "kill"):
                raise _wrong_use(usage)
            for job in _pick(jobs, which, usage):
                was_running = job.running
                job.stop()
                if was_running:
                    self._conversation.record.add_note(f"I stopped background job {job.number}.")
        for job in jobs:
            state = "running" if job.running else "detached" if job.escaped else "ended"
            self._screen.print(
                clipped(f"{job.number:>2}  {state:<9}{one_line(job.cmd[:200])}", self._screen.console.width)
            )
            self._screen.print(f"    log: {job.log_path}", "dim")
        if any(job.running for job in jobs):
            rest = (
                "Those outside the sandbox outlive bash-agent."
                if self._session.settings.keep_jobs
                else "All end when bash-agent does."
            )
            self._screen.say(f"/jobs stop N ends one. {rest}")
        elif not jobs:
            self._screen.say("No background jobs.")

    def grants(self, words: str) -> None:
        grants = self._session.grants
        action, _, which = words.partition(" ")
        if words:
            usage = "/grants keep N or /grants revoke N"
            if action not in ("keep", "revoke"):
                raise _wrong_use(usage)
            for grant, _ in _pick(grants.list(), which, usage):
                if action == "keep":
                    grants.keep(grant)
                else:
                    grants.revoke(grant)
        for number, (grant, kept) in enumerate(listing := grants.list(), 1):
            scope = "this project" if grant.project else "for good" if kept else "this session"
            self._screen.print(f"{number:>2}  {scope:<14}{one_line(grant.label or grant.subject)}")
        self._screen.say(
            "/grants keep N keeps one for good, in every project. /grants revoke N ends it."
            if listing
            else "No grants. Answer a to add one."
        )

    def add_dir(self, words: str) -> None:
        first, _, rest = words.partition(" ")
        for_project = first == "--project"
        if not (folder := (rest if for_project else words).strip()):
            raise UsageError("Use /add-dir DIR, or /add-dir --project DIR to keep it. /grants lists them.")
        with contextlib.suppress(ValueError):  # as a terminal quotes a folder that is dropped on it
            (folder,) = shlex.split(folder)
        self._screen.say(one_line(self._session.gate.add_folder(folder, for_project)))
        self._conversation.record.add_note(f"Sandboxed commands may now also write in {folder}.")

    def approve(self, words: str) -> None:
        if words:
            self._session.settings.approve = checked_mode(words)
        self._screen.say(f"The mode is {self._session.settings.approve}.")

    def model(self, words: str) -> None:
        conversation = self._conversation
        settings = conversation.settings
        if words:
            named = settings.model_copy(update={"model": words, "profile": None, "context_window": None})
            conversation.switch(settings.with_profile(words) if words in settings.profiles else named)
        profiles = f" Profiles: {', '.join(settings.profiles)}." if settings.profiles and not words else ""
        # Connecting would start an embedded model, and perhaps download it.
        if not words and is_embedded(settings.model):
            self._screen.say(f"The model is {conversation.model}, on this machine.{profiles}")
            offered = [*catalog.MODELS]
        else:
            endpoint = conversation.connect()
            self._screen.say(f"The model is {conversation.model}, at {endpoint.address.url}.{profiles}")
            if words:
                return
            offered = sorted(endpoint.served(self._session.cancel))
        for name in offered[:_LISTED_MODELS]:
            mark = "*" if name in (conversation.model, f"{conversation.model}:latest") else " "
            self._screen.print(clipped(f"{mark} {one_line(name[:200])}", self._screen.console.width))
        more = f"And {len(offered) - _LISTED_MODELS:,} more. " if len(offered) > _LISTED_MODELS else ""
        self._screen.say(f"{more}/model NAME switches." if offered else "The server lists no models.")

    def retry(self, _words: str) -> None:
        messages = self._conversation.record.messages
        if not messages or messages[-1]["role"] == "assistant":
            raise UsageError("There is no unanswered request.")
        self._turn(None)

    def reasoning(self, _words: str) -> None:
        settings = self._session.settings
        settings.show_reasoning = not settings.show_reasoning
        self._screen.say(f"Reasoning is {'shown' if settings.show_reasoning else 'hidden'} from now on.")

    def compact(self, words: str) -> None:
        conversation = self._conversation
        if len(conversation.record.messages) <= max(conversation.record.cut.start, 1):
            raise UsageError("There is nothing to compact yet.")
        conversation.steps()
        before = conversation.context_used[0]
        conversation.compact(words)
        self._screen.say(f"Compacted from about {before:,} tokens to {conversation.context_used[0]:,}.")

    def clear(self, _words: str) -> None:
        self._conversation.start_over()
        self._screen.say("This is a new conversation. The shell and the undo steps are as they were.")

    def remember(self, words: str) -> None:
        path = instructions.notes_path()
        notes = instructions.read_notes(path, instructions.NOTES_CHARS)[0]
        if not words:
            self._screen.print(notes or "No notes yet. Add one with /remember TEXT.")
        elif len(notes) + len(words) + 3 > instructions.NOTES_CHARS:
            raise UsageError(
                f"The notes would be over {instructions.NOTES_CHARS} characters. Shorten {path} first."
            )
        else:
            make_private_dir(path.parent)
            lacks_newline = path.exists() and path.read_bytes()[-1:] not in (b"", b"\n")
            with path.open("a", encoding="utf-8", errors="replace") as file:
                if lacks_newline:
                    file.write("\n")
                file.write(f"- {words}\n")
            self._conversation.record.add_note(f"A standing note from me: {words}")
            self._screen.say(f"Added to {short_path(str(path))}.")

    def usage(self, _words: str) -> None:
        record = self._conversation.record
        of = {kind: record.saved(kind) for kind in ("reply", "result", "error", "start")}
        usages = self._conversation.usages
        usage = Usage.total(usages)
        seconds = {kind: sum(each["seconds"] for each in of[kind]) for kind in ("reply", "result")}
        ran = [result for result in of["result"] if result["error"] is None]
        rows = {
            "tokens": f"{usage.prompt_tokens:,} in, {usage.completion_tokens:,} out, "
            f"{usage.total_tokens:,} in all",
            "cached": f"{usage.cached_tokens:,} tokens, {usage.cached_percent}% of those in",
            "cost": _say_cost(usages),
            "model": f"{counted(len(of['reply']), 'call')}, {seconds['reply']:.1f} s",
            "commands": f"{len(ran)} run, {sum(bool(each['exit_code']) for each in ran)} failed, "
            f"{len(of['result']) - len(ran)} not run, {seconds['result']:.1f} s",
            "errors": f"{len(of['error'])} in {counted(len(of['start']), 'turn')}",
            "ids": f"conversation {record.id}, last trace {record.trace_id or 'none'}",
        }
        for label, row in rows.items():
            self._screen.print(f"{label:<10}{row}")

    def export(self, words: str) -> None:
        stem = f"bash-agent-{time.strftime('%Y%m%d-%H%M%S')}"
        name = {"": f"{stem}.md", "script": f"{stem}.sh"}.get(words, words.strip("'\""))
        bash, script = self._session.bash, name.endswith((".sh", ".bash"))
        path = os.path.join(
            self._session.workspace if bash.target.remote else bash.cwd, os.path.expanduser(name)
        )
        text = (views.as_script if script else views.as_markdown)(self._conversation.record.timeline.records)
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700 if script else 0o600)
            with open(descriptor, "w", encoding="utf-8", errors="replace") as file:
                file.write(text)
        except OSError as error:
            raise UsageError(f"Cannot write {name}: {error.strerror}. Give another name.") from None
        self._screen.say(f"Wrote {name}.")

    def copy(self, words: str) -> None:
        kind, key = ("proposal", "cmd") if words else ("answer", "text")
        texts = [
            record[key] for record in self._conversation.record.timeline.records if record["type"] == kind
        ]
        if not texts:
            raise UsageError("There is nothing to copy yet.")
        self._screen.say(_copy_to_clipboard(texts[-1]))


def _say_cost(usages: list[Usage]) -> str:
    costs = [usage.cost for usage in usages if usage.cost is not None]
    if usages and not costs:
        return "unknown for this model"
    words = format_dollars(sum(costs))
    if unpriced := len(usages) - len(costs):
        words += f", and {counted(unpriced, 'call')} of unknown price"
    if any(usage.cost and not usage.total_tokens for usage in usages):
        words += " (an estimate, since the server did not always count tokens)"
    return words


def _copy_to_clipboard(text: str) -> str:
    """Returns what to tell the user."""
    data, nowhere = text.encode(errors="replace"), subprocess.DEVNULL
    for name, *options in _CLIPBOARD_PROGRAMS:
        if (program := find_program(name)) and not subprocess.run(
            [program, *options], input=data, stdout=nowhere, stderr=nowhere
        ).returncode:
            return "Copied."
    sys.stdout.write(f"\x1b]52;c;{base64.b64encode(data).decode()}\a")
    sys.stdout.flush()
    return (
        "Sent to the terminal's clipboard, which some terminals ignore. If so, install wl-clipboard or xclip."
    )
