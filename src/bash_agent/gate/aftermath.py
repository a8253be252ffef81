"""What follows a run: rolling it back if it was stopped, and else telling what it really changed.

What a command's jobs change after it has returned is a step of its own. Outside the sandbox, a command
that the user has moved into the background keeps its step open until it ends.
"""

import contextlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from bash_agent.core import Caveat, Change, Need, Proposal, Tried
from bash_agent.events import Changed, Notice, Result
from bash_agent.gate.announcer import add_news
from bash_agent.gate.confinement import Confinement
from bash_agent.gate.interface import GateContext
from bash_agent.gate.reaching import Reach
from bash_agent.gate.saving import Saving
from bash_agent.sandbox.permits import Permit, Want
from bash_agent.sandbox.sandbox import Confined, Sandbox
from bash_agent.shell.interfaces import Wall
from bash_agent.shell.jobs import Job
from bash_agent.shell.state import ShellState
from bash_agent.undo.plan import Recording, bars_recording
from bash_agent.wording.caveats import say, say_needs, say_wanted
from bash_agent.wording.changes import for_model
from bash_agent.wording.text import near

_KEPT_OUTPUT = 2000
_MOST_FLAGS = 6
_LOOKS_FOR_OWNERS = r"\b(lsof|fuser|(ss|netstat) +-\w*p\w*)\b"


@dataclass(frozen=True)
class Attempt:
    """One run of an approved action, with what a rollback returns to besides the files."""

    proposal: Proposal
    wall: Wall | None
    recording: Recording | None
    state: ShellState
    jobs: int
    temporary_names: set[str]
    reach: Reach
    goes_on_as_job: int = 0


class Aftermath:
    def __init__(self, context: GateContext, confinement: Confinement, saving: Saving) -> None:
        self._context, self._bash, self._emit = context, context.bash, context.emit
        self._workspace, self._confinement, self._saving = context.workspace, confinement, saving
        self._walls: dict[str, Confined] = {}
        """By the folder of their recording, since a confined command's guards go for its jobs too."""
        self._followed: dict[Job, Recording] = {}
        self._told: set[object] = set()

    def expect(
        self, proposal: Proposal, wall: Wall | None, recording: Recording | None, reach: Reach
    ) -> Attempt:
        sandbox = self._confinement.sandbox
        names = sandbox.tmp.own_names() if sandbox else set()
        for lack in wall.sandbox.take_weaknesses() if isinstance(wall, Confined) else ():
            self._emit(Notice(lack.text, warning=True))
        if isinstance(wall, Confined) and recording:
            self._walls = {watch: each for watch, each in self._walls.items() if os.path.exists(watch)}
            self._walls[wall.watch] = wall
        return Attempt(proposal, wall, recording, self._bash.state, len(self._bash.jobs), names, reach)

    def follow(self, attempt: Attempt, result: Result, step: contextlib.ExitStack) -> Attempt:
        """If the command goes on as a job, its `step` is closed only when that ends."""
        if isinstance(attempt.wall, Confined):
            attempt.wall.sandbox.returned(attempt.wall)
        if not ((recording := attempt.recording) and _has_become_a_job(result)):
            return attempt
        job = self._bash.jobs[-1]
        attempt = replace(attempt, goes_on_as_job=job.number)
        if isinstance(attempt.wall, Confined):
            return attempt
        self._followed[job] = recording
        job.when_ended(step.pop_all().close)
        return replace(attempt, recording=None)

    # A run that was stopped.

    def roll_back_if_stopped(self, attempt: Attempt, result: Result) -> Tried | None:
        """None if the run stands. Otherwise the command is to be proposed anew."""
        wall, recording, request = attempt.wall, attempt.recording, attempt.proposal.request
        tried = replace(request.tried, output=f"{result.stdout}{result.stderr}"[-_KEPT_OUTPUT:])
        if recording and (met := recording.stopped_by):
            is_clean = self.roll_back(
                attempt, result, f"Undo stopped the command ({say(met[0], self._workspace)})"
            )
            if request.cmd and bars_recording(met[0]):
                self._saving.unrecordable[request.cmd] = met
            has_reached_out = _had_network(wall) if isinstance(wall, Confined) else recording.has_reached_out
            obstacles = (*tried.obstacles, *{each.kind: each for each in reversed(met)}.values())
            return replace(tried, obstacles=obstacles, would_repeat=has_reached_out or not is_clean)
        if (
            isinstance(wall, Confined)
            and not attempt.proposal.judgement.only_reads
            and (needs := self._refused(wall, result, recording))
        ):
            self.roll_back(attempt, result, f"The sandbox refused {say_needs(needs, self._workspace)}")
            tried = replace(tried, times=tried.times + 1, refused=(*tried.refused, *needs))
            # What is trusted would otherwise run again unasked.
            would_repeat = tried.would_repeat or (wall.permit.is_trusted and _had_network(wall))
            return replace(
                tried, had_network=tried.had_network or _had_network(wall), would_repeat=would_repeat
            )
        return None

    def _refused(self, wall: Confined, result: Result, recording: Recording | None) -> list[Need]:
        needs = self.missed(wall, result)
        needs = needs if self._confinement.could_give(wall, needs) else []
        return needs + self._confinement.guards.unapproved(wall, recording.changes if recording else [])

    @staticmethod
    def missed(wall: Confined, result: Result) -> list[Need]:
        """A refusal counts if it left work undone, or may be why the command failed."""
        needs = [need for need, is_missed in wall.refused.items() if is_missed]
        if wall.permit.is_trusted and wall.has_failed(result.exit_code):
            needs += [Need("outside", say_wanted(want.kind, want.subject)) for want in wall.permit.refused]
        elif wall.permit.refused:  # that explains a failure, and the program may have tried other ways since
            needs = [need for need in needs if need.kind == "files"]
        if not needs and result.exit_code and not wall.permit.refused:
            needs = [*wall.refused]
        return needs if result.status == "ran" and result.exit_code is not None else []

    def roll_back(self, attempt: Attempt, result: Result, cause: str) -> bool:
        wall, recording = attempt.wall, attempt.recording
        for job in self._bash.jobs[attempt.jobs :]:
            job.stop()
        self._bash.state = attempt.state
        # What its jobs did as they ended goes first.
        later = self._saving.settle(only=recording.watch) if recording and recording.watch else []
        left_no_trace = attempt.proposal.effect.is_drafted and result.changed_nothing
        if is_clean := left_no_trace or all([*map(self._saving.roll_back, (*later, recording))]):
            if isinstance(wall, Confined):
                wall.sandbox.tmp.keep_only(attempt.temporary_names)
        else:
            self._report_changes(attempt, result)
        if isinstance(wall, Confined):
            wall.sandbox.ports.refresh()
        fate = "so it was rolled back" if is_clean else "and what it did until then is NOT all rolled back"
        self._emit(Notice(f"{cause}, {fate}.", warning=True))
        return is_clean

    # A run that stands.

    def report(self, attempt: Attempt, result: Result) -> None:
        """Tells the user, and adds the same to `result` for the model."""
        self._report_changes(attempt, result)
        if attempt.goes_on_as_job:
            self._emit(Changed(self._workspace, job=attempt.goes_on_as_job))
        news: list[Caveat] = []
        if isinstance(attempt.wall, Confined):
            self._confinement.guards.note_work(attempt.recording.changes if attempt.recording else [])
            news += self._news_of_command(attempt.wall, failed=bool(result.exit_code))
            permit = attempt.wall.permit
            # A login may well not be needed.
            wants = [want for want in permit.refused if want.kind != "secret" or result.exit_code]
            if wants and (attempt.wall.has_failed(result.exit_code) or attempt.proposal.judgement.clients):
                result.refused_by = "nobody" if permit.answers.keys().isdisjoint(wants) else "user"
            news += _news_of_wants(permit, wants, "advice.declined", "news.not_allowed")
        for sandbox in self._confinement.sandboxes:
            news += self._news_of_jobs(sandbox)
        add_news(result, news, self._context)

    def _report_changes(self, attempt: Attempt, result: Result) -> None:
        if not (recording := attempt.recording):
            return
        effect = attempt.proposal.effect
        foreseen = _outline(recording.changes) == _outline(() if effect.incomplete else effect.changes)
        changed = replace(self._changed(recording), foreseen=foreseen, is_blind=not recording.is_stored)
        if recording.is_stored:
            words = for_model(changed, os.path.realpath(self._bash.cwd), is_in_doubt=bool(recording.in_doubt))
            result.changes, result.changed_nothing = self._context.masker.mask(words), not recording.changes
            result.is_fully_watched = not changed.unwatched
        self._emit(changed)
        self._tell_notes(recording)

    def _changed(self, recording: Recording) -> Changed:
        unwatched = (*recording.unwatched, *recording.missed)
        return Changed(
            self._workspace, recording.changes, recording.step, unwatched=unwatched, held=recording.held_bytes
        )

    def _tell_notes(self, recording: Recording) -> None:
        in_doubt = [Caveat("store.in_doubt", recording.in_doubt)] if recording.in_doubt else []
        for note in (*recording.notes, *in_doubt):
            self._emit(Notice(say(note, self._workspace), warning=True))

    def _news_of_command(self, wall: Confined, *, failed: bool) -> Iterator[Caveat]:
        sandbox, refused = wall.sandbox, wall.refused
        if needs := tuple(need for need in refused if self._is_new(need) or failed or refused[need]):
            yield Caveat("news.refused", needs=needs)
        if unsearched := tuple(Need("secrets", path) for path in sorted(sandbox.log.unsearched)):
            sandbox.log.unsearched.clear()
            yield Caveat("news.unsearched", needs=unsearched)
        if re.search(_LOOKS_FOR_OWNERS, wall.cmd) and sandbox.holder.members():
            yield Caveat("advice.no_owners")
        names = sandbox.tmp.own_names() if "/tmp" in wall.cmd else ()
        if private := sorted(filter(self._is_new, (f"/tmp/{name}" for name in names))):
            yield Caveat("news.private_tmp", tuple(private))
        for path, kept_in in sandbox.take_filled(wall):
            yield (
                Caveat("news.cache", (path, near(kept_in)))
                if kept_in
                else Caveat("news.passing_cache", (path,))
            )
        if wall.permit.unknown:
            yield Caveat("news.unknown_hosts", tuple(wall.permit.unknown))
        if looked_up := sandbox.broker.names.take_unused():
            yield Caveat("advice.stand_ins", tuple(looked_up))

    def take_hosts(self) -> list[str]:
        """Those that confined commands have reached since the last call."""
        permits = (permit for each in self._confinement.sandboxes for permit in each.broker.permits.values())
        hosts = [str(place) for permit in permits for place in permit.take_reached()]
        return [*map(self._context.masker.mask, dict.fromkeys(hosts))]

    def _news_of_jobs(self, sandbox: Sandbox) -> Iterator[Caveat]:
        ports = sandbox.ports.refresh()
        if needs := tuple(filter(self._is_new, sandbox.log.take_refused(None, ports.values()))):
            yield Caveat("news.job_refused", needs=needs)
        for permit in [each for each in sandbox.broker.permits.values() if each.refused]:
            wants = [want for want in permit.refused if want.kind != "secret" and self._is_new(want)]
            yield from _news_of_wants(permit, wants, "advice.job_declined", "news.job_not_allowed")
        for want in dict.fromkeys(waiter.want for waiter in sandbox.broker.waiters.unanswered()):
            yield Caveat("news.job_waits", (say_wanted(want.kind, want.subject),))
        for inside, outside in filter(self._is_new, ports.items()):
            yield Caveat("news.port", (str(inside), str(outside)))

    def _is_new(self, news: object) -> bool:
        """What needs no action is told once."""
        is_new = news not in self._told
        self._told.add(news)
        return is_new

    # Between commands.

    def settle_jobs(self, *, is_last: bool = False) -> None:
        for job in [job for job in self._followed if not job.running]:
            self._tell_of_job(self._followed.pop(job), f"In the background, job {job.number}:")
        for recording in self._saving.settle(is_last=is_last):
            wall = self._walls.get(recording.watch)
            if wall and (written := self._confinement.guards.unapproved(wall, recording.changes)):
                wall.sandbox.end_processes()
                fate = (
                    "and that was rolled back"
                    if self._saving.roll_back(recording)
                    else "which is still there"
                )
                what = say_needs(written, self._workspace)
                self._emit(Notice(f"Background jobs were stopped: one made {what}, {fate}.", warning=True))
                continue
            if wall:
                self._confinement.guards.note_work(recording.changes)
            self._tell_of_job(recording, "Meanwhile, in the background:")

    def _tell_of_job(self, recording: Recording, heading: str) -> None:
        if recording.changes:
            self._emit(Notice(heading))
            self._emit(self._changed(recording))
        self._tell_notes(recording)


def _news_of_wants(permit: Permit, wants: list[Want], by_user: str, unasked: str) -> Iterator[Caveat]:
    """The last two are the kinds of caveat."""
    permit.refused.clear()
    declined = [want for want in wants if want in permit.answers]
    others = [want for want in wants if want not in declined]
    for group, kind in ((declined, by_user), (others, unasked)):
        if group:
            yield Caveat(kind, tuple(say_wanted(want.kind, want.subject) for want in group))
    yield from (Caveat("news.leads_to", (want.by_name, want.subject)) for want in others if want.by_name)
    if flags := [f"--network {shlex.quote(want.subject)}" for want in others if want.kind == "host"]:
        yield Caveat("news.flags", (" ".join(flags[:_MOST_FLAGS]),))
    while permit.reasons:
        yield Caveat("advice.reason", (permit.reasons.pop(0),))


def _had_network(wall: Confined) -> bool:
    return wall.spec.network or bool(wall.permit.reached)


def _has_become_a_job(result: Result) -> bool:
    return result.status == "ran" and result.exit_code is None


def _outline(changes: Iterable[Change]) -> set[tuple[str, str]]:
    return {(change.kind, change.path) for change in changes}
