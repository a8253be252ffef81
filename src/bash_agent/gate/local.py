"""The gate of this machine: the one place that orders judge, preview, decide, ask, save for undo and run."""

import contextlib
import os
import shlex
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from bash_agent.changes.diffs import without_diffs
from bash_agent.core import (
    Answer,
    BlanketYes,
    Caveat,
    Effect,
    Judgement,
    Origin,
    Proposal,
    Queued,
    Request,
    Rule,
    Verdict,
)
from bash_agent.drafts.store import DraftStore
from bash_agent.events import Decision, Foreseen, Notice, Result, Running
from bash_agent.gate.aftermath import Aftermath, Attempt
from bash_agent.gate.announcer import Announcer, NotRun, add_news
from bash_agent.gate.basis import basis_of, folders_stamp, what_changed
from bash_agent.gate.confinement import Confinement
from bash_agent.gate.decide import (
    CONFINING_MODES,
    MOST_REPEATS,
    JointAnswer,
    decide,
    flags_to_approve,
    rule_for,
    tries_the_sandbox,
    unexpected_causes,
    warnings_about,
)
from bash_agent.gate.drafting import Drafting
from bash_agent.gate.forecaster import Forecaster
from bash_agent.gate.holding import Holding, Run
from bash_agent.gate.interface import Gate, GateContext, Invoke, NotWaiting, Ticket
from bash_agent.gate.judge import Judge
from bash_agent.gate.question import Question
from bash_agent.gate.reaching import NotSaved, Reaching
from bash_agent.gate.runner import run_as_user, run_quietly, run_tool
from bash_agent.gate.saving import Saving
from bash_agent.gate.trust import Trust
from bash_agent.gate.waiting import WaitingRoom
from bash_agent.gate.widening import folder_to_add, path_grant
from bash_agent.policy.grants import Grants
from bash_agent.programs import distrust
from bash_agent.sandbox.sandbox import Confined
from bash_agent.shell import unvouched
from bash_agent.shell.bash import Completed, FolderGoneError
from bash_agent.shell.interfaces import Wall, Watcher
from bash_agent.undo.errors import UndoDiskFull
from bash_agent.undo.plan import DISK_FULL, OVER_BUDGET, Plan
from bash_agent.undo.store import UndoStore
from bash_agent.wording.caveats import say
from bash_agent.wording.effects import say_approver, sentences

_FRESH_SECONDS = 1
_LONGER_PREVIEW = 10


class LocalGate(Gate):
    protects_files = True

    def __init__(self, context: GateContext) -> None:
        self._context, self._bash, self._settings = context, context.bash, context.settings
        self.workspace = context.workspace
        distrust(self.workspace)
        self.judge = Judge(context)
        self.confinement = Confinement(context, self.judge.grants)
        self.saving = Saving(context)
        self._reaching = Reaching(context, self.judge, self.saving)
        self._forecaster = Forecaster(context, self.confinement, self.saving, self._reaching)
        self._trust = Trust(context, self.confinement, self.saving)
        self._aftermath = Aftermath(context, self.confinement, self.saving)
        self._drafting = Drafting(context, self.confinement, self.saving)
        self._announcer = Announcer(context, self._aftermath.take_hosts, self._drafting.take_news)
        self._holding = Holding(context, self.judge, self._forecaster, self._reaching)
        self._waiting = WaitingRoom(context)
        self._joint = JointAnswer()
        self._latest: tuple[Proposal, Plan | None, float] | None = None
        """The last proposal, with undo's plan for it and when both were made."""

    # 1. Judge, preview and decide.

    def prepare(self, request: Request) -> Proposal | Result:
        with self._context.reserve():
            self._holding.give_up()
            return self._announcer.or_result(request, lambda: self._propose(request))

    def _judgement(self, request: Request) -> Judgement:
        return self.confinement.unmet(request.text, self.judge.request(request), request.tried.refused)

    def _propose(self, request: Request) -> Proposal:
        judgement = self._judgement(request)
        self._announcer.proposed(request, judgement)
        self._check(request, judgement)
        if self._joint.about(request.origin) and not self._joint.is_yes:
            self._joint = self._joint.after(request.origin)
            raise NotRun("user", "The user declined this command, together with an earlier one.")
        return self._offer(*self._assess(request, judgement))

    def _check(self, request: Request, judgement: Judgement) -> None:
        if request.cmd is not None:
            self._drafting.take_up(request.origin.conversation)
            self._bash.check_folder()
        if judgement.verdict is Verdict.DENIED:
            raise NotRun("guard", f"Denied: {judgement.reason}.")

    def _assess(
        self,
        request: Request,
        judgement: Judgement,
        *,
        asked: bool = False,
        known: tuple[Effect, Plan | None] | None = None,
        timeout_factor: int = 1,
    ) -> tuple[Proposal, Plan | None]:
        """Once the user is `asked`, no rule stands in for them. A `known` forecast saves a rehearsal."""
        mode, wants_draft = self._drafting.mode, self._settings.approve == "draft"
        if of_a_draft := self._drafting.forecast(request, judgement):
            known = self._forecaster.with_impacts(request.text, judgement, of_a_draft, request.tried), None
        elif not asked and tries_the_sandbox(
            request, judgement, mode, is_trusted=self._is_trusted(request, judgement)
        ):
            known = self._forecaster.contained(request.text, judgement)
        doubts = [] if known and known[0].is_contained else [*self._trust.doubts(request.cmd, judgement)]
        warnings = warnings_about(request.text, judgement) + request.tried.unsaved
        warnings += of_a_draft.warnings if of_a_draft else self._drafting.warnings(request, judgement)
        if request.outdated >= MOST_REPEATS:
            warnings += (Caveat("warning.restless"),)

        def rule_given(effect: Effect, joint: JointAnswer) -> Rule | None:
            if asked:
                return None
            return decide(request, judgement, effect, mode, is_trust_in_doubt=bool(doubts), joint=joint)

        # Whether it is confined, and what is worth rehearsing, depend on who would approve it.
        unseen = replace(known[0] if known else Effect(self.workspace), warnings=warnings)
        expected = rule_given(unseen, JointAnswer())
        is_question = not expected and self._context.attended
        offers_together = is_question and request.cmd is not None and mode != "auto" and not wants_draft
        others = self.judge.following(request.following) if offers_together else []
        request = replace(request, following=tuple(call for call, _ in others))
        effect, plan = known or self._forecast(request, judgement, others, expected, timeout_factor)

        effect = replace(effect, warnings=tuple(dict.fromkeys((*warnings, *effect.warnings))))
        if rule := rule_given(effect, self._joint):
            effect = effect if rule == "joint_yes" else replace(effect, changes=without_diffs(effect.changes))
        else:
            remarks = (*self._remarks(request, judgement, effect, plan, doubts), *effect.remarks)
            effect = replace(effect, remarks=tuple(dict.fromkeys(remarks)))
        if effect.sandbox and mode == "auto" and not (rule or self._settings.sandbox):
            # Leading words would lift the sandbox.
            judgement = replace(judgement, grants=self.confinement.lasting_grants(effect.sandbox))
        elif wants_draft:  # no grant lets a command leave a draft
            judgement = replace(judgement, grants=())
        has_more = effect.limit("preview.time") or (
            effect.sandbox and not effect.previewed and not of_a_draft
        )
        proposal = Proposal(
            id=os.urandom(8).hex(),
            request=request,
            target="local" if judgement.needs_trust else self._bash.target.name,
            cwd=self._bash.cwd,
            judgement=judgement,
            effect=effect,
            rule=rule,
            basis={} if rule else basis_of(request.text, self._bash.state, judgement, effect, plan),
            can_preview=bool(is_question and has_more and not self._forecaster.why_no_preview()),
            can_widen=bool(effect.applies or (effect.sandbox and not (of_a_draft or self._settings.sandbox))),
        )
        return proposal, plan

    def _is_trusted(self, request: Request, judgement: Judgement) -> bool:
        """Whether it may run outside the sandbox unasked."""
        is_granted = rule_for(judgement, self._settings.approve) == "grant" and not self._settings.sandbox
        return is_granted and not any(self._trust.doubts(request.cmd, judgement))

    def _forecast(
        self,
        request: Request,
        judgement: Judgement,
        others: list[tuple[Queued, Judgement]],
        rule: Rule | None,
        timeout_factor: int,
    ) -> tuple[Effect, Plan | None]:
        if (cmd := request.cmd) is None:
            return Effect(self.workspace, remarks=(Caveat("remark.tool"),)), None
        if not (rule or self._context.attended):  # it is declined whatever it would do
            return Effect(self.workspace), None
        if request.together:
            cmd, judgement = _as_one(cmd, judgement, others)
        spec = self.confinement.once_approved(cmd, judgement, by_rule=bool(rule), tries=request.tried.times)
        # A rehearsal has no network, and a trusted program's would only keep the user waiting.
        is_futile = (spec and spec.network and not spec.paths) or (rule == "grant" and judgement.beyond_files)
        factor = request.timeout_factor or (0 if is_futile else 1)
        return self._forecaster.forecast(cmd, judgement, spec, factor * timeout_factor, request.tried)

    def _remarks(
        self, request: Request, judgement: Judgement, effect: Effect, plan: Plan | None, doubts: list[Caveat]
    ) -> Iterator[Caveat]:
        """What only a question needs to say."""
        mode, tried = self._settings.approve, request.tried
        yield from (*unexpected_causes(request, judgement, mode), *doubts)
        if tried.had_network and not tried.would_repeat:
            yield Caveat("remark.network_stays")
        if (mode == "auto" or tried.times) and plan and not effect.sandbox:
            yield Caveat("remark.unconfined")
        is_unconfined = not (effect.sandbox or effect.applies) and not judgement.only_reads
        if (
            request.cmd
            and is_unconfined
            and (inherited := unvouched.affecting(request.cmd, self._bash.state))
        ):
            yield Caveat("remark.inherits", tuple(inherited))
        yield from (Caveat("message", (sentence,)) for sentence in judgement.altered)

    def _offer(self, proposal: Proposal, plan: Plan | None) -> Proposal:
        self._latest = proposal, plan, time.monotonic()
        self._announcer.tell(proposal.request, Foreseen(proposal.effect))
        self._waiting.add(proposal)
        return proposal

    # 2. The question, which is the caller's to put.

    def waiting(self, origin: Origin) -> Proposal | None:
        held = self._holding.question
        is_it = held and replace(held.request.origin, turn=origin.turn) == origin
        return held if is_it else self._waiting.find(origin)

    def withdraw(self, proposal: Proposal, error: BaseException) -> None:
        if self._is_held(proposal):
            with self._context.reserve():
                self._holding.give_up()
            return
        with contextlib.suppress(NotWaiting):
            self._announcer.end_in(error, self._waiting.take(proposal).request)

    def _is_held(self, proposal: Proposal) -> bool:
        return bool(self._holding.question and self._holding.question.id == proposal.id)

    # 3. Take the answer, and see that it still holds.

    def begin(self, proposal: Proposal, answer: Answer | None) -> Ticket | Proposal | Result:
        with self._context.reserve() as reservation:
            if self._is_held(proposal):
                given = answer or Answer("no")
                return self._ticket(reservation, lambda _: self._holding.go_on(given), proposal.request)
            shown = self._waiting.take(proposal)
            self._holding.give_up()
            return self._announcer.or_result(shown.request, lambda: self._begin(shown, answer, reservation))

    def _begin(
        self, shown: Proposal, answer: Answer | None, reservation: contextlib.ExitStack
    ) -> Ticket | Proposal:
        request = shown.answered
        self._context.cancel.check()
        if shown.is_held and answer and answer.choice == "later":
            self._waiting.add(shown)
            return shown
        if shown.is_held:  # it was put off
            return self._propose(self._holding.hear(shown, answer or Answer("no")))
        if answer is None and not shown.rule:
            raise self._nobody_to_ask(shown)
        if answer and (wider := _asks_for_more(shown, answer)):
            return self._offer(*self._assess(wider, self._judgement(wider), asked=True))
        if answer:
            self._hear(shown, answer)
        if answer and answer.choice == "edit":
            edited = Request(
                request.action,
                request.origin,
                request.following,
                request.refusal,
                request.output_bytes,
                answer.text,
                request.answers,
            )
            return self._propose(edited)
        now, plan = self._reassess(shown, waited=not (shown.rule or isinstance(answer, BlanketYes)))
        if now.rule:
            approver = say_approver(now.rule, self._settings.approve)
            self._announcer.tell(request, Decision(request.origin.call, "yes", approver))
        elif change := what_changed(shown, now):
            # The other calls were shown only with the first question.
            again = replace(request, together=False, outdated=request.outdated + 1)
            why = f"{say(change, self.workspace)} since it was shown"
            return self._ask_again(
                why, again, now.judgement, None if request.together else (now.effect, plan)
            )
        elif now.effect.applies:
            self._drafting.apply_first(now.effect.applies)
            return self._propose(request)
        elif answer:
            now, plan = self._as_answered(request, now, plan, answer)
        return self._issue(
            replace(now, request=replace(now.request, answers=request.answers)), plan, answer, reservation
        )

    def _nobody_to_ask(self, shown: Proposal) -> NotRun:
        request, judgement, effect = shown.request, shown.judgement, shown.effect
        mode = self._settings.approve
        self._announcer.tell(request, Decision(request.origin.call, "no", "nobody to ask"))
        causes = (
            *unexpected_causes(request, judgement, mode),
            *self._trust.doubts(request.cmd, judgement),
            *effect.warnings,
        )
        reason = "; ".join([judgement.reason, *sentences(causes, effect)])
        if request.tried.unsaved:
            advice = []
        elif effect.needs_own_yes:
            advice = ["It would run unasked and without undo under --approve all --no-undo."]
        elif any(obstacle.kind == OVER_BUDGET for obstacle in request.tried.obstacles):
            advice = ["It would run unasked with a larger --undo-megabytes."]
        else:
            flags = flags_to_approve(shown, mode, is_remote=self._bash.target.remote)
            if flags and (add_dir := self._flags_to_add(shown)):
                flags = add_dir
            advice = [f"It would run unasked with {', or '.join(flags)}."] if flags else []
        return NotRun("nobody", f"Declined: nobody can be asked, and it needs approval ({reason}).", advice)

    def _flags_to_add(self, declined: Proposal) -> list[str]:
        """If all that it lacks is folders."""
        if self._settings.sandbox:
            return []
        spec = self.confinement.once_approved(
            declined.request.text, declined.judgement, by_rule=False, tries=0
        )
        folders = [grant.folder for grant in self.confinement.lasting_grants(spec)] if spec else []
        if not (folders and all(map(os.path.isdir, folders))):
            return []
        return [" ".join(f"--add-dir {shlex.quote(folder)}" for folder in folders)]

    def _hear(self, shown: Proposal, answer: Answer) -> None:
        """Raises unless the answer is an approval or an edit."""
        is_edit = answer.choice == "edit" and bool(answer.text.strip())
        approved = is_edit or answer.choice in Question(shown).approvals
        self._context.emit(Decision(shown.request.origin.call, answer.choice if approved else "no", "user"))
        if approved:
            return
        if shown.request.together:
            self._joint = JointAnswer.to(shown, is_yes=False)
        reason = f" Their reason: {answer.text}" if answer.choice == "no" and answer.text else ""
        raise NotRun("user", f"The user declined this command.{self._context.masker.mask(reason)}")

    def _reassess(self, shown: Proposal, *, waited: bool) -> tuple[Proposal, Plan | None]:
        """As things stand now. What cannot have gone out of date is not worked out twice."""
        latest, self._latest = self._latest, None
        if latest and latest[0].id != shown.id:
            latest = None
        if latest and not waited and time.monotonic() - latest[2] < _FRESH_SECONDS:
            return latest[:2]
        judgement = self._judgement(shown.request)
        self._check(shown.request, judgement)
        ran_out_of_time, known = "folders" in shown.basis, None
        # What was shown may offer folders in place of the guard's grants.
        as_shown = replace(judgement, grants=shown.judgement.grants)
        is_as_it_was = as_shown == shown.judgement and self._bash.cwd == shown.cwd
        if (
            latest
            and ran_out_of_time
            and is_as_it_was
            and shown.basis["folders"] == folders_stamp(shown.effect)
        ):
            known = shown.effect, latest[1]
        # A rehearsal that only just ended in time must not now fail to.
        factor = 1 if ran_out_of_time else 2
        return self._assess(
            shown.answered, judgement, asked=not shown.rule, known=known, timeout_factor=factor
        )

    def _ask_again(
        self,
        why: str,
        request: Request,
        judgement: Judgement,
        known: tuple[Effect, Plan | None] | None = None,
    ) -> Proposal:
        self._context.emit(Notice(f"{why}, so nothing has run yet.", warning=True))
        self._announcer.proposed(request, judgement)
        return self._offer(*self._assess(request, judgement, asked=True, known=known))

    def _as_answered(
        self, request: Request, now: Proposal, plan: Plan | None, answer: Answer
    ) -> tuple[Proposal, Plan | None]:
        is_for_later = answer.choice in ("always", "project")
        if is_for_later:
            self._context.emit(
                Notice(self.judge.remember(now.judgement.grants, for_project=answer.choice == "project"))
            )
        lifts = is_for_later and not all(grant.keeps_the_sandbox for grant in now.judgement.grants)
        if request.cmd is not None and (lifts or answer.choice == "outside" or not now.effect.sandbox):
            self._trust.agree(request.cmd)
        if answer.choice == "outside":
            return replace(now, effect=replace(now.effect, sandbox=None)), plan
        if request.together:
            self._joint = JointAnswer.to(now, is_yes=True)
            return self._assess(replace(request, together=False), now.judgement, asked=True)
        return now, plan

    # 4. Start saving for undo, and choose the wall.

    def _issue(
        self, proposal: Proposal, plan: Plan | None, answer: Answer | None, reservation: contextlib.ExitStack
    ) -> Ticket | Proposal:
        request, judgement, spec = proposal.request, proposal.judgement, proposal.effect.sandbox
        try:
            if plan:
                self._aftermath.settle_jobs()
            with self._reaching.starting(proposal, answer) as reach, contextlib.ExitStack() as opening:
                if request.cmd is not None and not spec and not judgement.only_reads:
                    opening.enter_context(self.confinement.outside(request.cmd, for_good=True))
                recording = opening.enter_context(
                    self._drafting.running(request)
                    if spec and spec.is_drafted
                    else self.saving.record(proposal, plan)
                )
                wall = self._wall(proposal, recording.watch if recording else "")
                self._reaching.trace(reach, proposal, wall)
                attempt = self._aftermath.expect(proposal, wall, recording, reach)
                step = opening.pop_all()
        except NotSaved as failure:
            return self._propose(replace(request, tried=replace(request.tried, unsaved=(failure.why,))))
        except UndoDiskFull:
            tried = replace(request.tried, obstacles=(*request.tried.obstacles, Caveat(DISK_FULL)))
            return self._ask_again(
                "There was no room to save it for undo", replace(request, tried=tried), judgement
            )
        self._joint = self._joint.after(request.origin, proposal.effect.changes)
        return self._ticket(
            reservation, lambda invoke: self._holding.start(self._run(attempt, step, invoke)), request
        )

    def _wall(self, proposal: Proposal, watch: str) -> Wall | None:
        request, judgement, spec = proposal.request, proposal.judgement, proposal.effect.sandbox
        if request.cmd is None:
            return None
        if spec is None:
            return self.confinement.wall(request.cmd, judgement, None, watch)
        is_trusted = (
            proposal.effect.is_contained and not spec.is_drafted and self._is_trusted(request, judgement)
        )
        permit = self._holding.permit(request, is_trusted=is_trusted)
        hosts = self._holding.allowed_hosts(request)
        if spec.is_drafted:
            return self._drafting.wall(request.cmd, judgement, spec, permit, hosts)
        return self.confinement.wall(request.cmd, judgement, spec, watch, permit, hosts)

    def _ticket(
        self,
        reservation: contextlib.ExitStack,
        work: Callable[[Invoke | None], Result | Proposal],
        request: Request,
    ) -> Ticket:
        reserved = reservation.pop_all()

        def run(invoke: Invoke | None) -> Result | Proposal:
            with reserved:
                return self._announcer.or_result(request, lambda: work(invoke))

        return Ticket(run)

    # 5. Run, and tell what really changed.

    def _run(self, attempt: Attempt, step: contextlib.ExitStack, invoke: Invoke | None) -> Run:
        with contextlib.closing(attempt.reach):
            return (yield from self._run_and_report(attempt, step, invoke))

    def _run_and_report(self, attempt: Attempt, step: contextlib.ExitStack, invoke: Invoke | None) -> Run:
        request, call = attempt.proposal.request, attempt.proposal.request.origin.call
        put_off, wall, is_drafted = None, attempt.wall, attempt.proposal.effect.is_drafted
        with step:
            read_only = attempt.proposal.judgement.only_reads
            self._announcer.tell(request, Running(call, request.text, self._bash.cwd, read_only))
            if request.cmd is not None:
                if is_drafted:
                    self._drafting.begin(request)
                sandbox = wall.sandbox if isinstance(wall, Confined) else self.confinement.sandbox
                result, request, put_off = yield from self._holding.run(attempt, sandbox)
            else:
                assert invoke, "an action that is not a command needs `invoke`"
                result = run_tool(self._context, request, invoke)
            attempt = self._aftermath.follow(attempt, result, step)
            if is_drafted and isinstance(wall, Confined):
                missed = [] if put_off else self._aftermath.missed(wall, result)
                self._drafting.report(request, missed, result)
        goes_on = any(job.running for job in self._bash.jobs[attempt.jobs :])
        beyond = self._reaching.observe(attempt.reach, goes_on=goes_on)
        if put_off and is_drafted and not result.changed_nothing:  # a draft has no undo of its own
            add_news(result, [Caveat("news.unanswered"), Caveat("advice.unanswered")], self._context)
            put_off = None
        elif put_off and not self._aftermath.roll_back(attempt, result, "Its question was put off"):
            put_off = None
        tried = None if put_off or is_drafted else self._aftermath.roll_back_if_stopped(attempt, result)
        if not (put_off or tried):
            self._aftermath.report(attempt, result)
        number = attempt.recording.step if attempt.recording else None
        self._reaching.report(attempt.reach, beyond, result, number)  # no rollback takes that back
        if put_off:
            self._waiting.add(put_off)
            return put_off
        if tried:
            tried = replace(tried, answers=request.tried.answers)
            return self._propose(replace(request, tried=tried, outdated=0))
        if request.cmd and not is_drafted:
            self._drafting.note_real_run()
        return self._announcer.result(request, result)

    # What needs no approval.

    def judgement(self, cmd: str) -> Judgement:
        return self.judge.command(cmd)

    def preview(self, cmd: str, unasked: bool = False) -> Effect:
        return self._forecaster.preview(cmd, self.judge.command(cmd), unasked=unasked)

    def why_no_preview(self) -> str | None:
        return self._forecaster.why_no_preview()

    def look(self, cmd: str) -> str | None:
        with self._context.reserve(), contextlib.suppress(FolderGoneError):
            judgement = self.judge.command(cmd)
            if judgement.only_reads and not self._holding.question:
                spec = self.confinement.once_approved(cmd, judgement, by_rule=True, tries=0)
                return run_quietly(self._context, cmd, self.confinement.wall(cmd, judgement, spec))
        return None

    def run_own(self, cmd: str, watcher: Watcher, conversation: str = "") -> Completed:
        self._holding.give_up()
        self._drafting.warn_of_own_command(conversation)
        judgement = self.judge.command(cmd)
        self.saving.note_own(cmd, judgement, conversation)
        return run_as_user(self._context, cmd, judgement, watcher)

    # What it keeps.

    @property
    def grants(self) -> Grants:
        return self.judge.grants

    def undo_store(self) -> UndoStore:
        if not self._holding.question:  # while a command runs, its step has those changes
            self._context.if_idle(self._aftermath.settle_jobs)
        return self.saving.store

    def drafts(self) -> DraftStore:
        return self._drafting.store

    def why_no_draft(self) -> str | None:
        return self._drafting.problem

    def add_folder(self, written: str, for_project: bool) -> str:
        grant = path_grant(folder_to_add(written, self._bash.cwd))
        return self.judge.remember((grant,), for_project=for_project)

    def expect_changes(self) -> None:
        confines = self._settings.approve in CONFINING_MODES
        self.saving.get_ready(self.confinement.guards.listing(self.workspace).look if confines else None)

    def close(self) -> None:
        self._holding.give_up()
        self.saving.stop_getting_ready()
        self.confinement.close()
        self._drafting.close()
        self._aftermath.settle_jobs(is_last=True)
        self.saving.close()


def _asks_for_more(shown: Proposal, answer: Answer) -> Request | None:
    request = shown.answered
    if answer.choice == "preview" and shown.can_preview:
        factor = _LONGER_PREVIEW if shown.effect.previewed else 1
        return replace(request, timeout_factor=max(request.timeout_factor, 1) * factor)
    if answer.choice == "outside" and shown.effect.applies:
        return replace(request, beside_draft=True)
    if answer.choice == "together" and request.following:
        return replace(request, together=True)
    return None


def _as_one(cmd: str, judgement: Judgement, others: list[tuple[Queued, Judgement]]) -> tuple[str, Judgement]:
    """One script and one judgement for several calls, so that they can be rehearsed together."""
    script = "\n".join(
        f"eval {shlex.quote(each)}" for each in (cmd, *(call.action.text for call, _ in others))
    )
    beyond = (*judgement.beyond_files, *(what for _, other in others for what in other.beyond_files))
    return script, replace(judgement, verdict=Verdict.CONFIRM, beyond_files=beyond)
