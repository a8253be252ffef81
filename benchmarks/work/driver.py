"""bash-agent on the stage: reads commands from stdin, and prints a `Step` for each."""

import json
import os
import subprocess
import sys
import threading
import time
from dataclasses import asdict, dataclass, field
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from bash_agent import Answer, Settings, paths
from bash_agent.app.session import Session
from bash_agent.gate.question import Question
from bash_agent.wording.caveats import say_incomplete
from bash_agent.wording.effects import sentences

INDEX_PORT = 3141
INDEX_FOLDER = ".index"
"""In the home folder. It is served on the stage's own loopback, to pip and npm."""


@dataclass
class Step:
    cmd: str
    exit_code: int | None = None
    output: str = ""
    notes: str = ""
    seconds: float = 0
    questions: list[str] = field(default_factory=list)
    outside: list[str] = field(default_factory=list)
    """The paths beyond the workspace that changed while it ran."""
    incomplete: str = ""
    """Why its preview does not tell the whole story."""
    foreseen: int = 0
    """How many changes its preview lists."""


def _outside(session: Session) -> dict[str, tuple[int, ...]]:
    """All that is writable on the stage, but for the workspace and bash-agent's own folders."""
    own = (session.workspace, session.bash.scratch, paths.data_dir(), paths.cache_dir())
    skipped = {"/proc", "/dev", *map(str, own)}
    found = {}
    for folder, folders, files in os.walk("/"):
        folders[:] = [
            name
            for name in folders
            if (path := os.path.join(folder, name)) not in skipped
            and not os.statvfs(folder if os.path.islink(path) else path).f_flag & os.ST_RDONLY
        ]
        for path in (os.path.join(folder, name) for name in files):
            status = os.lstat(path)
            found[path] = (status.st_mode, status.st_size, status.st_mtime_ns)
    return found


class Driver:
    """A user who says yes, and never `always`, which would hide later questions."""

    def __init__(self, mode: str) -> None:
        self.session = Session(Settings(approve=mode, timeout=120), ask=self._approve)
        self._draft = ""

    def _approve(self, question: Question) -> Answer:
        proposal = question.proposal
        caveats = sentences(proposal.effect.remarks, proposal.effect)
        if proposal.request.tried.times:
            caveats.append("asked after a rollback")
        self._step.questions.append(
            "; ".join([f"{'held' if proposal.is_held else question.verdict}: {question.reason}", *caveats])
        )
        return Answer(question.approvals[0])

    def gated(self, cmd: str) -> Step:
        step = self._step = Step(cmd)
        before, started = _outside(self.session), time.monotonic()
        result = self.session.execute(cmd)
        self._draft = result.draft or self._draft
        step.seconds, after = time.monotonic() - started, _outside(self.session)
        step.exit_code, step.output = result.exit_code, result.error or result.stdout + result.stderr
        step.notes = " ".join([*result.notes, result.changes or ""]).strip()
        step.outside = sorted({path for path, _ in before.items() ^ after.items()})
        return step

    def reviewed(self, _cmd: str) -> Step:
        """The question at the end of a drafted task."""
        drafts, step, started = self.session.drafts, Step("(the draft)"), time.monotonic()
        if self._draft and not drafts.summary(self._draft).ending and drafts.read(self._draft).changes:
            step.questions.append("Apply it?")
            step.exit_code = int(not drafts.apply(self._draft).is_all)
        step.seconds = time.monotonic() - started
        return step

    def bare(self, cmd: str) -> Step:
        started = time.monotonic()
        done = subprocess.run(["bash", "-c", cmd], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return Step(cmd, done.returncode, done.stdout + done.stderr, seconds=time.monotonic() - started)

    def previewed(self, cmd: str) -> Step:
        started = time.monotonic()
        effect = self.session.preview(cmd)
        return Step(
            cmd,
            effect.exit_code,
            seconds=time.monotonic() - started,
            incomplete=say_incomplete(effect.incomplete, effect.workspace),
            foreseen=len(effect.changes),
        )


def main() -> None:
    order = json.load(sys.stdin)
    handler = partial(SimpleHTTPRequestHandler, directory=Path.home() / INDEX_FOLDER)
    index = ThreadingHTTPServer(("127.0.0.1", INDEX_PORT), handler)
    threading.Thread(target=index.serve_forever, daemon=True).start()
    driver = Driver(order["mode"])
    with driver.session:
        steps = [getattr(driver, how)(cmd) for how, cmd in order["commands"]]
    json.dump([*map(asdict, steps)], sys.stdout)


if __name__ == "__main__":
    main()
