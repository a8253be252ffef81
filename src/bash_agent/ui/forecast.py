"""What is shown between a command and its question."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rich.text import Text

from bash_agent.changes import places
from bash_agent.events import Proposed
from bash_agent.gate.proposal import Effect
from bash_agent.ui import changes, diffs
from bash_agent.ui.text import one_line


class Remark(NamedTuple):
    """A sentence, which is wrapped between words."""

    text: str
    style: str = "dim"


class ForecastView:
    def __init__(
        self,
        effect: Effect,
        proposal: Proposed | None,
        workspace: str,
        width: int,
        mask: Callable[[str], str],
    ) -> None:
        """There is no `proposal` for `bash-agent preview`."""
        self.effect, self._proposal, self._workspace, self._width = effect, proposal, workspace, width
        self._mask = mask
        self._label, self._sketch = (proposal.label, proposal.sketch) if proposal else ("", "")

    def glance(self) -> Iterator[Text | Remark]:
        effect = self.effect
        yield from self._limits()
        if self._proposal and not self._knows_better(self._proposal):
            yield Remark(one_line(self._proposal.reason))
        yield from changes.folded(effect.changes, self._workspace, self._width)
        yield from self._edits()
        yield from self._remarks()

    def in_full(self) -> Iterator[Text | Remark]:
        yield from self._limits()
        yield from self.details()
        yield from self._remarks()

    def _limits(self) -> Iterator[Remark]:
        """What cannot be previewed or undone comes first."""
        effect = self.effect
        yield from (
            Remark(one_line(each), "bold red" if each[0].isupper() else "yellow") for each in effect.alerts
        )
        yield from (Remark(one_line(warning), "red") for warning in effect.warnings)
        if effect.previewed and effect.incomplete:
            yield Remark(f"preview incomplete: {one_line(effect.incomplete)}", "yellow")

    def _remarks(self) -> Iterator[Remark]:
        effect = self.effect
        if effect.changes_nothing:
            yield Remark("no changes to files")
        if effect.exit_code:
            yield Remark(f"would exit with code {effect.exit_code}", "yellow")
        if effect.confined:
            caveats = [caveat for caveat in effect.caveats if caveat != "no preview"]
            yield Remark(
                one_line("; ".join(["in the sandbox", *caveats])), "dim" if effect.undoable else "yellow"
            )
        else:
            yield from (
                Remark(one_line(each), "dim" if effect.undoable else "yellow") for each in effect.caveats
            )

    def details(self) -> Iterator[Text]:
        yield from changes.listed(self.effect.changes, self._workspace)
        files = diffs.files_of(self.effect.diff)
        yield from diffs.coloured_diff(self.effect.diff)
        is_cut = any(file.remarks or any(line.text.endswith("...") for line in file.lines) for file in files)
        if self._sketch and (is_cut or not files):
            yield Text("  as the call gives it:", "dim")
            yield from diffs.rows(diffs.from_sketch(self._sketch))

    def _knows_better(self, proposal: Proposed) -> bool:
        """Whether the forecast makes the guard's reason needless, which only says what may happen."""
        effect = self.effect
        is_seen = effect.previewed and not effect.incomplete and bool(effect.changes)
        return effect.confined or (proposal.only_files and (is_seen or bool(self._label)))

    def _edits(self) -> Iterator[Text | Remark]:
        files, is_sketch = self._files(), False
        if not files and self._sketch:
            files, is_sketch = [diffs.from_sketch(self._mask(self._sketch))], True
        if not files:
            return
        named = not is_sketch and sum(not each.is_folder for each in self.effect.changes) > 1
        if (shown := diffs.at_a_glance(files, self._width, named=named)) is not None:
            yield from shown
        elif is_sketch and not (self.effect.confined or self.effect.changes):
            yield from diffs.rows(files[0])  # nothing else tells what a yes would write
        else:
            key = "d" if self._proposal else "--diff"
            yield Remark(diffs.extent(files) + f"; {key} shows them" * bool(self.effect.diff))

    def _files(self) -> list[diffs.FileDiff]:
        """The diffs to show unasked. A new file's content is mostly in the command, or computed by it."""
        wanted = {
            places.shown(each.path, self._workspace).lstrip("/").replace("\n", "\\n")
            for each in self.effect.changes
            if each.role != "recoverable" or self._label
            if each.kind == "modified" or (each.kind == "created" and (self._label or each.role == "hook"))
        }
        files = [file for file in diffs.files_of(self.effect.diff) if file.name in wanted and file.lines]
        for file in files:
            # Together, since a key may span lines.
            masked = self._mask("\n".join(line.text[1:] for line in file.lines)).split("\n")
            if len(masked) != len(file.lines):
                file.remarks.append("(secret)")
            else:
                pairs = zip(file.lines, masked, strict=True)
                file.lines = [line._replace(text=line.text[0] + text) for line, text in pairs]
        return files
