"""A bash whose state carries from one command to the next.

Every command gets a fresh process, which is handed the last one's state. So `exit`, a crash or a
time-out loses no earlier state, and a sandbox or another machine is only another way to start it.
"""

import contextlib
import dataclasses
import itertools
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar, cast

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.core import DEFAULT_OUTPUT_BYTES
from bash_agent.errors import AgentError
from bash_agent.shell import job_builtins, scripts, unvouched
from bash_agent.shell.capture import NO_MASKS, Capture, Masks, OutputFile
from bash_agent.shell.interfaces import Stream, Wall, Watcher
from bash_agent.shell.jobs import Job
from bash_agent.shell.process import FarTerminal, Process, Pty, Sink
from bash_agent.shell.reports import Report, read_state
from bash_agent.shell.state import ShellState, path_word
from bash_agent.shell.targets import TargetError, parse_target, unreachable
from bash_agent.shell.unvouched import vetted

Ending = Literal["ran", "timeout", "interrupted", "unknown"]
_Outcome = TypeVar("_Outcome")
Pausing = Generator[None, bool, _Outcome]
"""A run that can pause. It is sent whether to go on, or else is interrupted."""

# A program that starts the editor fails with "command not found" and this name, which tells the model why.
_NO_EDITOR = "no-editor-here--give-the-text-as-an-option-or-a-file"
_NO_PAGER_OR_EDITOR = {
    **dict.fromkeys(["PAGER", "GIT_PAGER", "MANPAGER", "SYSTEMD_PAGER"], "cat"),
    **dict.fromkeys(["EDITOR", "VISUAL", "GIT_EDITOR"], _NO_EDITOR),
    # Or `git status` would rewrite the index.
    "GIT_OPTIONAL_LOCKS": "0",
}
_DESCRIBE_SYSTEM = """
(. /etc/os-release && echo "$PRETTY_NAME") 2>/dev/null || echo "$OSTYPE"; echo "${BASH_VERSION%%(*}"
"""
_NOT_UTF8 = (
    "The output is not UTF-8: U+FFFD stands for the bytes that could not be read. Do not write that text "
    "back; if you know the encoding, read it through iconv."
)
_MOVED_TO_BACKGROUND = (
    "A key moved it there before it had finished. A folder or variable that it sets will not carry over."
)
_SILENCE_SECONDS = 3
_JOB_GRACE_SECONDS = 0.15
_KEPT_OUTPUT_FILES = 10


@dataclass(frozen=True)
class Completed:
    stdout: str
    stderr: str
    exit_code: int | None
    """124 after a time-out, 130 after an interrupt, None if the outcome is unknown or it still runs."""
    cwd: str
    status: Ending = "ran"
    notes: tuple[str, ...] = ()
    """What else the reader should know, such as a job left running."""
    advice: tuple[str, ...] = ()
    """What only a model needs to be told."""


class FolderGoneError(AgentError):
    """The current folder cannot be entered. The command did not run, and the shell has moved up."""


class Bash:
    """Runs whatever it is given, with no guard. Not for use from two threads at once."""

    def __init__(
        self,
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        target: str = "local",
        attended: bool = False,
        keep_jobs: bool = False,
    ) -> None:
        self.target = parse_target(target)
        self.jobs: list[Job] = []
        self.system = self.version = ""
        """The target's OS and bash version, known once `state` has been read."""
        self.first_folder = os.fspath(cwd or "") if self.target.remote else os.path.abspath(cwd or ".")
        self.environment = dict(os.environ if env is None else env)
        self._attended, self._keeps_jobs = attended, keep_jobs and not self.target.remote
        self._state: ShellState | None = None
        self.on_disk = Wall().on_disk
        """Maps a path to the disk as the wall did under which the current folder was entered."""
        self._file_numbers = itertools.count(1)

    def __enter__(self) -> "Bash":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def scratch(self) -> Path:
        """A private folder that `close` removes."""
        folder = Path(tempfile.mkdtemp(prefix="bash-agent-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    @property
    def state(self) -> ShellState:
        if self._state is None:
            enter = f"cd -- {path_word(self.first_folder)} && unset OLDPWD" if self.first_folder else ":"
            result = _finish(self._run(_DESCRIBE_SYSTEM, enter, Wall(), 30, Watcher(), Cancel()))
            if self._state is None or result is None:
                where = self.first_folder or "its first folder"
                raise TargetError(f"bash on {self.target.name} could not start in {where}.")
            self.system, self.version = result.stdout.splitlines()[-2:]
            if self.target.remote and self._attended and (kind := self.environment.get("TERM")):
                self._state = self._state.exporting({"TERM": kind})  # as `ssh -t` passes it on
        return self._state

    @state.setter
    def state(self, state: ShellState) -> None:
        self._state = state

    @property
    def cwd(self) -> str:
        return self.state.cwd

    def state_for_commands(self) -> ShellState:
        """The state with pagers and editors turned off, as `run` would start a command."""
        return self._with_jobs(self.state.exporting(_NO_PAGER_OR_EDITOR))

    def _with_jobs(self, state: ShellState) -> ShellState:
        if not self.jobs or self.target.remote:
            return state
        return dataclasses.replace(state, functions=job_builtins.functions(self.jobs) | state.functions)

    def run(
        self,
        cmd: str,
        *,
        timeout: float | None = None,
        wall: Wall | None = None,
        watcher: Watcher | None = None,
        cancel: Cancel | None = None,
        masks: Masks = NO_MASKS,
        output_bytes: int = DEFAULT_OUTPUT_BYTES,
    ) -> Completed:
        """Run `cmd`. Raises `FolderGoneError` or `TargetError` only if it did not start.

        `masks` hides secrets in the result, and in the files that hold long or background output.
        """
        return _finish(self.start(cmd, timeout, wall, watcher, cancel, masks, output_bytes))

    def start(
        self,
        cmd: str,
        timeout: float | None,
        wall: Wall | None,
        watcher: Watcher | None,
        cancel: Cancel | None,
        masks: Masks,
        output_bytes: int,
        must_pause: Callable[[], bool] = lambda: False,
        lent: Mapping[str, str] | None = None,
    ) -> Pausing[Completed]:
        """As `run`, but it yields whenever `must_pause`. The watcher and the time limit rest meanwhile.

        `lent` are variables for this command only.
        """
        if "\0" in cmd:
            raise AgentError("A command cannot hold a NUL character.")
        wall, watcher, before = wall or Wall(), watcher or Watcher(), self.state
        temporary = {
            **({} if watcher.full_screen else _NO_PAGER_OR_EDITOR),
            **wall.variables(cmd),
            **(lent or {}),
        }
        result = yield from self._run(
            cmd,
            self._with_jobs(before.exporting(temporary)),
            wall,
            timeout,
            watcher,
            cancel or Cancel(),
            masks,
            output_bytes,
            must_pause,
        )
        if result is None:
            raise self._leave_lost_folder()
        # These were for this command only, so their earlier values come back, unless it set them itself.
        for name, value in temporary.items():
            if self.state is not before and self.state.value(name) == value:
                self.state.variables.pop(name, None)
                if name in before.variables:
                    self.state.variables[name] = before.variables[name]
        self.state = unvouched.marked(before, self.state, is_confined=wall.is_sandbox)
        return result

    def check_folder(self) -> None:
        """Raise now the `FolderGoneError` that `run` would."""
        if self._folder_is_gone():
            raise self._leave_lost_folder()

    def stop_jobs(self) -> None:
        """Other than kept ones. All are told first, so that they end side by side."""
        for wait in (False, True):
            for job in self.jobs:
                if not job.is_kept:
                    job.stop(wait=wait)

    def close(self) -> None:
        """End background jobs, other than kept ones, and remove their logs."""
        self.stop_jobs()
        self.target.close()
        if scratch := self.__dict__.pop("scratch", None):
            shutil.rmtree(scratch, ignore_errors=True)

    def _folder_is_gone(self) -> bool:
        return not (self.target.remote or os.path.isdir(self.cwd) or os.path.isdir(self.on_disk(self.cwd)))

    def _leave_lost_folder(self) -> FolderGoneError:
        lost = self.state
        for parent in Path(lost.cwd).parents:
            moved = dataclasses.replace(lost, cwd=str(parent))
            if _finish(self._run(":", moved, Wall(), 30, Watcher(), Cancel())):
                self.state = dataclasses.replace(self.state, unvouched=lost.unvouched)
                break
        return FolderGoneError(
            f"The current folder {lost.cwd} is gone, so nothing ran. The shell is now in {self.cwd}."
        )

    def _new_terminal(self, keyboard: int) -> Pty | None:
        if not self.target.remote:
            return Pty()
        return FarTerminal.open(self.target, self.environment, keyboard)

    def _start(self, cmd: str, setup: ShellState | str, wall: Wall, watcher: Watcher, nonce: str) -> Process:
        first, remote = self._state is None, self.target.remote
        if remote:
            self.target.connect(self.scratch, self.environment, self._attended)
        pty = None if watcher.keyboard is None else self._new_terminal(watcher.keyboard)
        if pty:
            streams = "<&7 >&7 2>&7 7>&-" if watcher.full_screen else "<&7 7>&-"
        else:
            streams = "</dev/null" if watcher.keyboard is None else ""
        copies = {} if isinstance(setup, str) else setup.copies()
        script = setup if isinstance(setup, str) else setup.script(copies)
        payload = scripts.payload(
            nonce=nonce,
            setup=os.fsencode(f"exec {streams}\n{script}"),
            copies=copies,
            cmd=cmd.encode(errors="surrogateescape"),
            tty=pty.name if pty else "",
            prefix=() if first else wall.prefix(self.cwd),
            inherit=first,
        )
        # Without SHELL, bash looks the user up, which on some systems asks a server.
        bare = {"PATH": self.environment.get("PATH", os.defpath), "SHELL": "/bin/sh"}
        env = self.environment if first or remote else bare
        process = Process(self.target, env, wall, nonce, pty)
        process.send(payload)
        return process

    def _run(
        self,
        cmd: str,
        setup: ShellState | str,
        wall: Wall,
        timeout: float | None,
        watcher: Watcher,
        cancel: Cancel,
        masks: Masks = NO_MASKS,
        output_bytes: int = DEFAULT_OUTPUT_BYTES,
        must_pause: Callable[[], bool] = lambda: False,
    ) -> Pausing[Completed | None]:
        """None if `setup` could not enter the folder."""
        cancel.check()
        nonce = os.urandom(12).hex()
        captures = {"stdout": Capture(masks, output_bytes), "stderr": Capture(masks, output_bytes)}
        if watcher.full_screen:
            captures["tty"] = captures["stdout"]

        def sink(stream: Stream, data: bytes) -> None:
            if stream in captures:
                captures[stream].write(data)
            watcher.output(stream, data)

        process = self._start(cmd, setup, wall, watcher, nonce)
        notes = []
        try:
            with contextlib.ExitStack() as watching:
                status = yield from _follow(process, sink, watcher, watching, timeout, cancel, must_pause)
                if status in ("timeout", "interrupted"):
                    process.interrupt(sink)
                if status != "ran":
                    process.stop(sink)
                leaves_job = status == "ran" and not process.pump_until(
                    lambda: process.finished, _JOB_GRACE_SECONDS, sink
                )
                moved = leaves_job and not process.exited
                # A job that was quick is told of too, unless the command itself has killed it.
                was_quick = status == "ran" and any(
                    code < 128 for code in process.background.exit_codes.values()
                )
                if leaves_job and self._keeps_jobs and not wall.is_sandbox:
                    process.keep()
                if not (leaves_job or was_quick):
                    process.close(sink)
        except BaseException:
            process.stop(lambda *_: None)
            process.close(lambda *_: None)
            raise
        reports, reported = dict(process.reports), process.reported_status
        exit_code: int | None = process.exit_code()
        if leaves_job:
            notes.append(self._about(self._start_job(cmd, process, masks, moved=moved)))
        elif was_quick:
            self._start_job(cmd, process, masks, moved=False).wait()
        if Report.NO_FOLDER in reports:
            return None
        new_file = None if self.target.remote else self.new_output_file
        stdout, stderr = captures["stdout"].text(new_file), captures["stderr"].text(new_file)
        if moved:
            return Completed(stdout, stderr, None, self.cwd, status, tuple(notes), (_MOVED_TO_BACKGROUND,))
        if Report.STARTED not in reports and status == "ran":
            self.target.close()
            raise unreachable(self.target, stderr)
        before = self._state
        self._state = read_state(bytes(reports.get(Report.STATE, b"")), nonce, before) or before
        if self._state is None:
            return None
        for name in [name for name, source in self._state.functions.items() if job_builtins.MARK in source]:
            del self._state.functions[name]
        if before and wall.is_sandbox:
            self._state = vetted(before, self._state)
        if before and before.cwd != self.cwd:
            self.on_disk = wall.on_disk
        if status == "ran" and reported is None and self.target.remote:
            self.target.close()
            status = "unknown"
        if status != "ran":
            exit_code, note = self._early_ending(status, timeout, cancel)
            notes.append(note)
        advice = () if all(capture.is_utf8 for capture in captures.values()) else (_NOT_UTF8,)
        if self._folder_is_gone():
            notes.append(f"The current folder {self.cwd} is gone.")
        return Completed(stdout, stderr, exit_code, self.cwd, status, tuple(notes), advice)

    def _early_ending(self, status: Ending, timeout: float | None, cancel: Cancel) -> tuple[int | None, str]:
        if status == "timeout":
            return 124, f"Stopped at the time limit of {timeout:g} s."
        if status == "interrupted":
            return 130, "Interrupted by the user."
        cause = (
            "bash-agent was ended" if cancel.exit_signal else f"The connection to {self.target.name} dropped"
        )
        return None, f"{cause} while this command ran, so its outcome is unknown."

    def new_output_file(self) -> Path:
        number = next(self._file_numbers)
        (self.scratch / f"output-{number - _KEPT_OUTPUT_FILES}.txt").unlink(missing_ok=True)
        return self.scratch / f"output-{number}.txt"

    def _start_job(self, cmd: str, process: Process, masks: Masks, *, moved: bool) -> Job:
        number = len(self.jobs) + 1
        log = OutputFile(self.scratch / f"job-{number}.log", masks)
        self.jobs.append(job := Job(number, cmd, process, log, masks, moved=moved))
        return job

    def _about(self, job: Job) -> str:
        where = " on the local machine" if self.target.remote else ""
        pids = job.parts or [job.pid]
        named = f" (PID {', '.join(map(str, pids))})" if job.pid and not self.target.remote else ""
        return f"Background job {job.number}{named} is running; its output goes to {job.log_path}{where}."


def _finish(run: Pausing[_Outcome]) -> _Outcome:
    try:
        next(run)
    except StopIteration as end:
        return cast(_Outcome, end.value)
    raise AssertionError("nothing asked it to pause")


def _follow(
    process: Process,
    sink: Sink,
    watcher: Watcher,
    watching: contextlib.ExitStack,
    timeout: float | None,
    cancel: Cancel,
    must_pause: Callable[[], bool],
) -> Pausing[Ending]:
    """The watcher is left entered in `watching`."""

    def watch() -> int | None:
        keys = watcher.begin(process.pty.listening if process.pty else None)
        watching.enter_context(watcher)
        return keys

    keys, hinted = watch(), False
    started = active = time.monotonic()
    while not (process.exited or watcher.wants_background()):
        if must_pause() and not cancel.requested:
            process.pump(0, sink)
            watching.close()
            used = time.monotonic() - started
            goes_on = yield
            keys, started, active = watch(), time.monotonic() - used, time.monotonic()
            if not goes_on:
                return "interrupted"
        watcher.tick()
        if process.pty and watcher.keyboard is not None:
            process.pty.fit(watcher.keyboard)
        if cancel.requested:
            return "unknown" if cancel.exit_signal else "interrupted"
        if timeout is not None and time.monotonic() - started > timeout:
            return "timeout"
        if process.pump(POLL_SECONDS, sink, keys):
            active = time.monotonic()
        elif not hinted and time.monotonic() - active > _SILENCE_SECONDS:
            hinted = True
            watcher.silent()
    return "ran"
