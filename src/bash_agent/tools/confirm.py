"""The one gate that every command passes: judge, preview, ask, save for undo, run."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from bash_agent import events
from bash_agent.cancel import Cancel
from bash_agent.config.settings import Settings
from bash_agent.effects.undo import UndoError
from bash_agent.errors import AgentError, Interrupted
from bash_agent.events import Decision, Emit, Notice, Proposed, Result, Running, Status
from bash_agent.paths import config_dir
from bash_agent.policy.grants import Grants
from bash_agent.policy.guard import Guard
from bash_agent.policy.secrets import Masker
from bash_agent.policy.verdict import Judgement, ShellFacts, Verdict
from bash_agent.shell.bash import Bash, FolderGoneError
from bash_agent.shell.wall import Wall
from bash_agent.shell.watcher import Watcher
from bash_agent.tools.protection import Forecast, Protection
from bash_agent.tools.question import Answer, Ask, Question

UNATTENDED_TIMEOUT = 120
NOBODY_TO_ASK = "Declined: nobody can be asked"
EDITED = "The user edited the command to:"
NOT_STARTED = "Interrupted by the user; the command did not run."


class _NotRun(Exception):
    def __init__(self, status: Status, why: str) -> None:
        self.status, self.why = status, why


def guard_for(settings: Settings) -> tuple[Guard, Grants]:
    grants = Grants(config_dir() / "grants.json")
    rules = settings.model_dump(include={"allow", "allowlist", "deny", "strict", "injection_regex"})
    return Guard(**rules, grants=grants), grants


class ExecOnConfirm:
    """Wraps `bash` so that nothing runs without the approval its verdict needs.

    `ask` is called, and waited for, whenever a person must decide. Without it such commands are declined.
    """

    def __init__(
        self,
        bash: Bash,
        ask: Ask | None = None,
        settings: Settings | None = None,
        *,
        emit: Emit = events.ignore,
        watcher: Watcher | None = None,
        cancel: Cancel | None = None,
    ) -> None:
        self.bash = bash
        self.settings = settings = settings or Settings()
        self.guard, self.grants = guard_for(settings)
        self.masker = Masker(settings.secrets())
        self.slot: Callable[[], AbstractContextManager[Any]] = nullcontext
        """Held while a command is handled; a batch limits how many are at once."""
        self._ask, self._emit, self._watcher = ask, emit, watcher or Watcher()
        self._cancel = cancel or Cancel()
        self._lock = threading.Lock()
        workspace = Path(os.path.realpath(os.path.expanduser(settings.workspace or bash.first_folder)))
        self.protection = Protection(bash, settings, workspace, emit, self._cancel)

    def exec_bash_command(self, cmd: str) -> dict[str, Any]:
        """Run a bash command and return its stdout, stderr, exit code and the current folder."""
        return self.execute(cmd).for_model()

    def judge(self, cmd: str) -> Judgement:
        state, variables = self.bash.state, self.learn_secrets()
        variables["BASHOPTS"] = state.shell_options
        remote = self.bash.target.remote
        facts = ShellFacts(
            state.cwd, variables, state.functions, state.aliases, remote, state.active_variables
        )
        judgement = self.guard.judge(cmd, facts)
        # A reason may quote what a variable holds.
        return replace(judgement, reason=self.masker.mask(judgement.reason))

    def learn_secrets(self) -> dict[str, str]:
        """Mask the values of secret variables from now on. Returns all the variables."""
        variables = {name: variable.value for name, variable in self.bash.state.variables.items()}
        self.masker.learn(variables)
        return variables

    def execute(self, cmd: str, call_id: str = "") -> Result:
        """Every proposal gets exactly one result, also when this raises."""
        call_id, notes = call_id or os.urandom(4).hex(), []
        with self._lock, self.slot():
            self.learn_secrets()  # also starts the shell, before anything is proposed
            try:
                while isinstance(outcome := self._attempt(cmd, call_id), str):
                    cmd, notes = outcome, [f"{EDITED} {self.masker.mask(outcome)}"]
            except _NotRun as refusal:
                outcome = self._not_run(call_id, refusal.status, refusal.why)
            except FolderGoneError as error:
                outcome = self._not_run(call_id, "denied", str(error))
            except UndoError as error:
                outcome = self._not_run(
                    call_id, "denied", f"Not run, as it could not have been undone. {error}"
                )
            except (Interrupted, AgentError) as error:
                status: Status = "denied" if isinstance(error, AgentError) else "interrupted"
                self._emit(self._not_run(call_id, status, str(error) or NOT_STARTED))
                raise
            outcome.notes += notes
            self._emit(outcome)
            return outcome

    def _not_run(self, call_id: str, status: Status, why: str) -> Result:
        return Result(call_id, status, None, "", "", self.bash.cwd, error=why)

    def _attempt(self, cmd: str, call_id: str) -> Result | str:
        """The result, or the command as the user edited it."""
        judgement, protection = self.judge(cmd), self.protection
        self._emit(Proposed(call_id, cmd, judgement.verdict.value, judgement.reason))
        self.bash.check_folder()
        if judgement.verdict is Verdict.DENIED:
            raise _NotRun("denied", f"Denied: {judgement.reason}.")
        rule, wall, safe_mode = (
            self._rule(judgement),
            protection.wall(judgement),
            self.settings.approve == "safe",
        )
        forecast = Forecast()
        if rule or safe_mode or self._ask:  # otherwise it is declined whatever it would do
            forecast = protection.forecast(cmd, judgement, rehearse=judgement.verdict is Verdict.CONFIRM)
        if safe_mode and not rule and (sandbox := protection.safe_wall(judgement, forecast)):
            rule, wall = "--approve safe", sandbox
        self._emit(forecast)
        if rule:
            self._emit(Decision(call_id, "yes", rule))
        else:
            answer, forecast = self._question(cmd, call_id, judgement, forecast)
            if answer.choice == "edit":
                return answer.text
        return self._run(cmd, call_id, judgement, forecast, wall)

    def _rule(self, judgement: Judgement) -> str | None:
        """What approves the command without a question, if anything does."""
        mode, verdict = self.settings.approve, judgement.verdict
        if (verdict is Verdict.READ_ONLY and mode != "ask") or (verdict is Verdict.CONFIRM and mode == "all"):
            return f"--approve {mode}"
        return "a grant" if judgement.granted and verdict is not Verdict.UNLISTED else None

    def _question(
        self, cmd: str, call_id: str, judgement: Judgement, forecast: Forecast
    ) -> tuple[Answer, Forecast]:
        """Returns an approval or an edit, and raises for anything else."""
        if self._ask is None:
            self._emit(Decision(call_id, "no", "nobody to ask"))
            raise _NotRun("declined", f"{NOBODY_TO_ASK}, and it needs approval ({judgement.reason}).")
        while True:
            unrehearsed = judgement.verdict is Verdict.UNLISTED and forecast.preview is None
            question = Question(
                cmd,
                judgement,
                forecast,
                self.bash.target.name,
                unrehearsed and not self.protection.why_no_preview(),
            )
            answer = self._ask(question)
            self._cancel.check()
            if answer.choice != "preview" or not question.can_preview:
                break
            forecast = self.protection.forecast(cmd, judgement, rehearse=True)
            self._emit(forecast)
        approved = answer.choice in question.approvals or (
            answer.choice == "edit" and bool(answer.text.strip())
        )
        self._emit(Decision(call_id, answer.choice if approved else "no", "user"))
        if not approved:
            reason = f" Their reason: {answer.text}" if answer.choice == "no" and answer.text else ""
            raise _NotRun("declined", f"The user declined this command.{reason}")
        if answer.choice == "always":
            for grant in judgement.grants:
                self.grants.add(grant)
                self._emit(Notice(f"Granted for this session: {grant.label}. See /grants."))
            if not judgement.grants:
                self._emit(
                    Notice("A command of this kind is never granted for later, so it runs just this once.")
                )
        return answer, forecast

    def _run(
        self, cmd: str, call_id: str, judgement: Judgement, forecast: Forecast, wall: Wall | None
    ) -> Result:
        timeout = self.settings.timeout or (UNATTENDED_TIMEOUT if self._watcher.keyboard is None else None)
        with self.protection.recording(self.masker.mask(cmd), forecast):
            self._emit(Running(call_id, cmd, self.bash.cwd, judgement.verdict is Verdict.READ_ONLY))
            started = time.monotonic()
            ran = self.bash.run(
                cmd, timeout=timeout, wall=wall, watcher=self._watcher, cancel=self._cancel, masks=self.masker
            )
            seconds = time.monotonic() - started
        # The command may have printed a secret that it only now put into a variable.
        self.learn_secrets()
        stdout, stderr = self.masker.mask(ran.stdout), self.masker.mask(ran.stderr)
        return Result(
            call_id, ran.status, ran.exit_code, stdout, stderr, ran.cwd, [*ran.notes], None, seconds
        )
