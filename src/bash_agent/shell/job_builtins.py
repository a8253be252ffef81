"""`wait`, `kill` and `jobs` as functions that also know the jobs of earlier commands.

Each command runs in a fresh bash, whose builtins know only its own jobs. Once it has started one, `%N`
and a bare `wait` or `jobs` mean those.
"""

import shlex
from collections.abc import Iterator, Sequence

from bash_agent.shell.jobs import Job

MARK = "__ba_job"
"""Each function's source has it."""
_MOST_ENDED = 50
_Running = dict[Job, dict[int, int]]
"""Each running job with its `processes`, which take a scan of /proc."""

# `__ba_job WORD` sets the file with the exit code of the job that WORD names, and the PIDs to signal.
_WAIT = r"""wait() {
    builtin local __ba_word __ba_file __ba_pids __ba_code=0;
    [[ ${!:+own} || $* != -n ]] || builtin set -- -n AWAITED;
    if [[ ${1-} = -n ]] && __ba_job "${2-}"; then
        builtin shift;
        while builtin :; do
            for __ba_word; do __ba_job "$__ba_word" && [[ -s $__ba_file ]] && builtin break 2; done;
            builtin command -p sleep 0.1;
        done;
        builtin set -- "$__ba_word";
    elif [[ $# = 0 && ! ${!:+own} ]]; then
        for __ba_word in AWAITED; do wait "$__ba_word" 2>/dev/null || builtin :; done; builtin return 0;
    elif (($# == 0)) || [[ $1 = -* ]]; then
        builtin wait "$@"; builtin return;
    fi;
    for __ba_word; do
        __ba_code=0;
        __ba_job "$__ba_word" || { builtin wait "$__ba_word" || __ba_code=$?; builtin continue; };
        until [[ -s $__ba_file ]]; do builtin command -p sleep 0.1; done;
        IFS= builtin read -r __ba_code <"$__ba_file";
        if [[ $__ba_code = '?' ]]; then
            builtin echo "wait: $__ba_word has ended, but its exit code is not known" >&2; __ba_code=127;
        fi;
    done;
    builtin return "$__ba_code";
}
"""
# A launcher such as npm does not pass on the signal that ends it, so its descendants get that too.
_KILL = r"""kill() {
    builtin local __ba_word __ba_file __ba_pids __ba_code=0 __ba_ends=1 IFS=' ' __ba_signal=;
    case ${1-} in
        -s|-n) __ba_signal="$1 ${2-}"; builtin shift; builtin shift || builtin :;;
        -l|-L|--*) builtin kill "$@"; builtin return;;
        -*) __ba_signal=$1; builtin shift;;
    esac;
    case ${__ba_signal:-TERM} in
        *TERM|*KILL|*INT|*term|*kill|*int|*[-\ ][29]|*[-\ ]15) ;;
        *) __ba_ends=;;
    esac;
    [[ ${1-} != -- ]] || builtin shift;
    (($#)) || { builtin kill; builtin return; };
    for __ba_word; do
        if [[ $__ba_ends || $__ba_word = %* ]] && __ba_job "$__ba_word" && [[ $__ba_pids ]]; then
            builtin kill $__ba_signal $__ba_pids 2>/dev/null && builtin continue;
        fi;
        builtin kill $__ba_signal -- "$__ba_word" || __ba_code=$?;
    done;
    builtin return "$__ba_code";
}
"""
_JOBS = r"""jobs() {
    builtin local __ba_job_words=${!:+own}$*;
    case $__ba_job_words in
        *[!lpr\ -]*) builtin jobs "$@";;
        *p*) builtin printf %%s %s;;
        *l*) builtin printf %%s %s;;
        *) builtin printf %%s %s;;
    esac;
}
"""


def functions(jobs: Sequence[Job]) -> dict[str, str]:
    """By name, as in `ShellState.functions`."""
    running = {job: job.processes() for job in jobs if job.running}
    known = [job for job in jobs if job in running or (job.pid and job.number > len(jobs) - _MOST_ENDED)]
    cases = "".join(
        f"{'|'.join(words)}) __ba_file={shlex.quote(file)} __ba_pids='{' '.join(map(str, pids))}';; "
        for words, file, pids in _targets(known, running)
    )
    look_up = (
        "__ba_job() { [[ $1 = %* && ${!:+own} ]] && builtin return 1; "
        f"case $1 in {cases}*) builtin return 1;; esac; }}\n"
    )
    awaited = " ".join(f"%{job.number}" for job in running if not job.exit_file().exists())
    return {
        "__ba_job": look_up,
        "wait": _WAIT.replace("AWAITED", awaited),
        "kill": _KILL,
        "jobs": _JOBS % tuple(map(shlex.quote, _listings(running))),
    }


def _targets(jobs: list[Job], running: _Running) -> Iterator[tuple[list[str], str, list[int]]]:
    """The words that name a job or a part of one, its exit file, and its live processes."""
    latest = list(running) or jobs
    for job in reversed(jobs):
        parents = running.get(job, {})
        words, pids = [f"%{job.number}"], list(parents)
        words += ["%", "%%", "%+"] if job is latest[-1] else []
        words += ["%-"] if job is latest[-2:][0] else []
        if len(job.parts) <= 1:
            yield [*words, *map(str, filter(None, {job.pid, *pids[:1]}))], str(job.exit_file()), pids
            continue
        yield words, str(job.exit_file()), pids
        for part in job.parts:
            yield [str(part)], str(job.exit_file(part)), _with_descendants(part, parents)


def _with_descendants(pid: int, parents: dict[int, int]) -> list[int]:
    found = {pid} & parents.keys()
    while more := {child for child, parent in parents.items() if parent in found} - found:
        found |= more
    return sorted(found, key=lambda each: (each != pid, -each))


def _listings(jobs: _Running) -> list[str]:
    """What `jobs -p`, `jobs -l` and `jobs` print."""
    marks = dict(zip((job.number for job in reversed(jobs)), "+-", strict=False))

    def line(job: Job, pid: object) -> str:
        return f"[{job.number}]{marks.get(job.number, ' ')} {pid} {'Running':<24}{job.cmd}\n"

    return [
        "".join(f"{pid}\n" for pids in jobs.values() for pid in pids),
        "".join(line(job, job.pid) for job in jobs),
        "".join(line(job, "") for job in jobs),
    ]
