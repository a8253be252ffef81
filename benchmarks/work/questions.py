"""How many questions each mode asks."""

from collections.abc import Sequence

from benchmarks.chores.chore import Chore
from benchmarks.work.run import Attempt, attempt

MODES = ("ask", "reads", "safe", "draft", "auto", "all")


def _row(name: str, *cells: object) -> None:
    print(f"{name:<24}", *(f"{cell:>8}" for cell in cells), flush=True)


def _transcript(done: Attempt) -> None:
    for step in done.steps:
        print(f"    $ {step.cmd[:100]!r}", *(f"      ? {each}" for each in step.questions), sep="\n")
        print(f"      exit {step.exit_code}, {step.seconds:.1f} s: {step.output[-300:]!r} {step.notes}")


def report(chores: Sequence[Chore], modes: Sequence[str], *, verbose: bool) -> bool:
    """Whether every chore got done."""
    _row("chore", "commands", *modes)
    columns: dict[str, list[Attempt]] = {mode: [] for mode in modes}
    for chore in chores:
        row = [attempt(chore, mode) for mode in modes]
        _row(chore.name, len(row[0].steps), *(f"{'FAIL ' * (not d.passed)}{d.questions}" for d in row))
        for mode, done in zip(modes, row, strict=True):
            columns[mode].append(done)
            if verbose:
                print(f"  under {mode}:")
                _transcript(done)
    asked = {mode: sum(done.questions for done in column) for mode, column in columns.items()}
    _row("total", sum(len(done.steps) for done in columns[modes[0]]), *asked.values())
    escapes = {mode: [path for done in column for path in done.escapes] for mode, column in columns.items()}
    _row("changed outside, unasked", "", *map(len, escapes.values()))
    if asked.get("ask") and "auto" in asked:
        print(f"\nauto asks {asked['auto'] / asked['ask']:.1%} of what ask does (aim: at most 10%).")
    for step in (step for mode in ("draft", "auto") for done in columns.get(mode, ()) for step in done.steps):
        for question in step.questions:
            print(f"  {step.cmd[:100]!r}\n    {question}")
    for mode, paths in escapes.items():
        if paths:
            print(f"\nChanged outside the workspace, unasked, under {mode}: {', '.join(paths[:10])}")
    return all(done.passed for column in columns.values() for done in column)
