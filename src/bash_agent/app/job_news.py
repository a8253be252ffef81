"""Telling the user and the model, once each, that a background job has ended."""

import threading
from collections.abc import Callable

from bash_agent.events import Notice
from bash_agent.shell.bash import Bash
from bash_agent.shell.jobs import Job, JobEnd

_COMMAND_CHARS = 60
_SHOWN_LINES = 3


class JobNews:
    """Any thread may ask."""

    def __init__(self, bash: Bash, mask: Callable[[str], str]) -> None:
        self._bash, self._mask = bash, mask
        self._told: set[tuple[str, int, int]] = set()
        self._lock = threading.Lock()

    def for_user(self) -> list[Notice]:
        """The last lines only of one that has failed."""
        notices = []
        for job, end in self._take("user"):
            lines = self._mask(end.last_lines).splitlines()[-_SHOWN_LINES:] if end.exit_code else []
            text = "\n  ".join([self._sentence(job, end), *lines])
            notices.append(Notice(text, warning=bool(end.exit_code)))
        return notices

    def for_model(self) -> list[str]:
        return [
            f"{self._sentence(job, end)}\n"
            + (
                f"Its last lines:\n{self._mask(end.last_lines)}"
                if end.last_lines
                else f"Its log is {job.log_path}."
            )
            for job, end in self._take("model")
        ]

    def _take(self, listener: str) -> list[tuple[Job, JobEnd]]:
        with self._lock:
            new = [
                (job, index, end)
                for job in self._bash.jobs
                for index, end in enumerate(job.ends)
                if (listener, job.number, index) not in self._told
            ]
            self._told |= {(listener, job.number, index) for job, index, _ in new}
        return [(job, end) for job, _, end in new]

    def _sentence(self, job: Job, end: JobEnd) -> str:
        cmd = " ".join(self._mask(job.cmd).split())
        cmd = cmd if len(cmd) <= _COMMAND_CHARS else f"{cmd[: _COMMAND_CHARS - 3]}..."
        what = f"PID {end.pid} of background job {job.number}" if end.pid else f"Background job {job.number}"
        code = "" if end.exit_code is None else f" with exit code {end.exit_code}"
        rest = " Other processes of it still run." if end.goes_on else ""
        return f"{what} has ended{code}.{rest} It was: {cmd}"
