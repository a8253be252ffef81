"""Carrying out an action that has its approval, and keeping secrets out of what comes back."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from bash_agent.core import DEFAULT_OUTPUT_BYTES, Judgement, Request
from bash_agent.events import Notice, Result
from bash_agent.gate.interface import GateContext, Invoke, ToolReturn
from bash_agent.policy.job_references import with_last_job
from bash_agent.policy.secrets import withheld_note
from bash_agent.shell import unvouched
from bash_agent.shell.bash import Bash, Completed, Pausing
from bash_agent.shell.capture import Capture
from bash_agent.shell.interfaces import Wall, Watcher

_LOOK_SECONDS = 1.5


def with_earlier_jobs(cmd: str, bash: Bash) -> str:
    return with_last_job(cmd, bash.jobs[-1].pid if bash.jobs else 0)


@contextmanager
def _knowing_earlier_jobs(cmd: str, bash: Bash) -> Iterator[str]:
    """Gives the text to run. The jobs that it starts are listed under `cmd` as it was written."""
    earlier_jobs = len(bash.jobs)
    yield with_earlier_jobs(cmd, bash)
    for job in bash.jobs[earlier_jobs:]:
        job.cmd = cmd


def run_command(
    context: GateContext,
    request: Request,
    wall: Wall | None,
    must_pause: Callable[[], bool],
    lent: Mapping[str, str],
) -> Pausing[Result]:
    bash, call_id, cmd = context.bash, request.origin.call, request.text
    masks, started = context.masker.noting(), time.monotonic()
    with _knowing_earlier_jobs(cmd, bash) as text:
        ran = yield from bash.start(
            text,
            timeout=context.time_limit(request.action.timeout),
            wall=wall,
            watcher=context.watcher,
            output_bytes=request.output_bytes,
            cancel=context.cancel,
            masks=masks,
            must_pause=must_pause,
            lent=lent,
        )
    seconds = time.monotonic() - started
    # The command may have printed a secret that it only now put into a variable.
    context.learn_secrets()
    stdout, stderr = masks.mask(ran.stdout), masks.mask(ran.stderr)
    # No variable at all goes to another machine.
    withheld = [] if bash.target.remote else [name for name in context.withheld if not bash.state.value(name)]
    notes = filter(None, [*ran.notes, masks.note(), withheld_note(withheld, cmd, stdout, stderr)])
    result = Result(call_id, ran.status, ran.exit_code, stdout, stderr, ran.cwd, [*notes], None, seconds)
    result.advice += [*ran.advice, *masks.advice()]
    return result


def run_tool(context: GateContext, request: Request, invoke: Invoke) -> Result:
    bash, watcher, call_id = context.bash, context.watcher, request.origin.call
    masks, started = context.masker.noting(), time.monotonic()
    outcome = invoke()
    if isinstance(outcome, str):
        output = masks.mask(outcome)
        outcome = ToolReturn("ran", 0, output)
    else:
        capture = Capture(masks, request.output_bytes)
        capture.write(outcome.text.encode(errors="replace"))
        output = capture.text(None if bash.target.remote else bash.new_output_file)
        watcher.begin(None)
        with watcher:
            watcher.output("stdout", output.encode())
    notes, seconds = [*filter(None, [outcome.note, masks.note()])], time.monotonic() - started
    result = Result(call_id, outcome.status, outcome.exit_code, output, "", bash.cwd, notes, seconds=seconds)
    result.advice += masks.advice()
    return result


def run_quietly(context: GateContext, cmd: str, wall: Wall | None) -> str | None:
    """Stdout, or None unless the command succeeds soon. The shell's state stays as it was."""
    bash, state = context.bash, context.bash.state
    ran = bash.run(cmd, timeout=_LOOK_SECONDS, wall=wall, cancel=context.cancel, masks=context.masker)
    bash.state = state
    return ran.stdout if ran.exit_code == 0 else None


def run_as_user(context: GateContext, cmd: str, judgement: Judgement, watcher: Watcher) -> Completed:
    """Nobody is asked, so it runs without what confined commands have left in the shell to steer it."""
    bash, whole = context.bash, context.bash.state

    def run() -> Completed:
        room = context.settings.max_output or DEFAULT_OUTPUT_BYTES
        with _knowing_earlier_jobs(cmd, bash) as text:
            return bash.run(
                text, watcher=watcher, cancel=context.cancel, masks=context.masker, output_bytes=room
            )

    is_harmless = judgement.only_reads and not judgement.altered
    if is_harmless or not (withheld := unvouched.affecting(cmd, whole)):
        return run()
    context.emit(Notice(f"This runs without what sandboxed commands set: {', '.join(withheld)}.", True))
    bash.state = before = unvouched.without(withheld, whole, bash.environment)
    try:
        return run()
    finally:
        bash.state = unvouched.put_back(whole, before, bash.state)
