"""`bash-agent doctor`: each part is tried for real, and each failure comes with its fix."""

import os
import shutil
import subprocess
import sys
import textwrap
from argparse import Namespace
from typing import NamedTuple

from bash_agent import startup
from bash_agent.app.session import Session
from bash_agent.cancel import Cancel
from bash_agent.commands.model_check import check_model
from bash_agent.commands.system_fixes import Fix, as_root, fixes_for, os_release
from bash_agent.config.values import Config
from bash_agent.core import Verdict
from bash_agent.errors import AgentError, ExitCode, UsageError
from bash_agent.events import Event, Notice
from bash_agent.frontend.screen_session import Frontend
from bash_agent.frontend.settings import load_with_notices, with_endpoint
from bash_agent.gate.local import LocalGate
from bash_agent.model.embedded import runtime
from bash_agent.paths import data_dir, write_private
from bash_agent.sandbox.recording.support import why_no_recording
from bash_agent.sandbox.system import missing_features, weaknesses
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.text import harmless

_TEXT_COLUMN = 20


class _Report:
    exit_code = ExitCode.OK

    def line(self, state: str, part: str, text: str) -> None:
        if state == "FAIL":
            self.exit_code = self.exit_code or ExitCode.FAILURE
        first, *fixes = harmless(text).split("\n")
        rows, room = [first], shutil.get_terminal_size().columns - _TEXT_COLUMN
        if sys.stdout.isatty() and len(first) > room > 0:
            rows = textwrap.wrap(first, room, break_long_words=False, break_on_hyphens=False)
        finding = f"{state:<6}{part}".ljust(_TEXT_COLUMN) + ("\n" + " " * _TEXT_COLUMN).join(rows)
        print(finding, *fixes, sep="\n  ", flush=True)

    def fail(self, part: str, error: AgentError) -> None:
        self.exit_code = self.exit_code or error.exit_code
        self.line("FAIL", part, str(error))

    def on_event(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.line("warn" if event.warning else "", "endpoint", event.text)


def main(args: Namespace) -> int:
    report, cancel = _Report(), Cancel()
    cancel.listen_for_signals()
    startup.imports_done()
    if args.fix:
        return _fix(args, cancel)
    try:
        loaded = load_with_notices(args)
        report.line("ok", "config", "valid")
    except AgentError as error:
        report.fail("config", error)
        return report.exit_code
    try:
        _check_shell(report, loaded.settings)
    except AgentError as error:
        report.fail("shell", error)
    try:
        write_private(probe := data_dir() / "doctor", b"")
        probe.unlink()
        report.line("ok", "data", str(data_dir()))
    except OSError as error:
        report.fail("data", AgentError(f"Cannot write to {data_dir()}: {error.strerror}. Set XDG_DATA_HOME."))
    try:
        runtime.check()
        report.line("ok", "embedded", "llama.cpp loads")
    except AgentError as error:
        report.line("warn", "embedded", str(error))
    try:
        for finding in check_model(with_endpoint(loaded), report.on_event, cancel):
            report.line(*finding)
    except AgentError as error:
        report.fail("endpoint", error)
    return report.exit_code


def _check_shell(report: _Report, settings: Config) -> None:
    with Session(settings) as session:
        bash = session.bash
        verdict = session.judge("echo 'a' | sort").verdict
        report.line("ok", "shell", f"bash {bash.version} on {bash.system} ({bash.target.name})")
        report.line(
            "ok" if verdict is Verdict.READ_ONLY else "warn", "guard", f"a plain pipeline is judged {verdict}"
        )
        if failure := session.gate.why_no_preview():
            report.line("warn", "preview", failure)
        else:
            report.line("ok", "preview", "commands can be rehearsed")
        if bash.target.remote or not isinstance(gate := session.gate, LocalGate):
            return
        if missing_part := why_no_recording():
            report.line("warn", "undo", f"Only a snapshot serves outside the sandbox, as {missing_part}.")
        else:
            report.line("ok", "undo", "what commands change is recorded, in any folder")
        confinement = gate.confinement
        if failure := confinement.problem:
            report.line("warn", "sandbox", failure)
        else:
            report.line("ok", "sandbox", "--sandbox, --approve safe and --approve auto work")
            for weakness in weaknesses():
                report.line("warn", "sandbox", weakness.text)
            no_draft = gate.why_no_draft()
            report.line("warn" if no_draft else "ok", "drafts", no_draft or "--approve draft and /plan work")
        if confinement.read_only:
            report.line("ok", "kernel wall", "read-only commands cannot write")
        else:
            report.line(
                "warn", "kernel wall", "There is no Landlock (Linux 5.13 or later). Prefer --approve ask."
            )


class _Missing(NamedTuple):
    kind: str
    text: str
    blocks: bool


def _find_missing() -> list[_Missing]:
    found = [_Missing(each.kind, each.problem or each.text, each.blocks) for each in missing_features()]
    try:
        runtime.check()
    except runtime.NoOpenMP as error:
        found.append(_Missing("libgomp", error.problem, blocks=True))
    except AgentError as error:
        found.append(_Missing("llama.cpp", str(error), blocks=True))
    return found


def _fix(args: Namespace, cancel: Cancel) -> int:
    """`--fix`: show the commands that this system needs, and run them after a yes."""
    if args.flags.get("target", "local") != "local":
        raise UsageError("--fix changes only the machine that it runs on. Run it on the target itself.")
    terminal, sudo, release = Terminal.find(), as_root(), os_release()
    # The commands must be where the question is, even if stdout goes to a file.
    with Frontend(sys.stderr if terminal else sys.stdout, terminal, cancel) as frontend:
        screen = frontend.screen
        tried: set[str] = set()
        # One fix can uncover the next: only an installed bubblewrap can be found to be refused.
        while True:
            missing = _find_missing()
            kinds = {missing_part.kind for missing_part in missing} - tried
            fixes = fixes_for(kinds, release, sudo or "")
            _show_fixes(screen, fixes)
            if not any(fix.lines for fix in fixes):
                return _conclude(screen, missing, has_run=bool(tried))
            if sudo is None:
                screen.say("Nothing was run: there is no sudo or doas here. Run these as root.", "")
                return ExitCode.FAILURE
            if not (terminal and frontend.asker):
                screen.say("Nothing was run: there is no terminal to ask on. You can run these yourself.", "")
                return ExitCode.DECLINED
            if not frontend.asker.confirm("Run these commands as root?"):
                screen.say("They were not run.", "")
                return ExitCode.DECLINED
            _run_fixes(fixes, terminal, cancel)
            tried |= kinds
            screen.print("\nChecking again.", "dim")


def _show_fixes(screen: Screen, fixes: list[Fix]) -> None:
    for fix in fixes:
        screen.say(fix.allows, "")
        screen.print("")
        # With no prompt sign or indent, so that they can be pasted into a shell.
        for line in fix.lines:
            screen.print(line.text, "bold", end="\n\n" if line is fix.lines[-1] else "\n")


def _run_fixes(fixes: list[Fix], terminal: Terminal, cancel: Cancel) -> None:
    # After a plain `su`, root's PATH lacks the folders that dpkg and apparmor_parser need.
    environment = {**os.environ, "PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"}
    for line in (line for fix in fixes for line in fix.lines):
        code = subprocess.call(
            ["/bin/sh", "-c", line.text], stdin=terminal.descriptor, cwd="/", env=environment, umask=0o022
        )
        cancel.check()
        if code and not line.may_fail:
            command = line.text.partition("\n")[0]
            raise AgentError(f"This failed with exit code {code}, so nothing more was run:\n{command}")


def _conclude(screen: Screen, missing: list[_Missing], *, has_run: bool) -> ExitCode:
    for missing_part in missing:
        screen.say(missing_part.text, "yellow")
    if any(missing_part.blocks for missing_part in missing):
        screen.say("--fix can do no more about that. The guard and undo work all the same.", "")
        return ExitCode.FAILURE
    outcome = "Fixed." if has_run else "There is nothing to fix."
    screen.say(f"{outcome} bash-agent doctor checks the rest of the setup.", "")
    return ExitCode.OK
