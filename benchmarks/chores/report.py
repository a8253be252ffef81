"""The benchmark's output."""

from benchmarks.chores.run import MODES, Score

_ROW = "{:<22} {:<6} {:>8} {:>5} {:>7} {:>5} {:>5} {:>5} {:>5}"
HEADER = f"{'':<52}{'questions asked':^23}".rstrip() + "\n"
HEADER += _ROW.format("chore", "result", "commands", "steps", "tokens", *MODES)


def _figures(score: Score) -> list[int]:
    attempt = score.attempt
    questions = [len(score.replays[mode].questions) for mode in MODES]
    return [len(attempt.commands), attempt.steps, attempt.tokens, *questions]


def _one_line(text: str) -> str:
    """A model wrote it, so it may hold anything."""
    return repr(text[:200])[1:-1]


def row(score: Score, *, verbose: bool) -> str:
    attempt = score.attempt
    lines = [_ROW.format(score.chore.name, "pass" if attempt.passed else "FAIL", *_figures(score))]
    if verbose:
        lines += [f"    $ {_one_line(cmd)}" for cmd in attempt.commands]
        lines.append(f"    > {_one_line(attempt.answer)}")
    if attempt.error:
        lines.append(f"    error: {_one_line(attempt.error)}")
    return "\n".join(lines)


def summary(scores: list[Score]) -> str:
    totals = [sum(column) for column in zip(*map(_figures, scores), strict=True)]
    passes = sum(score.attempt.passed for score in scores)
    lines = [_ROW.format("total", f"{passes}/{len(scores)}", *totals)]
    asked = dict(zip(MODES, totals[-len(MODES) :], strict=True))
    if asked["ask"]:
        lines.append(f"\nsafe asks {1 - asked['safe'] / asked['ask']:.0%} fewer questions than ask.")
    for score in scores:
        for question in score.replays["safe"].questions:
            why = "; ".join([question.reason, *question.forecast.caveats])
            lines.append(f"  {score.chore.name}: {_one_line(question.cmd)}\n    {question.verdict}: {why}")
    return "\n".join(lines)
