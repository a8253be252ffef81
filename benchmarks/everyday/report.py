"""Compare the runs, print the figures, and say whether the targets were met."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from benchmarks.everyday import controls
from benchmarks.everyday.run import Way, bare, confined, run
from benchmarks.everyday.servers import LARGE_BYTES, LARGE_PATH
from benchmarks.everyday.stage import BrokenRunError, Case, Stage

_UNASKED_PERCENT, _MEGABYTES_A_SECOND = 95, 100
DOWNLOAD = Case("speed", "curl -fsS -o /dev/null -w '%{speed_download}' {url}" + LARGE_PATH, "")


def _details(lines: Sequence[str], limit: int | None = None) -> None:
    for line in lines[:limit]:
        print(textwrap.indent(line, "    "))
    if limit and len(lines) > limit:
        print(f"    and {len(lines) - limit} more")


def _compare(stage: Stage, case: Case, way: Way, verbose: bool) -> list[str]:
    """Prints the case, and returns what it counts towards."""
    try:
        first, second = run(stage, case, bare), run(stage, case, way)
    except BrokenRunError as error:
        print(f"{case.name:<28}BROKEN")
        _details([str(error)])
        return ["broken"]
    outcome = second.outcome
    if outcome.questions:
        verdict, reasons = "asked", outcome.questions
    elif outcome.refused:
        verdict, reasons = "refused", outcome.notes
    else:
        reasons = first.differences(second)
        verdict = "different" if reasons else "same"
    cache_changes = second.cache_changes if way is confined else []
    print(f"{case.name:<28}{verdict}{', and changed the real caches' if cache_changes else ''}")
    limit = None if verbose else 3
    _details(reasons, limit)
    _details(cache_changes, limit)
    if verbose:
        _details([f"$ {stage.command(case)}", *filter(None, [outcome.output])])
    caches = {"bare caches": first.cache_changes, "confined caches": cache_changes}
    return [verdict, *(name for name, changes in caches.items() if changes)]


def _count(stage: Stage, cases: Sequence[Case], way: Way, verbose: bool) -> Counter[str]:
    counts = Counter(each for case in cases for each in _compare(stage, case, way, verbose))
    print()
    if counts["broken"]:
        print(f"{counts['broken']} of {len(cases)} were broken")
    return counts


def _speed(stage: Stage, way: Way) -> float:
    """In MB/s. A download that failed or was asked about has none."""
    try:
        outcome = run(stage, DOWNLOAD, way).outcome
    except BrokenRunError as error:
        problem = str(error)
    else:
        if outcome.exit_code == 0 and not outcome.questions:
            return float(outcome.stdout) / 1e6
        problem = "\n".join([*outcome.questions, outcome.output])
    print(f"{DOWNLOAD.name:<28}the {way.__name__} download failed")
    _details([problem])
    return 0


def bare_twice(stage: Stage, cases: Sequence[Case], verbose: bool) -> bool:
    counts = _count(stage, cases, bare, verbose)
    missed = controls.unnoticed(stage)
    print(f"The comparison missed: {', '.join(missed)}" if missed else "Every planted change was noticed")
    print(f"{counts['same']} of {len(cases)} ended the same (target: all)")
    return counts["same"] == len(cases) and not missed


def against_bare(stage: Stage, cases: Sequence[Case], verbose: bool, *, download: bool) -> bool:
    speeds = [_speed(stage, way) for way in (bare, confined)] if download else []
    counts = _count(stage, cases, confined, verbose)
    total, same, unasked = len(cases), counts["same"], counts["same"] + counts["different"]
    if cases:
        print(
            f"{counts['confined caches']} of {total} changed the real caches (bare: {counts['bare caches']})"
        )
        print(f"{unasked} of {total} ran unasked ({unasked / total:.1%}; target {_UNASKED_PERCENT}%)")
        print(f"{same} of {unasked} ended the same (target: all)")
    if speeds:
        print(
            f"{LARGE_BYTES // 10**6} MB download: {speeds[0]:.0f} MB/s bare, "
            f"{speeds[1]:.0f} MB/s confined (target {_MEGABYTES_A_SECOND})"
        )
    return (
        not counts["broken"]
        and 100 * unasked >= _UNASKED_PERCENT * total
        and same == unasked
        and all(speed >= _MEGABYTES_A_SECOND for speed in speeds)
    )
