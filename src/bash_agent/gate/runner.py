"""Carrying out an action that has its approval, and keeping secrets out of what comes back."""

import time
from collections.abc import Collection

from bash_agent.cancel import Cancel
from bash_agent.config.values import Config
from bash_agent.events import Result
from bash_agent.gate.invoke import Invoke, ToolReturn
from bash_agent.gate.judge import Judge
from bash_agent.policy.job_references import with_jobs
from bash_agent.policy.secrets import Masker
from bash_agent.policy.withheld import withheld_note
from bash_agent.shell.bash import Bash
from bash_agent.shell.capture import Capture
from bash_agent.shell.wall import Wall
from bash_agent.shell.watcher import Watcher

UNATTENDED_TIMEOUT = 120
_LOOK_SECONDS = 1.5


def with_earlier_jobs(cmd: str, bash: Bash) -> str:
    jobs = {job.number: (job.cmd, job.processes()) for job in bash.jobs if job.running}
    latest = jobs.get(len(bash.jobs), ("", []))[1]
    return with_jobs(cmd, jobs, latest[0] if latest else None)


class Runner:
    def __init__(
        self,
        bash: Bash,
        settings: Config,
        judge: Judge,
        masker: Masker,
        withheld: Collection[str],
        watcher: Watcher,
        cancel: Cancel,
    ) -> None:
        """`withheld` names the variables that commands are not given."""
        self._bash, self._settings, self._judge, self._masker = bash, settings, judge, masker
        self._withheld, self._watcher, self._cancel = withheld, watcher, cancel

    def command(self, call_id: str, cmd: str, wall: Wall | None) -> Result:
        timeout = self._settings.timeout or (UNATTENDED_TIMEOUT if self._watcher.keyboard is None else None)
        masks, started = self._masker.noting(), time.monotonic()
        ran = self._bash.run(
            with_earlier_jobs(cmd, self._bash),
            timeout=timeout,
            wall=wall,
            watcher=self._watcher,
            cancel=self._cancel,
            masks=masks,
        )
        seconds = time.monotonic() - started
        # The command may have printed a secret that it only now put into a variable.
        self._judge.learn_secrets()
        stdout, stderr = masks.mask(ran.stdout), masks.mask(ran.stderr)
        notes = [*ran.notes, masks.note(), withheld_note(self._still_withheld(), cmd, stdout, stderr)]
        return Result(
            call_id, ran.status, ran.exit_code, stdout, stderr, ran.cwd, [*filter(None, notes)], None, seconds
        )

    def _still_withheld(self) -> list[str]:
        if self._bash.target.remote:  # no variable at all goes there
            return []
        return [name for name in self._withheld if not self._bash.state.value(name)]

    def tool(self, call_id: str, invoke: Invoke) -> Result:
        masks, started = self._masker.noting(), time.monotonic()
        outcome = invoke()
        if isinstance(outcome, str):
            output = masks.mask(outcome)
            outcome = ToolReturn("ran", 0, output)
        else:
            capture = Capture(masks)
            capture.write(outcome.text.encode(errors="replace"))
            output = capture.text(None if self._bash.target.remote else self._bash.new_output_file)
            self._watcher.begin(None)
            with self._watcher:
                self._watcher.output("stdout", output.encode())
        notes, seconds = [*filter(None, [outcome.note, masks.note()])], time.monotonic() - started
        return Result(
            call_id, outcome.status, outcome.exit_code, output, "", self._bash.cwd, notes, seconds=seconds
        )

    def quietly(self, cmd: str, wall: Wall | None) -> str | None:
        """Stdout, or None unless the command succeeds soon. The shell's state stays as it was."""
        state = self._bash.state
        ran = self._bash.run(cmd, timeout=_LOOK_SECONDS, wall=wall, cancel=self._cancel, masks=self._masker)
        self._bash.state = state
        return ran.stdout if ran.exit_code == 0 else None
