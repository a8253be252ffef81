"""Drawing what the gate reports: a call, its expected effect, and what it really changed."""

import contextlib
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rich.text import Text

from bash_agent import events
from bash_agent.changes.diffs import edits_first, masked
from bash_agent.changes.summary import Summary
from bash_agent.config.values import Config
from bash_agent.core import Change, Diff, Draft, Effect, Hunk, Impact, Proposal, Verdict
from bash_agent.policy.secrets import Masker, masker_for
from bash_agent.transcript.views import trace_step
from bash_agent.ui.diffs import Line, at_a_glance, diff_rows, first_changes, numbered, print_diff
from bash_agent.ui.highlight import highlight
from bash_agent.ui.screen import Screen
from bash_agent.ui.text import exact, flags_to_reach, one_line
from bash_agent.wording.changes import HELD_BYTES, WHAT_CHANGED, change_rows, say_unseen
from bash_agent.wording.drafts import draft_rows, say_waiting, say_ways_on
from bash_agent.wording.effects import diff_name, held_rows, limit_rows, remark_rows, say_extent, say_hosts
from bash_agent.wording.impacts import impact_rows
from bash_agent.wording.text import Row, format_size

# Longer text is written plainly: rich would take seconds over it, and Ctrl-C would have to wait.
_HIGHLIGHTED_CHARS = 20_000
_GLANCE_ROWS, _LEAST_ROWS = 20, 4
"""For a diff where no question follows on a screen, and on the fullest screen."""


def _is_disposable(change: Change) -> bool:
    return change.kind == "created" or change.role == "cache"


class CallView:
    def __init__(
        self,
        screen: Screen,
        settings: Config,
        masker: Masker | None = None,
        *,
        in_repl: bool = False,
        has_keys: bool = True,
    ) -> None:
        """`in_repl` says that the user can type slash commands, and `has_keys` that `?` and `d` show more."""
        self._has_keys = has_keys
        self.screen, self.settings, self._in_repl = screen, settings, in_repl
        self.masker = masker or masker_for(settings)
        self._proposal: events.Proposed | None = None
        self._foreseen: Sequence[Change] = ()
        self._foreseen_impacts: Sequence[Impact] = ()
        self._protection: list[Row] = []
        self._call_rows = self.scrolled_rows = 0
        """The latter is 0 unless the call's start has left the screen."""

    def __call__(self, event: events.Event) -> None:
        self._draw(event)
        is_traced = self.settings.verbose and not isinstance(event, events.Transient)
        if is_traced and (step := trace_step(event.as_record())):
            self.screen.print(step, "dim")

    def _draw(self, event: events.Event) -> None:
        match event:
            case events.Start():
                self._protection = []
            case events.Proposed():
                self._proposal = event
                self.heading()
            case events.Foreseen(effect):
                self.effect(effect)
            case events.Changed(workspace, impacts=impacts) if impacts:
                self.screen.rows(impact_rows(impacts, workspace, past=True))
            case events.Changed(workspace, changes) if not (
                event.foreseen or self._was_shown(changes, workspace)
            ):
                self.screen.rows(change_rows(changes, workspace, past=not event.is_drafted))
            case events.Changed():
                pass
            case events.Account():
                self._account(event)
            case events.Result():
                self._proposal, self._foreseen, self._foreseen_impacts = None, (), ()
                self.screen(event)
            case _:
                self.screen(event)

    def prose(self, text: str) -> None:
        """What a model wrote."""
        self.screen.print(text)

    # Before the question.

    def command(self, cmd: str) -> None:
        shown = exact(cmd.strip("\n"))
        if len(shown) >= _HIGHLIGHTED_CHARS:
            self.screen.write("$ " + shown.replace("\n", "\n> "))
            return
        text = Text(shown)
        if self.screen.console.is_terminal:
            highlighted = highlight(shown, "bash")
            # Only the colours are taken from the lexer, never the text.
            if highlighted.plain.rstrip("\n") == shown.rstrip("\n"):
                text.spans = [span for span in highlighted.spans if span.end <= len(shown)]
        text.style = "bold"
        for number, line in enumerate(text.split(allow_blank=True)):
            self.screen.print(Text.assemble(("> " if number else "$ ", "bold green"), line))

    def call(self, label: str, cmd: str) -> None:
        """A `$` is only ever followed by what bash is given."""
        if label:
            self.screen.print(Text.assemble(("* ", "bold green"), (one_line(label), "bold")))
        else:
            self.command(cmd)

    def heading(self) -> None:
        """The call that is being decided on."""
        if self._proposal:
            before = self.screen.rows_written
            self.call(self._proposal.label, self._proposal.cmd)
            self._call_rows = self.screen.rows_written - before

    def effect(self, effect: Effect, *, in_full: bool = False) -> None:
        self._foreseen = () if effect.incomplete else effect.changes
        self._foreseen_impacts = effect.impacts
        screen, before = self.screen, self.screen.rows_written
        if in_full:
            screen.rows(limit_rows(replace(effect, impacts=())))
            self.details(effect)
            screen.rows(remark_rows(effect))
            return
        shortest = min(map(screen.packed, self._summaries(effect)), key=len)
        screen.rows(shortest)
        height, is_fitted = screen.console.height, screen.console.is_terminal and not effect.is_contained
        # A short command stays on the screen. Of a long one only the end can.
        above = screen.rows_written - before + (self._call_rows if self._call_rows <= height // 2 else 2)
        screen.rows(self._edits(effect, max(height - 1 - above, _LEAST_ROWS) if is_fitted else _GLANCE_ROWS))
        is_scrolled = self._call_rows > 1 and self._call_rows + screen.rows_written - before >= height
        self.scrolled_rows = self._call_rows if is_scrolled else 0

    def details(self, effect: Effect) -> None:
        self.screen.rows(impact_rows(effect.impacts, effect.workspace, whole=True))
        self.screen.rows(change_rows(effect.changes, effect.workspace, whole=True))
        changes = (
            replace(each, diff=masked(each.diff, self.masker.mask)) if each.diff and each.diff.rows else each
            for each in effect.changes
        )
        print_diff(self.screen, edits_first(changes), effect.workspace)
        diffs = [change.diff for change in effect.changes if change.diff]
        is_cut = any(diff.missing or diff.lines_left_out or diff.has_clipped_lines for diff in diffs)
        if self._proposal and self._proposal.sketch and (is_cut or not diffs):
            self.screen.print("  as the call gives it:", "dim")
            self.screen.rows(diff_rows([*map(Line, self._proposal.sketch.split("\n"))]))

    def _summaries(self, effect: Effect) -> Iterator[list[Row]]:
        """The fullest first. The later ones lack what is not worth a line of its own."""
        limits, remarks = [*limit_rows(effect)], [*remark_rows(effect)]
        changes, reason = [*change_rows(effect.changes, effect.workspace)], self._reason(effect)
        if effect.is_contained and self._has_keys:  # the same for each command of a turn
            remarks, self._protection = [] if remarks == self._protection else remarks, remarks
        yield [*limits, *reason, *changes, *remarks]
        if not (self._has_keys and self._proposal):
            return
        reason = [] if self._proposal.only_unlisted else reason
        yield [*limits, *reason, *changes, *remarks]
        generated = Summary(effect.changes, effect.workspace).generated if len(changes) == 1 else ()
        if generated and all(map(_is_disposable, generated)):
            count = [] if effect.incomplete else [Row(changes[0].text.removesuffix(":"), "quiet")]
            yield [*limits, *reason, *count, *remarks]

    def _reason(self, effect: Effect) -> list[Row]:
        """The guard's, which only says what may happen."""
        proposal = self._proposal
        if not proposal or effect.is_contained or effect.applies:
            return []
        is_seen = proposal.only_files and (proposal.label or (effect.is_complete and effect.changes))
        is_routine = proposal.verdict == Verdict.READ_ONLY and self.settings.approve != "ask"
        return [] if is_seen or is_routine else [Row(proposal.reason, "quiet")]

    def _diffs_to_show(self, effect: Effect) -> dict[str, Diff]:
        """Unasked, and so masked. A new file's content is mostly in the command, or computed by it."""
        is_edit_tool = bool(self._proposal and self._proposal.label)
        return {
            diff_name(each, effect.workspace): masked(each.diff, self.masker.mask)
            for each in edits_first(effect.changes)
            if each.diff and each.diff.hunks and (each.role != "recoverable" or is_edit_tool)
            if each.kind == "modified" or (each.kind == "created" and (is_edit_tool or each.role == "hook"))
        }

    def _edits(self, effect: Effect, room: int) -> Iterable[Row | Text]:
        width, sketch = self.screen.console.width, self._proposal.sketch if self._proposal else ""
        if diffs := self._diffs_to_show(effect):
            is_named = sum(not each.is_folder for each in effect.changes) > 1
            files = [(name if is_named else "", [*numbered(diff)]) for name, diff in diffs.items()]
            is_whole = not any(diff.missing or diff.lines_left_out for diff in diffs.values())
            counted = [e.diff for e in effect.changes if e.diff and diff_name(e, effect.workspace) in diffs]
        elif sketch:
            lines = self.masker.mask(sketch).split("\n")
            files, is_whole = [("", [*map(Line, lines)])], True
            counted = [Diff((Hunk(0, 0, 0, 0, tuple(lines)),))]
        else:
            return ()
        if is_whole and (shown := at_a_glance(files, width, room)) is not None:
            return shown
        if effect.is_contained:
            return [self._extent(effect, counted)]
        if not effect.changes:
            return diff_rows(files[0][1])  # nothing else tells what a yes would write
        return [*first_changes(files, width, room - 1), self._extent(effect, counted)]

    def _extent(self, effect: Effect, diffs: list[Diff]) -> Row:
        every = [each.diff for each in effect.changes if each.diff]
        extent = say_extent(diffs, is_exact=not any(each.missing in ("unread", "skipped") for each in every))
        key = "d" if self._proposal or self._in_repl else "--diff"
        return Row(f"{extent} in all; {key} shows them" if every else extent, "quiet")

    # Afterwards.

    def _was_shown(self, made: Sequence[Change], workspace: str) -> bool:
        """A commit's files have other names each time, but its words are the same."""
        if not self._foreseen:
            return False
        said, done = ([*change_rows(each, workspace, whole=True)] for each in (self._foreseen, made))
        return said == done

    def _account(self, account: events.Account) -> None:
        screen = self.screen
        if account.changes or account.impacts:
            screen.print(WHAT_CHANGED, "dim")
            screen.rows(impact_rows(account.impacts, account.workspace, past=True))
            screen.rows(change_rows(account.changes, account.workspace, past=True))
        if unseen := say_unseen(account):
            screen.say(one_line(unseen))
        self.hosts(account.hosts)
        for number in account.jobs:
            screen.say(f"(what job {number} changes is told, and can be undone, once it has ended)")
        has_remotes = self.settings.undo and any(each.tables or each.facts for each in account.impacts)
        if (account.changes or has_remotes) and not account.jobs:
            screen.print(self._ways_back(account), "dim")
        self.held(account.held, account.workspace)
        if account.draft:
            self.draft(account.draft)

    def draft(self, draft: Draft) -> None:
        self.screen.print(say_waiting(draft), "bold")
        self.screen.rows(draft_rows(draft))
        self._ways_on(draft)

    def draft_edits(self, draft: Draft) -> None:
        """Below its account, and in half the screen, so that the model's answer stays in sight."""
        room = max(self.screen.console.height // 2 - len([*draft_rows(draft)]), _LEAST_ROWS)
        self.screen.rows(self._edits(Effect(draft.workspace, changes=tuple(draft.changes)), room))

    def _ways_on(self, draft: Draft) -> None:
        target = "" if self.settings.target == "local" else f" --target {shlex.quote(self.settings.target)}"
        ways = say_ways_on("/") if self._in_repl else say_ways_on("bash-agent ", f" {draft.id}{target}")
        for line in [ways] if self._in_repl else ways.split(", "):
            self.screen.print(one_line(line), "dim")

    def hosts(self, reached: Sequence[str]) -> None:
        if reached:
            self.screen.say(one_line(say_hosts(reached)))

    def waits(self, proposal: Proposal) -> None:
        """What a command that is held waits for."""
        if proposal.effect.impacts == self._foreseen_impacts:  # they are just above
            proposal = replace(proposal, effect=replace(proposal.effect, impacts=()))
        self.screen.rows(held_rows(proposal))

    def held(self, size: int, workspace: str) -> None:
        if size >= HELD_BYTES:
            how = (
                "/changes --clear" if self._in_repl else f"bash-agent changes --clear{self._flags(workspace)}"
            )
            self.screen.say(
                f"Undo holds {format_size(size)} removed or replaced. To free it and give up undo:\n{how}",
                "yellow",
            )

    def _ways_back(self, account: events.Account) -> str:
        diff = "diff turn" if account.is_behind_draft else "diff"
        if self._in_repl:
            return f"/{diff} shows it, /undo turn takes it back"
        where = self._flags(account.workspace)
        return f"bash-agent {diff}{where} shows it, bash-agent undo --turn{where} takes it back"

    def _flags(self, workspace: str) -> str:
        here = None
        with contextlib.suppress(OSError):  # the turn may have removed the launch folder
            here = os.getcwd()
        return flags_to_reach(workspace, self.settings.target, here)
