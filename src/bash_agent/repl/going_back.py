"""`/undo`, `/redo`, `/diff`, `/changes` and `/rewind`."""

from collections.abc import Callable

from bash_agent.app.conversation import Conversation
from bash_agent.errors import UsageError
from bash_agent.frontend.attachments import without_attachments
from bash_agent.frontend.undo_report import UndoReport, selection_of
from bash_agent.repl.moved_jobs import MovedJobs
from bash_agent.repl.slash_words import parse_words
from bash_agent.transcript.record_file import Record
from bash_agent.transcript.timeline import PastRequest
from bash_agent.ui.asker import Asker
from bash_agent.ui.screen import Screen
from bash_agent.ui.text import clipped, one_line
from bash_agent.undo.reversal import Outcome
from bash_agent.undo.selection import Selection
from bash_agent.wording.text import counted
from bash_agent.wording.undo import Direction, note_for_model

_NAMED = 5


class GoingBack:
    def __init__(
        self,
        conversation: Conversation,
        screen: Screen,
        offer: Callable[[str], None],
        moved: MovedJobs,
        asker: Asker | None,
    ) -> None:
        """`offer` puts a text into the next prompt."""
        self._conversation, self._bash = conversation, conversation.session.bash
        self._screen, self._offer, self._moved, self._asker = screen, offer, moved, asker
        self._has_undo = conversation.session.protects_files

    def _report(self) -> UndoReport:
        session = self._conversation.session
        confirm = self._asker.confirm if self._asker else None
        return UndoReport(session.undo_store, self._screen, "/", session.settings.target, confirm=confirm)

    def changes(self, words: str) -> None:
        self._report().list_changes(clear=words == "--clear")
        self._name_open_steps()

    def diff(self, step: str | None, *, is_stat: bool) -> None:
        self._report().diff(step, self._conversation.ids, is_stat=is_stat)
        self._name_open_steps()

    def _name_open_steps(self) -> None:
        for job in self._moved.changing():
            self._screen.say(
                f"Job {job.number} is still running, so not all that it changes is here.", "yellow"
            )

    def restore(self, direction: Direction, words: str) -> None:
        usage = f"Use /{direction} [STEP or turn] [--path PATH] [--dry-run] [--force] [--remote]."
        step, flags = parse_words(words, ["turn", "path=", "dry-run", "force", "remote"], usage)
        given = dict(flags)
        path = self._report().store.resolve(given["--path"], self._bash.cwd) if "--path" in given else None
        force, dry_run, own = "--force" in given, "--dry-run" in given, self._conversation.ids
        selection = selection_of(step, turn="--turn" in given, path=path, conversations=own)
        rewind = self._conversation.record.timeline.last_rewind
        is_plain_redo = direction == "redo" and selection == Selection(conversations=own)
        if is_plain_redo and rewind and self._last_undo() <= rewind["undo"]:
            self._redo_rewind(rewind, force=force, dry_run=dry_run)
            return
        if direction == "undo" and selection.step is None and not path:
            self._moved.refuse_last(whole_turn=selection.last_turn)
        outcome = self._report().restore(
            direction, selection, force=force, dry_run=dry_run, remote="--remote" in given
        )
        if not dry_run and (note := note_for_model(outcome, direction, selection)):
            self._conversation.record.add_note(note)

    def _last_undo(self) -> int:
        return self._report().store.last_undo(self._conversation.ids) if self._has_undo else 0

    def rewind(self, words: str) -> None:
        usage = "Use /rewind [N] [--dry-run] [--force], where N is a number of requests."
        number, flags = parse_words(words, ["dry-run", "force"], usage)
        given = dict(flags)
        if number is not None and not (number.isdecimal() and len(number) < 10 and int(number)):
            raise UsageError(usage)
        count, requests = int(number or 1), self._conversation.record.timeline.requests()
        if count > len(requests):
            raise UsageError(f"This conversation has {counted(len(requests), 'request')} to rewind.")
        dropped, dry_run = requests[-count:], "--dry-run" in given
        turns = [turn for request in dropped for turn in request.turns]
        self._moved.refuse_turns(turns)
        self._refuse_drafted(turns)
        outcome = self._files("undo", Selection(turns=turns), f"/rewind {count}", "--force" in given, dry_run)
        if outcome is None:
            return
        lasting = self._beyond_undo(dropped)
        for cmd in lasting[:_NAMED]:
            self._screen.say(
                f"not saved for undo, so what it did stays: {one_line(cmd[:200])}", "yellow", indent=2
            )
        request = without_attachments(dropped[0].text)
        label = f"{'Would rewind' if dry_run else 'Rewound'} to before: {one_line(request[:300])}"
        self._screen.print(clipped(label, self._screen.console.width))
        if dry_run:
            return
        self._conversation.rewind(turns, undo=self._last_undo(), took_files=bool(outcome.steps))
        if lasting := lasting + [step.cmd for step in outcome.steps if not outcome.complete]:
            commands = "\n".join(cmd[:500] for cmd in lasting[:_NAMED])
            self._conversation.record.add_note(
                f"These commands ran earlier, and may have changed files: {commands}"
            )
        self._screen.say("The shell and the conversation are back too. /redo takes this back.")
        self._offer("\n".join([request, *map(without_attachments, dropped[0].added)]))

    def _refuse_drafted(self, turns: list[str]) -> None:
        """A draft has no steps to go back by."""
        self._conversation.follow_drafts()
        for name in self._conversation.record.open_drafts():
            drafts = self._conversation.session.drafts
            if not {*turns}.isdisjoint(drafts.summary(name).turns) and drafts.read(name).changes:
                raise UsageError(
                    f"That is in draft {name}, which cannot be rewound. /discard or /apply it first."
                )

    def _redo_rewind(self, rewind: Record, *, force: bool, dry_run: bool) -> None:
        # The user may have redone the files from outside.
        if rewind["took_files"] and self._last_undo() == rewind["undo"]:
            own = Selection(conversations=self._conversation.ids)
            if self._files("redo", own, "/redo", force, dry_run) is None:
                return
        if not dry_run:
            self._conversation.redo_rewind()
        self._screen.print(
            f"{'Would bring' if dry_run else 'Brought'} back the rewound requests and shell state."
        )

    def _files(
        self, direction: Direction, selection: Selection, how: str, force: bool, dry_run: bool
    ) -> Outcome | None:
        """None if the files cannot all go with the conversation. Nothing has changed then."""
        if not self._has_undo:
            return Outcome()
        report = self._report()
        act = report.store.undo if direction == "undo" else report.store.redo
        if direction == "undo" and report.confirm and not (force or dry_run):
            selection = report.with_answer(selection, act(selection, dry_run=True))
        outcome = act(selection, force=force, dry_run=True)
        may_go = force or outcome.has_all_files
        if may_go and not dry_run:
            selection = report.with_remotes(direction, selection, outcome)
            outcome = act(selection, force=force)
        if outcome.steps:
            report.show(outcome, direction, dry_run=dry_run or not may_go)
        if not may_go:
            self._screen.say(f"Nothing was changed. {how} --force goes ahead as far as it can.")
        return outcome if may_go else None

    def _beyond_undo(self, requests: list[PastRequest]) -> list[str]:
        """The commands of turns that may have changed files, and have no step."""
        saved = {step.turn for step in self._report().store.steps()} if self._has_undo else set()
        return [
            cmd
            for request in requests
            for turn, cmds in request.changing.items()
            if turn not in saved
            for cmd in cmds
        ]
