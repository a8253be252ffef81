"""The gate under `--approve draft`: what can be drafted, its wall, and what it changed there."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bash_agent import paths
from bash_agent.changes import places
from bash_agent.changes.describe import describe
from bash_agent.config.values import Config
from bash_agent.core import Caveat, Draft, Effect, Judgement, Need, Request, SandboxSpec
from bash_agent.drafts.folder import DraftError, DraftFolder
from bash_agent.drafts.layers import reading
from bash_agent.drafts.mounted import Mounted, check_overlays, coverable
from bash_agent.drafts.store import DraftChanged, DraftStore
from bash_agent.events import Changed, Notice, Result
from bash_agent.gate import widening
from bash_agent.gate.announcer import NotRun
from bash_agent.gate.confinement import Confinement, with_logins
from bash_agent.gate.interface import GateContext
from bash_agent.gate.saving import Saving
from bash_agent.policy.needs import installs_for_the_user
from bash_agent.sandbox import guards
from bash_agent.sandbox.bubblewrap import SandboxUnavailable
from bash_agent.sandbox.jail.draft_monitor import PASSING
from bash_agent.sandbox.permits import Permit
from bash_agent.sandbox.sandbox import Confined, Sandbox
from bash_agent.sandbox.spec import in_upper_layer
from bash_agent.shell.interfaces import Wall
from bash_agent.undo.opening import open_store
from bash_agent.wording.caveats import say_needs
from bash_agent.wording.changes import for_model
from bash_agent.wording.drafts import say_obstacles

_LABEL_CHARS = 300
_SHOW_THE_NETWORK = {"ss", "netstat", "ip", "ifconfig", "lsof"}
"""In a draft they would show its private one, and be taken to show the machine's."""


def home_to_draft(settings: Config) -> list[str]:
    return [] if settings.sandbox or places.home() == "/" else [places.home()]


def unmet_in_a_draft(needs: Sequence[Need], folders: Sequence[str]) -> list[Need]:
    covered, own = (coverable(folders), guards.own_places([])) if needs else ([], [])
    return [
        need
        for need in needs
        if not installs_for_the_user(need)
        if need.kind != "files"
        or places.within_any(need.subject, own)
        or not places.within_any(need.subject, covered)
    ]


class Drafting:
    def __init__(self, context: GateContext, confinement: Confinement, saving: Saving) -> None:
        self._context, self._bash, self._settings = context, context.bash, context.settings
        self._workspace, self._confinement, self._saving = context.workspace, confinement, saving
        self._sandbox: Sandbox | None = None
        """One of its own, or a job that changes real files could take orders from a draft."""
        self._folder: DraftFolder | None = None
        self._mounted: Mounted | None = None
        self._conversation: str | None = None
        self._refused: dict[str, tuple[Need, ...]] = {}
        """The commands that have turned out to need more than a draft gives."""
        self._news: list[Caveat] = []
        self._journal_at = 0
        self._has_told = self._was_on = False

    @cached_property
    def store(self) -> DraftStore:
        return DraftStore(
            lambda workspace: (
                self._saving.store
                if workspace == self._workspace
                else open_store(self._settings, Path(workspace))
            ),
            self._bash.scratch / "drafts" if self._settings.no_save else None,
            self._release,
        )

    @cached_property
    def problem(self) -> str | None:
        """Why there can be no draft."""
        if self._bash.target.remote:
            return f"There are no overlays on {self._bash.target.name}."
        try:
            sandbox = self._confinement.new_sandbox(paths.make_private_dir(self._bash.scratch / "draft"))
            check_overlays(sandbox.holder, self._workspace, self.store.folder)
        except SandboxUnavailable as error:
            return str(error)
        self._sandbox = sandbox
        return None

    @property
    def mode(self) -> str:
        """The approval mode that is in force."""
        return "ask" if self._settings.approve == "draft" and self.problem else self._settings.approve

    def close(self) -> None:
        if self._folder:
            self.store.remove_if_empty(self._folder)

    # Which draft.

    def take_up(self, conversation: str) -> None:
        """Before a command. The conversation may have a draft from an earlier process, or no longer one."""
        is_on = self.mode == "draft"
        if self._settings.approve == "draft" and not (is_on or self._has_told):
            self._has_told = True
            text = f"There can be no draft here, so each command is asked about, and is real. {self.problem}"
            self._context.emit(Notice(text, warning=True))
        if self._folder and (self._folder.facts.ending or conversation != self._conversation):
            self._release(self._folder.id)
            self._folder, self._refused = None, {}
        if is_on and not self._folder:
            self._folder, self._conversation = self.store.of(conversation, self._workspace), conversation
        if is_on or self._was_on:  # the shell may be in a folder that only the draft has
            self._bash.on_disk, self._was_on = self._on_disk if is_on else Wall().on_disk, is_on

    def _on_disk(self, path: str) -> str:
        assert self._sandbox
        uppers = self._folder.uppers() if self._folder else {}
        return in_upper_layer(path, uppers) or self._sandbox.tmp.on_disk(path)

    def _release(self, draft: str) -> None:
        if not (self._sandbox and self._mounted and self._mounted.folder.id == draft):
            return
        jobs = [job for job in self._bash.jobs if job.running and self._mounted.holder.holds(job.pid)]
        for job in jobs:
            job.stop()
            self._context.emit(Notice(f"Background job {job.number} ran in the draft, and was stopped."))
        self._sandbox.end_processes()
        self._mounted = None

    def warn_of_own_command(self, conversation: str) -> None:
        if self._settings.approve == "draft" and self.store.of(conversation, self._workspace):
            self._context.emit(Notice("Your own command runs on the real files, and not in the draft."))

    # What can be drafted.

    def _roots(self) -> list[str]:
        """The workspace, the added folders, and the rest of their repositories."""
        roots = [self._workspace, *self._confinement.standing().folders]
        return [*roots, *self._confinement.for_git(roots)]

    def _wanted(self) -> list[str]:
        return [*self._roots(), *home_to_draft(self._settings)]

    def _undraftable(self, cmd: str, judgement: Judgement) -> tuple[Need, ...]:
        unmet = unmet_in_a_draft(judgement.needs, self._wanted()) if judgement.needs else []
        return tuple(
            need for need in (*unmet, *self._refused.get(cmd, ())) if need.kind in ("files", "outside")
        )

    def forecast(self, request: Request, judgement: Judgement) -> Effect | None:
        """For running it in the draft, or for applying that first. None if it would run for real."""
        if (cmd := request.cmd) is None or self.mode != "draft":
            return None
        if needs := self._undraftable(cmd, judgement):
            may_ask = self._context.attended and not (judgement.only_reads or request.beside_draft)
            if not (may_ask and self._folder and (draft := self.store.read(self._folder.id)).changes):
                return None
            return Effect(
                self._workspace, warnings=(Caveat("warning.undraftable", needs=needs),), applies=draft
            )
        if judgement.only_reads and not _SHOW_THE_NETWORK.isdisjoint(judgement.programs):
            return None
        needs = (*judgement.needs, *self._refused.get(cmd, ()))
        wider = tuple(
            need for need in needs if need.kind in ("network", "secrets") and not self._settings.sandbox
        )
        spec = SandboxSpec(folders=tuple(self._roots()[1:]), is_drafted=True)
        return Effect(
            self._workspace,
            warnings=(Caveat("warning.beyond_draft", needs=wider),) if wider else (),
            undoable=not wider,
            sandbox=widening.least_spec(spec, wider, (), self._bash.cwd, self._workspace),
            is_contained=not wider,
        )

    def warnings(self, request: Request, judgement: Judgement) -> tuple[Caveat, ...]:
        """For what has no forecast of a draft. So no grant lets it run for real unasked."""
        if self._settings.approve != "draft" or judgement.only_reads:
            return ()
        needs = self._undraftable(request.cmd, judgement) if request.cmd and not self.problem else ()
        real = Caveat("warning.beside_draft" if request.beside_draft else "warning.undrafted")
        why = [Caveat("warning.undraftable", needs=needs)] if needs else []
        return (*why, real) if self._context.attended or not why else (*why,)

    def apply_first(self, draft: Draft) -> None:
        """Raises `NotRun` unless all of it is then real."""
        try:
            applied = self.store.apply(draft.id, stamp=draft.stamp)
        except DraftChanged as error:
            raise NotRun("guard", f"Not run. {error}") from None
        outcome = applied.outcome
        if outcome.changes:
            self._context.emit(Changed(draft.workspace, applied.draft.changes, outcome.steps[0].number))
        if not applied.is_all:
            why = "; ".join(say_obstacles(outcome, draft.workspace))
            raise NotRun("guard", f"Not run, because the draft could not be applied first: {why}.")
        self._context.emit(Notice(f"Applied draft {draft.id}."))
        self._news.append(Caveat("advice.applied"))

    # A command in it.

    @contextlib.contextmanager
    def running(self, request: Request) -> Iterator[None]:
        """Nobody applies or discards the draft meanwhile."""
        assert self._sandbox
        try:
            folder = self._folder = self._folder or self._new_draft(request.origin.conversation)
            with contextlib.ExitStack() as opening:
                opening.enter_context(folder.locked(alone=False))
                if (facts := folder.facts).ending or facts.applying:
                    raise DraftError(
                        f"Draft {folder.id} is being applied, or that was cut short. Apply it first."
                    )
                if not (self._mounted and self._mounted.holder.is_alive):
                    self._sandbox.revive()
                    self._mounted = Mounted(
                        folder, self._sandbox.holder, self._settings.draft_megabytes * 10**6
                    )
                opening.enter_context(self._mounted.capped())
                command = opening.pop_all()
        except OSError as error:
            raise DraftError(
                f"The draft cannot be written in {self.store.folder}: {error.strerror}."
            ) from None
        with command:
            yield

    def _new_draft(self, conversation: str) -> DraftFolder:
        assert self._sandbox
        self._sandbox.tmp.keep_only(set())
        return self.store.create(conversation, self._workspace)

    def wall(
        self, cmd: str, judgement: Judgement, spec: SandboxSpec, permit: Permit, hosts: list[str]
    ) -> Confined:
        assert self._sandbox and self._mounted
        mounted, tools, guarding = self._mounted, self._confinement.tools(), self._confinement.guards
        layers = mounted.layers(self._wanted())
        spec = replace(
            spec, folders=tuple(each for each in spec.folders if places.within_any(each, dict(layers)))
        )
        spec = with_logins(guarding.with_guards(spec), judgement, hosts)
        permit.is_no_secret = functools.partial(guarding.is_no_secret, spec)
        # A tool that is installed for the user may lie in a cache, as cargo's do.
        named = [need.subject for need in judgement.needs if need.kind == "files"]
        installs = any(map(installs_for_the_user, judgement.needs))
        drafted_caches = (
            folder
            for folder in {cache.folder for cache in tools.caches(cmd)} - {tools.main_cache}
            if installs or any(places.within(each, folder) for each in named) or self._has_changed(folder)
        )
        spec = replace(
            spec,
            hidden=(*spec.hidden, os.path.realpath(self.store.folder))
            if self._settings.no_save
            else spec.hidden,
            draft=str(mounted.folder.path),
            draft_layers=layers,
            draft_room=mounted.room,
            drafted_caches=tuple(drafted_caches),
            locked=tuple(guards.ways_to_own_folders()),
        )
        return self._sandbox.wall(spec, cmd, "", permit, tools)

    def _has_changed(self, folder: str) -> bool:
        return (copy := self._on_disk(folder)) != folder and os.path.lexists(copy)

    def begin(self, request: Request) -> None:
        assert self._folder
        label = self._saving.label(request)[:_LABEL_CHARS]
        self._journal_at = self._folder.add(("begin", label, request.origin.turn))

    def report(self, request: Request, missed: list[Need], result: Result) -> None:
        """Tells the user what the command changed in the draft, and adds the same to `result`."""
        assert self._mounted
        folder, mask = self._mounted.folder, self._context.masker.mask
        lacks = [("draft.cut_short", "")] if result.status != "ran" else []
        if self._mounted.take_was_full():
            kind = "news.draft_fills_disk" if self._mounted.is_short_of_disk else "news.draft_full"
            self._news.append(Caveat(kind, number=self._settings.draft_megabytes * 10**6))
            lacks, result.refused_by = [("draft.full", "")], "guard"
        elif missed:
            self._refused[request.text] = tuple(
                dict.fromkeys([*self._refused.get(request.text, ()), *missed])
            )
            self._news.append(
                Caveat("advice.undraftable" if self._context.attended else "advice.undraftable_unattended")
            )
            lacks.append(("draft.refused", mask(say_needs(missed, self._workspace))))
            result.refused_by = None if self._context.attended else "nobody"
        with reading(folder) as delta:
            changed = Changed(self._workspace, describe(delta.read_since(self._journal_at)), is_drafted=True)
        folder.add(("end", bool(changed.changes), lacks))
        for name in os.listdir(folder.path / PASSING):
            (folder.path / PASSING / name).unlink(missing_ok=True)
        words = for_model(changed, os.path.realpath(self._bash.cwd))
        result.changes = mask(f"in the draft: {words}" if changed.changes else words)
        result.changed_nothing, result.is_fully_watched, result.draft = not changed.changes, True, folder.id
        self._context.emit(changed)

    def note_real_run(self) -> None:
        if self.mode == "draft" and self._folder:
            self._news.append(Caveat("news.not_in_draft"))

    def take_news(self) -> list[Caveat]:
        news, self._news = self._news, []
        return news
