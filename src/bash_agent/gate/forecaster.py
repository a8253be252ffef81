"""Finding out a command's `Effect`: what it would do, and how much of that undo could take back."""

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bash_agent.changes import places
from bash_agent.config.hosts import Destination
from bash_agent.core import Caveat, Effect, Impact, Judgement, Proposal, SandboxSpec, Tried, Verdict
from bash_agent.events import Notice, Waiting
from bash_agent.gate.confinement import Confinement
from bash_agent.gate.interface import GateContext
from bash_agent.gate.reaching import Reaching, without_saving
from bash_agent.gate.runner import with_earlier_jobs
from bash_agent.gate.saving import Saving
from bash_agent.gate.widening import paths_changed
from bash_agent.policy.allowlist import MAYBE_NETWORK, NETWORK, PROCESSES, SYSTEM
from bash_agent.sandbox.jail.programs import gains_rights
from bash_agent.sandbox.preview import Previewer
from bash_agent.sandbox.recording.support import why_no_recording
from bash_agent.sandbox.sandbox import NO_UPDATE_CHECKS
from bash_agent.shell.state import ShellState
from bash_agent.undo.plan import DISK_FULL, OVER_BUDGET, Plan, bars_recording

# Their processes would carry the recording's filter for life. A rehearsal finds others that do so.
_DETACHING = {"setsid", "tmux", "screen", "daemonize", "start-stop-daemon"}
# Or npm would take over a minute to find that there is no network.
_NO_RETRIES = {"NPM_CONFIG_FETCH_RETRIES": "0", "PIP_RETRIES": "0"}
_STAGED_FACTOR, _MOST_HELD_SECONDS = 2, 10
"""Among stand-ins a command gets further, and so needs more time."""
_CONTAINERS = {"podman", "buildah"}
_ENGINES = r"docker|podman|nerdctl|containerd"
_BEYOND = {
    NETWORK: "beyond.network",
    MAYBE_NETWORK: "beyond.network",
    PROCESSES: "beyond.processes",
    SYSTEM: "beyond.system",
}
_BEYOND_BY_LIMIT = {
    "preview.network": "beyond.network",
    "preview.port": "beyond.network",
    "preview.socket": "beyond.servers",
    "preview.signal": "beyond.processes",
    "preview.program": "beyond.system",
}
_WARNINGS = {OVER_BUDGET: "warning.budget", DISK_FULL: "warning.disk"}
_FETCHES = (
    r"curl|wget|dig|host|nslookup|whois|ping6?|git (fetch|pull|clone|ls-remote)|\S+ (?!publish|push)[a-z ]+"
)
_SENDS = r"(?<!\S)(-\w*[XdFT]|--(request|data|json|form|upload|post|method|config))|terraform|tofu"


class Forecaster:
    """With an effect, its methods give the plan for saving what it would destroy, where undo is on."""

    def __init__(
        self, context: GateContext, confinement: Confinement, saving: Saving, reaching: Reaching
    ) -> None:
        self._context, self._bash, self._settings = context, context.bash, context.settings
        self._workspace, self._confinement, self._saving = context.workspace, confinement, saving
        self._reaching = reaching
        self._previewer = Previewer(Path(context.workspace), seconds=context.settings.preview_seconds)
        self._told: set[str] = set()

    def why_no_preview(self) -> str | None:
        if self._bash.target.remote:
            return f"Commands cannot be rehearsed or undone on {self._bash.target.name}."
        return self._previewer.unavailable() if self._settings.preview else "Previews are turned off."

    def contained(self, cmd: str, judgement: Judgement) -> tuple[Effect, Plan] | None:
        """For running it in the sandbox with no question, if all it could change there can be undone."""
        if not self._settings.undo:
            return None
        if problem := self._confinement.problem:
            self._tell_once(
                f"--approve {self._settings.approve} cannot confine commands, so it asks. {problem}"
            )
            return None
        plan = self._saving.store.plan(self._bash.cwd, None, self._context.cancel)
        effect = Effect(
            self._workspace, undoable=True, sandbox=self._confinement.standing(), is_contained=True
        )
        return (self.with_impacts(cmd, judgement, effect, Tried()), plan) if plan.undoable else None

    def at_a_host(self, running: Proposal, host: Destination) -> tuple[Impact, ...]:
        """The impacts of a confined command that waits for a host. It may be rehearsed only now."""
        effect, judgement = running.effect, running.judgement
        if not (effect.impacts or host.is_web or judgement.clients or self.why_no_preview()):
            seconds = min(_STAGED_FACTOR * self._settings.preview_seconds, _MOST_HELD_SECONDS)
            effect = self._staged(running.request.text, judgement, effect, seconds)
        impacts = (
            each for each in effect.impacts if each.place.endswith(f":{host.port}") or not each.can_save
        )
        return tuple(map(without_saving, impacts) if running.request.tried.unsaved else impacts)

    def forecast(
        self, cmd: str, judgement: Judgement, spec: SandboxSpec | None, timeout_factor: int, tried: Tried
    ) -> tuple[Effect, Plan | None]:
        """With a `timeout_factor` of 0 it is not rehearsed."""
        if not judgement.only_reads:
            return self._of_a_change(cmd, judgement, spec, timeout_factor, tried)
        where = self._bash.target.name if self._bash.target.remote else "this system"
        remarks = () if self._confinement.read_only or spec else (Caveat("remark.no_wall", (where,)),)
        return Effect(self._workspace, remarks=remarks, sandbox=spec), None

    def preview(self, cmd: str, judgement: Judgement, *, unasked: bool) -> Effect:
        """Rehearses also what only reads, and says why if nothing can be."""
        if judgement.verdict is Verdict.DENIED:
            return Effect(self._workspace, True, incomplete=(Caveat("preview.denied", (judgement.reason,)),))
        spec = self._confinement.once_approved(cmd, judgement, by_rule=True, tries=0)
        effect, _ = self._of_a_change(cmd, judgement, spec, 1, Tried(), unasked=unasked)
        if effect.previewed:
            return effect
        return replace(effect, incomplete=(Caveat("message", (self.why_no_preview() or "",)),))

    def _of_a_change(
        self,
        cmd: str,
        judgement: Judgement,
        spec: SandboxSpec | None,
        timeout_factor: int,
        tried: Tried,
        *,
        unasked: bool = False,
    ) -> tuple[Effect, Plan | None]:
        effect, plan = Effect(self._workspace), None
        if self._bash.target.remote:
            remark = Caveat("remark.remote", (self._bash.target.name,))
            return replace(effect, alerts=_alerts(cmd, judgement, effect), remarks=(remark,)), None
        if timeout_factor and self._settings.preview:
            effect = self._rehearse(cmd, timeout_factor, unasked) or effect
        if spec and spec.guarded and effect.changes:
            spec = self._confinement.once_approved(
                cmd, judgement, by_rule=False, tries=tried.times, preview=effect
            )
        # Between two of the sandbox's mounts, a move is a copy.
        if not (spec and spec.guarded and spec.paths and self._moves_across(effect)):
            effect = replace(effect, sandbox=spec)
        effect = replace(
            effect,
            alerts=_alerts(cmd, judgement, effect, has_hosts=self._has_hosts),
            warnings=(Caveat("warning.repeats"),) if tried.would_repeat else (),
            remarks=(Caveat("remark.no_preview"),) if timeout_factor and not effect.previewed else (),
            needs_own_yes=tried.would_repeat,
        )
        effect = self.with_impacts(cmd, judgement, effect, tried, timeout_factor or 1, unasked=unasked)
        if self._settings.undo:
            effect, plan = self._with_undo(effect, cmd, judgement, tried)
        else:
            effect = replace(effect, remarks=(*effect.remarks, Caveat("remark.undo_off")))
        if effect.sandbox:
            effect = replace(effect, remarks=(*effect.remarks, self._about_sandbox(cmd, judgement, effect)))
        return effect, plan

    def with_impacts(
        self,
        cmd: str,
        judgement: Judgement,
        effect: Effect,
        tried: Tried,
        timeout_factor: int = 1,
        *,
        unasked: bool = False,
    ) -> Effect:
        if self._reaching.is_worth_a_look(judgement, effect) and not self.why_no_preview():
            seconds = _STAGED_FACTOR * timeout_factor * self._settings.preview_seconds
            effect = self._staged(cmd, judgement, effect, seconds, unasked=unasked)
        if not tried.unsaved:
            return effect
        return replace(effect, impacts=tuple(map(without_saving, effect.impacts)), needs_own_yes=True)

    def _staged(
        self, cmd: str, judgement: Judgement, effect: Effect, seconds: float, *, unasked: bool = False
    ) -> Effect:
        state, secrets = self._to_rehearse(unasked)
        if effect.is_contained:  # as in the sandbox, it has its variables but no secret files
            secrets = self._confinement.guards.with_guards(SandboxSpec())
        with self._confinement.outside(cmd):
            return self._reaching.foresee(cmd, judgement, effect, state, seconds, secrets)

    def _to_rehearse(self, unasked: bool) -> tuple[ShellState, SandboxSpec | None]:
        """The shell's state, and the secrets to hide."""
        self._context.emit(Waiting("Previewing"))
        state = self._bash.state_for_commands().exporting(NO_UPDATE_CHECKS | _NO_RETRIES)
        secrets = self._confinement.guards.with_guards(SandboxSpec()) if unasked else None
        if unasked:
            state = replace(state, variables=self._confinement.guards.without_secrets(state.variables))
        return state, secrets

    def _rehearse(self, cmd: str, timeout_factor: int, unasked: bool) -> Effect | None:
        state, secrets = self._to_rehearse(unasked)
        with self._confinement.outside(cmd):
            # Finding out whether commands can be recorded takes as long as a short rehearsal.
            effect = self._previewer.rehearse(
                with_earlier_jobs(cmd, self._bash),
                state,
                self._context.cancel,
                timeout_factor,
                why_no_recording,
                secrets=secrets,
            )
        if effect.incomplete and (failure := self._previewer.unavailable()):
            self._tell_once(f"Previews are off. {failure}")
            return None
        return effect

    def _with_undo(self, effect: Effect, cmd: str, judgement: Judgement, tried: Tried) -> tuple[Effect, Plan]:
        met = [*tried.obstacles, *self._saving.unrecordable.get(cmd, ())]
        is_sure = effect.sandbox and not any(map(bars_recording, tried.obstacles))
        unrecorded = None if is_sure else _why_unrecorded(judgement, effect, met, self._bash.state)
        how = Plan(
            is_recorded=not unrecorded,
            is_scanned=bool(unrecorded) or (not effect.sandbox and _uses_an_engine(judgement, effect)),
            obstacles=[obstacle for obstacle in tried.obstacles if not bars_recording(obstacle)],
            elsewhere=[need.subject for need in judgement.needs if need.kind == "files"],
        )
        plan = self._saving.store.plan(self._bash.cwd, effect, self._context.cancel, how)
        undoable = plan.undoable and effect.is_complete and not (effect.alerts or effect.impacts)
        alerts, remarks = [*effect.alerts], [*effect.remarks]
        if plan.unseen:
            alerts.append(Caveat("alert.unseen", plan.unseen))
        if plan.gaps:
            alerts.append(Caveat("alert.gaps", causes=tuple(plan.gaps)))
        if unrecorded:
            kind = "remark.snapshot_and_named" if effect.previewed else "remark.snapshot"
            remarks.append(Caveat(kind, causes=(unrecorded,)))
        elif plan.is_scanned:
            remarks.append(Caveat("remark.container"))
        if undoable and effect.changes:
            remarks.append(Caveat("remark.undoable"))
        elif (
            plan.undoable
            and not (plan.is_scanned or effect.impacts)
            and (effect.changes or not effect.is_complete)
        ):
            remarks.append(Caveat("remark.only_files"))
        warnings = (
            Caveat(_WARNINGS.get(each.kind, "warning.unsaved"), causes=(each,)) for each in plan.obstacles
        )
        effect = replace(
            effect,
            alerts=tuple(alerts),
            warnings=(*effect.warnings, *warnings),
            remarks=tuple(remarks),
            undoable=undoable,
            undo_is_temporary=self._settings.no_save,
            needs_own_yes=effect.needs_own_yes or plan.gives_up,
        )
        return effect, plan

    @property
    def _has_hosts(self) -> bool:
        return not self._settings.sandbox or bool(self._settings.network)

    def _about_sandbox(self, cmd: str, judgement: Judgement, effect: Effect) -> Caveat:
        spec = effect.sandbox
        assert spec
        if self._confinement.beyond(cmd, spec, paths_changed(effect), judgement):
            return Caveat("remark.will_be_refused")
        secrets = (
            Caveat("sandbox.secrets_there")
            if places.within(path, self._workspace)
            else Caveat("sandbox.secret", (path,))
            for path in spec.secrets
        )
        network = (
            "sandbox.network"
            if spec.network
            else "sandbox.hosts"
            if self._has_hosts
            else "sandbox.no_network"
        )
        standing = self._confinement.standing()
        new = [
            *(each for each in spec.folders if each not in standing.folders),
            *(each for each in spec.paths if each not in standing.paths),
        ]
        return Caveat(
            "remark.sandboxed_with_added" if standing.folders or standing.paths else "remark.sandboxed",
            tuple(path for path in new if not places.within(path, self._workspace)),
            causes=(Caveat(network), *dict.fromkeys(secrets)),
        )

    def _moves_across(self, effect: Effect) -> bool:
        inside = ({places.within(path, self._workspace) for path in each.paths} for each in effect.changes)
        return any(len(sides) > 1 for sides in inside)

    def _tell_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._context.emit(Notice(text, warning=True))


def _why_unrecorded(
    judgement: Judgement, effect: Effect, met: Sequence[Caveat], state: ShellState
) -> Caveat | None:
    """For a command outside the sandbox. `met` are the obstacles of its earlier runs."""
    if lack := why_no_recording():
        return Caveat("message", (lack,))
    programs = () if effect.is_complete else judgement.programs
    found = [
        name for obstacle in met if bars_recording(obstacle) for name in obstacle.subjects or ("a program",)
    ]
    found += [program for program in programs if program in _CONTAINERS or _is_privileged(program, state)]
    if os.geteuid() and (limit := effect.limit("preview.program")):
        found += limit.subjects
    if found:
        return Caveat("unrecorded.program", (found[0],))
    if effect.limit("preview.foreign"):
        return Caveat("unrecorded.foreign")
    if effect.limit("preview.daemon") or not _DETACHING.isdisjoint(programs):
        return Caveat("unrecorded.daemon")
    return None


def _is_privileged(program: str, state: ShellState) -> bool:
    with contextlib.suppress(OSError):
        path = shutil.which(program, path=state.value("PATH"))
        return path is not None and gains_rights(path)
    return False


def _uses_an_engine(judgement: Judgement, effect: Effect) -> bool:
    """A container's changes are made by its engine, which is none of the command's processes."""
    sockets = limit.subjects if (limit := effect.limit("preview.socket")) else ()
    return bool(re.search(_ENGINES, " ".join([*judgement.programs, *sockets])))


def _alerts(cmd: str, judgement: Judgement, effect: Effect, *, has_hosts: bool = False) -> tuple[Caveat, ...]:
    """What the command is known to reach that no preview shows and no undo takes back."""
    network = Caveat("beyond.network")
    if effect.sandbox:
        beyond = [network] if effect.sandbox.network or (has_hosts and judgement.clients) else []
    else:
        has_succeeded = effect.is_complete and effect.exit_code == 0
        beyond = [
            Caveat(_BEYOND[each]) if each in _BEYOND else Caveat("beyond.other", (each,))
            for each in judgement.beyond_files
            if not (each == MAYBE_NETWORK and has_succeeded)
        ]
        beyond += [
            Caveat(_BEYOND_BY_LIMIT[each.kind]) for each in effect.incomplete if each.kind in _BEYOND_BY_LIMIT
        ]
    if outside := effect.limit("preview.outside"):
        beyond += [
            Caveat("beyond.other", (path,))
            for path in outside.subjects
            if places.within_any(path, places.NOT_FILES)
        ][:1]
    if not (causes := tuple(dict.fromkeys(beyond))):
        return ()
    only_fetches = causes == (network,) and _only_fetches(cmd, judgement)
    return (Caveat("alert.fetches" if only_fetches else "alert.beyond", causes=causes),)


def _only_fetches(cmd: str, judgement: Judgement) -> bool:
    clients = [*judgement.clients, *(need.subject for need in judgement.needs if need.kind == "network")]
    named = {client.partition(" ")[0] for client in clients}
    others = set(judgement.unlisted) - named - {"python", "python3", "pip3"}
    is_known = bool(clients) and not others and all(re.fullmatch(_FETCHES, client) for client in clients)
    return is_known and not re.search(_SENDS, cmd)
