"""What a command reaches beyond files: foreseeing it, saving it first, and telling what became of it."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from bash_agent.beyond.interface import RemoteChange, Unable
from bash_agent.cancel import Cancel
from bash_agent.changes.versions import read_start
from bash_agent.core import (
    SAVING,
    Answer,
    Caveat,
    Effect,
    Grant,
    Impact,
    Judgement,
    Proposal,
    SandboxSpec,
)
from bash_agent.events import Changed, Notice, Result, Waiting
from bash_agent.gate.interface import GateContext
from bash_agent.gate.judge import Judge
from bash_agent.gate.saving import Saving
from bash_agent.sandbox.sandbox import Confined
from bash_agent.shell.interfaces import Wall
from bash_agent.shell.state import ShellState
from bash_agent.undo.errors import UndoError
from bash_agent.undo.recorder import Unmade
from bash_agent.undo.remote_recording import RemoteRecording
from bash_agent.wording.impacts import impacts_for_model, say_place, say_saving

_SAVES = "save "
"""Part of the stored format: the subject of a grant is this, the kind and the place."""
_TALKS = ("preview.network", "preview.port", "preview.socket", "preview.program")
_OVER_THE_NETWORK = ("beyond.network", "beyond.servers")
_REVERSIBLE = Caveat("beyond.reversible")
_TRACE_BYTES = 64 << 20


class NotSaved(Exception):
    def __init__(self, place: str, why: Caveat) -> None:
        self.why = Caveat("warning.not_saved", (place,), causes=(why,))


@dataclass
class Reach:
    """One run's dealings beyond files."""

    recording: RemoteRecording
    saved: list[RemoteChange] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    traces: dict[str, str] = field(default_factory=dict)
    """By kind, the file on the disk."""

    def as_now(self, impact: Impact) -> Impact:
        """For a question in the middle of the run."""
        if all(each.impact.place != impact.place for each in self.saved):
            return impact
        impact = without_saving(impact)
        return replace(impact, caveats=(*impact.caveats, _REVERSIBLE))

    def take_trace(self, kind: str) -> str:
        """The command may have put anything in the file's place."""
        trace = b""
        if file := self.traces.pop(kind, None):
            trace = read_start(file, _TRACE_BYTES) or b""
            with contextlib.suppress(OSError):
                os.unlink(file)
        return os.fsdecode(trace)

    def close(self) -> None:
        self.recording.close()
        for kind in [*self.traces]:
            self.take_trace(kind)


def _saving_grant(impact: Impact) -> Grant:
    return Grant("kind", f"{_SAVES}{impact.kind} {impact.place}", label=f"saving {say_place(impact)} first")


def without_saving(impact: Impact) -> Impact:
    """Once saving it has succeeded or failed."""
    caveats = (each for each in impact.caveats if each.kind not in ("beyond.saved", "beyond.unsaved"))
    return replace(impact, can_save=False, caveats=tuple(caveats))


class Reaching:
    def __init__(self, context: GateContext, judge: Judge, saving: Saving) -> None:
        self._context, self._bash, self._settings = context, context.bash, context.settings
        self._judge, self._saving, self._kinds = judge, saving, saving.kinds

    # Before the question.

    def is_worth_a_look(self, judgement: Judgement, effect: Effect) -> bool:
        """`effect` is what is known without stand-ins."""
        if judgement.only_reads or effect.applies:
            return False
        if self._kinds.named_in(judgement):
            return True
        if not effect.previewed or (effect.limit("preview.time") and not any(map(effect.limit, _TALKS))):
            return any(
                each.sort == "kind" and each.subject.startswith(_SAVES)
                for each in self._judge.grants.in_force()
            )
        only_fetches = any(alert.kind == "alert.fetches" for alert in effect.alerts)
        return not only_fetches and any(map(effect.limit, _TALKS))

    def foresee(
        self,
        cmd: str,
        judgement: Judgement,
        effect: Effect,
        state: ShellState,
        seconds: float,
        secrets: SandboxSpec | None,
    ) -> Effect:
        """With its impacts, in place of what the effect could only say of them in general."""
        seconds += max(
            (self._kinds.by_name[name].seconds for name in self._kinds.named_in(judgement)), default=0
        )
        staged = self._kinds.rehearse(cmd, state, seconds, self._context.cancel, secrets)
        for kind in self._kinds.by_name.values():
            for secret in kind.secrets:
                self._context.masker.learn({f"{kind.name.upper()}_PASSWORD": secret})
        # It has seen the real files, which may well tell the database, but not a draft's commits.
        if effect.is_drafted:
            staged = staged._replace(impacts=tuple(each for each in staged.impacts if each.can_save))
        if not staged.impacts:
            return effect
        told = {program for each in staged.impacts for program in self._kinds.by_name[each.kind].programs}
        needed = (need.subject for need in judgement.needs if need.kind in ("network", "outside"))
        clients = {each.partition(" ")[0] for each in (*judgement.clients, *needed)}
        explained = [*_OVER_THE_NETWORK] if clients <= told and not staged.has_strangers else []
        explained += ["beyond.system"] if {*map(os.path.basename, judgement.programs)} <= told else []
        alerts = [_without(alert, explained) for alert in effect.alerts]
        impacts = tuple(self._as_it_stands(each) for each in dict.fromkeys(staged.impacts))
        return replace(effect, impacts=impacts, alerts=tuple(filter(None, alerts)), undoable=False)

    def _as_it_stands(self, impact: Impact) -> Impact:
        """Kinds know nothing of the settings and the grants, and their words come from the command."""
        impact = self._masked(impact)
        if not self._settings.undo and (impact.can_save or _REVERSIBLE in impact.caveats):
            caveats = (each for each in impact.caveats if each != _REVERSIBLE)
            return replace(impact, can_save=False, caveats=(*caveats, Caveat("beyond.undo_off")))
        if impact.can_save:
            kind = "beyond.saved" if self._is_remembered(impact) else "beyond.unsaved"
            return replace(impact, caveats=(*impact.caveats, Caveat(kind)))
        return impact

    def _masked(self, impact: Impact) -> Impact:
        mask = self._context.masker.mask
        return replace(
            impact, facts=tuple(replace(each, items=tuple(map(mask, each.items))) for each in impact.facts)
        )

    # After the yes.

    @contextlib.contextmanager
    def starting(self, proposal: Proposal, answer: Answer | None) -> Iterator[Reach]:
        """Saves what is to be saved first. If the block raises, nothing has run, and that is dropped."""
        origin = proposal.request.origin
        work = Unmade(self._saving.label(proposal.request), origin.conversation, origin.turn, "")
        reach = Reach(self._saving.store.record_remote(work, self._bash.cwd))
        try:
            self.save(reach, proposal.effect.impacts, answer)
            yield reach
        except BaseException:
            with contextlib.suppress(UndoError):
                reach.recording.finish([], None)
            reach.close()
            raise

    def trace(self, reach: Reach, proposal: Proposal, wall: Wall | None) -> None:
        """Have the kinds that it is known to reach watch its run."""
        if proposal.request.cmd is None or self._bash.target.remote:
            return
        foreseen = (each.kind for each in proposal.effect.impacts)
        for name in {*self._kinds.named_in(proposal.judgement), *foreseen}:
            folder = "/tmp" if isinstance(wall, Confined) else self._bash.scratch
            file = f"{folder}/.trace-{os.urandom(8).hex()}"
            if variables := self._kinds.by_name[name].tracing(file):
                reach.variables |= variables
                reach.traces[name] = wall.sandbox.tmp.on_disk(file) if isinstance(wall, Confined) else file

    def save(self, reach: Reach, impacts: Sequence[Impact], answer: Answer | None) -> None:
        """What the user has asked for now, or for this project. Raises `NotSaved`."""
        choice = answer.choice if answer else None
        if choice in SAVING and not any(each.can_save for each in impacts):  # its effect keeps changing
            raise NotSaved("the database", Caveat("beyond.not_found"))
        for impact in impacts:
            if impact.can_save and (choice in SAVING or self._is_remembered(impact)):
                try:
                    self._save(reach, impact)
                except Unable as error:
                    raise NotSaved(say_place(impact), error.why) from None
                except (UndoError, OSError) as error:
                    raise NotSaved(say_place(impact), Caveat("message", (str(error),))) from None
            if impact.can_save and choice == "keep_saving":
                self._context.emit(Notice(self._judge.remember((_saving_grant(impact),), for_project=True)))

    def _is_remembered(self, impact: Impact) -> bool:
        return self._judge.grants.covers(_saving_grant(impact))

    def _save(self, reach: Reach, impact: Impact) -> None:
        def tell(size: int) -> None:
            self._context.emit(Notice(say_saving(impact, size)))
            self._context.emit(Waiting("Saving"))

        self._context.emit(Waiting("Connecting"))
        file, room = reach.recording.new_file()
        if change := self._kinds.by_name[impact.kind].save(impact, file, room, tell, self._context.cancel):
            reach.saved.append(change)
            reach.recording.note(reach.saved)
        else:
            self._context.emit(
                Notice(f"{say_place(impact)} does not exist yet, so there is nothing to save.")
            )

    # After the run.

    def observe(self, reach: Reach, *, goes_on: bool) -> list[RemoteChange]:
        """If a job of the command `goes_on`, nothing can be said yet of what was saved."""
        changes = [*reach.saved] if goes_on else []
        if reach.saved and not goes_on:
            self._context.emit(Waiting("Comparing"))
        # The user who has stopped the command will still want to know what it did.
        cancel = Cancel() if self._context.cancel.requested else self._context.cancel
        for name, kind in self._kinds.by_name.items():
            saved = [each for each in reach.saved if each.impact.kind == name and not goes_on]
            changes += kind.observe(reach.take_trace(name), saved, cancel)
        return [replace(each, impact=self._masked(each.impact)) for each in changes]

    def report(self, reach: Reach, changes: list[RemoteChange], result: Result, step: int | None) -> None:
        """Tells the user and the model, and adds the changes to the `step` of its files, if it has one."""
        impacts, made = [each.impact for each in changes], [each for each in changes if each.old != each.new]
        try:
            reach.recording.finish(made if self._settings.undo else [], step)
        except UndoError as error:
            self._context.emit(Notice(f"{error} What it did beyond files cannot be undone.", warning=True))
        if impacts:
            words = self._context.masker.mask(impacts_for_model(impacts))
            result.changes = f"{words}; {result.changes}" if result.changes else words
            result.changed_nothing &= not made
            self._context.emit(Changed(self._context.workspace, impacts=impacts))


def _without(alert: Caveat, kinds: Sequence[str]) -> Caveat | None:
    if alert.kind not in ("alert.beyond", "alert.fetches"):
        return alert
    causes = tuple(each for each in alert.causes if each.kind not in kinds)
    return replace(alert, kind="alert.beside", causes=causes) if causes else None
