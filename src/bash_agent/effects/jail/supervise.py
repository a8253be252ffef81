"""Process 1 of a rehearsal: start the command, hold it to its caps, and report how it ended.

The report is a run of records of three NUL-terminated fields, the first of which names the kind.
"""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import _thread
import os
import resource
import time

from bash_agent.effects.jail import calls, landlock, libc, seccomp
from bash_agent.effects.jail.start import DEVICES, WRITABLE_DEVICES, restore_signals
from bash_agent.effects.jail.witness import KEYBOARD_FLAGS, WATCHED, Witness

MEMORY_BYTES = 1 << 30
MAX_PROCESSES = 512
_POLL_SECONDS = 0.02
_JOB_GRACE_SECONDS = 0.05  # process substitutions end just after the shell does
_SCRIPT = 9


def _exceeded_cap() -> str:
    processes = [name for name in os.listdir("/proc") if name.isdigit()]
    if len(processes) > MAX_PROCESSES:
        return "processes"
    pages = 0
    for process in processes:
        try:
            with open(f"/proc/{process}/statm", "rb", buffering=0) as file:
                _, resident, shared, *_ = file.read().split()
            pages += int(resident) - int(shared)
        except (OSError, ValueError):
            continue
    return "memory" if pages * resource.getpagesize() > MEMORY_BYTES else ""


def _wait(shell: int, seconds: float) -> tuple[str, str]:
    deadline = time.monotonic() + seconds
    next_check = time.monotonic() + _POLL_SECONDS
    status = None
    while True:
        if (now := time.monotonic()) >= next_check:
            next_check = now + _POLL_SECONDS
            if cap := _exceeded_cap():
                return cap, ""
        try:
            child, raw_status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return "exit", str(status)
        if child == shell:
            status = os.waitstatus_to_exitcode(raw_status)
            deadline = time.monotonic() + _JOB_GRACE_SECONDS
        elif now >= deadline:  # only after a look at the children: this thread may have been kept waiting
            return "time" if status is None else "jobs", ""
        elif not child:
            _signal.sigtimedwait([_signal.SIGCHLD], _POLL_SECONDS)


def _start_shell(bash: str, script: int) -> int:
    # Polling enforces the caps. These stop what would outrun it.
    for limit, value in (
        (resource.RLIMIT_DATA, 4 * MEMORY_BYTES),
        (resource.RLIMIT_NPROC, 4 * MAX_PROCESSES),
        (resource.RLIMIT_CORE, 1),  # unlike 0, this also keeps a crash from the system's crash handler
    ):
        hard = resource.getrlimit(limit)[1]
        lowest = value if hard == resource.RLIM_INFINITY else min(value, hard)
        resource.setrlimit(limit, (lowest, lowest))
    restore_signals()
    # Not `posix_spawn`, which would keep the witness from answering the child's `execve`.
    if shell := os.fork():
        return shell
    try:
        os.dup2(script, _SCRIPT)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, [])
        os.execve(bash, ["bash", "--norc", "-c", f'builtin eval -- "$(</dev/fd/{_SCRIPT})"', "bash"], {})
    finally:
        os._exit(127)


def main(report: str, script: str, seconds: str, bash: str, workspace: str, *writable: str) -> None:
    os.write(1, b"ready")
    os.read(0, 1)  # the agent takes hold of the upper layers, which would vanish with this process
    os.set_inheritable(int(report), False)
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # process 1 gets only the signals that it handles
    _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGCHLD])
    # These are the real nodes, which root could chmod. bubblewrap cannot leave them usable and read-only.
    for device in DEVICES if os.geteuid() == 0 else ():
        libc.limit_mount(device, libc.READ_ONLY)
    libc.demote_root()
    witness = Witness(int(report), workspace)
    libc.forbid_tracing()
    keyboard, screen = os.open("/dev/null", KEYBOARD_FLAGS), os.open("/dev/null", os.O_WRONLY)

    # The witness starts first, because the limits bind every thread that this one starts later.
    listeners: list[int] = []
    filtered = _thread.allocate_lock()
    filtered.acquire()

    def watch() -> None:
        filtered.acquire()
        calls.serve(listeners[0], witness.answer)

    _thread.start_new_thread(watch, ())
    landlock.restrict([*writable, *WRITABLE_DEVICES])
    listeners.append(seccomp.install(seccomp.EVERY_WALL + WATCHED + seccomp.NO_KEYS))
    filtered.release()

    for source, target in ((keyboard, 0), (screen, 1), (screen, 2)):
        os.dup2(source, target)
    witness.report(*_wait(_start_shell(bash, int(script)), float(seconds)))
    os._exit(0)
