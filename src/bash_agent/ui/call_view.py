"""Drawing what the gate reports: a call, its expected effect, and what it really changed."""

import contextlib
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rich.text import Text

from bash_agent import events
from bash_agent.changes.diffs import edits_first, masked
from bash_agent.config.values import Config
from bash_agent.core import Change, Diff, Draft, Effect, Hunk, Impact, Proposal
from bash_agent.policy.secrets import Masker, masker_for
from bash_agent.transcript.views import trace_step
from bash_agent.ui.diffs import Line, at_a_glance, coloured_diff, diff_rows, numbered
from bash_agent.ui.highlight import highlight
from bash_agent.ui.screen import Screen
from bash_agent.ui.text import exact, flags_to_reach, one_line
from bash_agent.wording.changes import HELD_BYTES, change_rows, say_unseen
from bash_agent.wording.drafts import draft_rows, say_waiting, say_ways_on
from bash_agent.wording.effects import diff_name, held_rows, limit_rows, remark_rows, say_extent, say_hosts
from bash_agent.wording.impacts import impact_rows
from bash_agent.wording.text import Row, format_size

# Longer text is written plainly: rich would take seconds over it, and Ctrl-C would have to wait.
_HIGHLIGHTED_CHARS = 20_000


class CallView:
    def __init__(
        self, screen: Screen, settings: Config, masker: Masker | None = None, *, in_repl: bool = False
    ) -> None:
        """`in_repl` says that the user can type slash commands."""
        self.screen, self.settings, self._in_repl = screen, settings, in_repl
        self.masker = masker or masker_for(settings)
        self._proposal: events.Proposed | None = None
        self._foreseen: Sequence[Change] = ()
        self._foreseen_impacts: Sequence[Impact] = ()

    def __call__(self, event: events.Event) -> None:
        self._draw(event)
        is_traced = self.settings.verbose and not isinstance(event, events.Transient)
        if is_traced and (step := trace_step(event.as_record())):
            self.screen.print(step, "dim")

    def _draw(self, event: events.Event) -> None:
        match event:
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
            self.call(self._proposal.label, self._proposal.cmd)

    def effect(self, effect: Effect, *, in_full: bool = False) -> None:
        self._foreseen = () if effect.incomplete else effect.changes
        self._foreseen_impacts = effect.impacts
        self.screen.rows(limit_rows(replace(effect, impacts=()) if in_full else effect))
        if in_full:
            self.details(effect)
        else:
            self.screen.rows(self._glance(effect))
        self.screen.rows(remark_rows(effect))

    def details(self, effect: Effect) -> None:
        self.screen.rows(impact_rows(effect.impacts, effect.workspace, whole=True))
        self.screen.rows(change_rows(effect.changes, effect.workspace, whole=True))
        changes = (
            replace(each, diff=masked(each.diff, self.masker.mask)) if each.diff and each.diff.rows else each
            for each in effect.changes
        )
        self.screen.rows(coloured_diff(edits_first(changes), effect.workspace))
        diffs = [change.diff for change in effect.changes if change.diff]
        is_cut = any(diff.missing or diff.lines_left_out or diff.has_clipped_lines for diff in diffs)
        if self._proposal and self._proposal.sketch and (is_cut or not diffs):
            self.screen.print("  as the call gives it:", "dim")
            self.screen.rows(diff_rows([*map(Line, self._proposal.sketch.split("\n"))]))

    def _glance(self, effect: Effect) -> Iterator[Row | Text]:
        proposal = self._proposal
        is_seen = effect.is_complete and bool(effect.changes)
        # The guard's reason only says what may happen.
        if proposal and not (
            effect.is_contained or effect.applies or (proposal.only_files and (is_seen or proposal.label))
        ):
            yield Row(proposal.reason, "quiet")
        yield from change_rows(effect.changes, effect.workspace)
        if diffs := self._diffs_to_show(effect):
            yield from self._edits(effect, diffs)
        elif proposal and proposal.sketch:
            yield from self._sketch(effect, proposal.sketch)

    def _diffs_to_show(self, effect: Effect) -> dict[str, Diff]:
        """Unasked, and so masked. A new file's content is mostly in the command, or computed by it."""
        is_edit_tool = bool(self._proposal and self._proposal.label)
        return {
            diff_name(each, effect.workspace): masked(each.diff, self.masker.mask)
            for each in edits_first(effect.changes)
            if each.diff and each.diff.hunks and (each.role != "recoverable" or is_edit_tool)
            if each.kind == "modified" or (each.kind == "created" and (is_edit_tool or each.role == "hook"))
        }

    def _edits(self, effect: Effect, diffs: dict[str, Diff]) -> Iterator[Row | Text]:
        is_named = sum(not each.is_folder for each in effect.changes) > 1
        files = [(name if is_named else "", [*numbered(diff)]) for name, diff in diffs.items()]
        is_whole = not any(diff.missing or diff.lines_left_out for diff in diffs.values())
        if is_whole and (shown := at_a_glance(files, self.screen.console.width)):
            yield from shown
        else:
            workspace = effect.workspace
            unmasked = [
                each.diff for each in effect.changes if each.diff and diff_name(each, workspace) in diffs
            ]
            yield self._extent(effect, unmasked)

    def _sketch(self, effect: Effect, sketch: str) -> Iterable[Row | Text]:
        lines = [*map(Line, self.masker.mask(sketch).split("\n"))]
        if (shown := at_a_glance([("", lines)], self.screen.console.width)) is not None:
            return shown
        if not (effect.is_contained or effect.changes):
            return diff_rows(lines)  # nothing else tells what a yes would write
        return [self._extent(effect, [Diff((Hunk(0, 0, 0, 0, tuple(line.text for line in lines)),))])]

    def _extent(self, effect: Effect, diffs: list[Diff]) -> Row:
        every = [each.diff for each in effect.changes if each.diff]
        extent = say_extent(diffs, is_exact=not any(each.missing in ("unread", "skipped") for each in every))
        return Row(
            f"{extent}; {'d' if self._proposal else '--diff'} shows them" if every else extent, "quiet"
        )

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
            screen.print("What really changed:", "dim")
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
