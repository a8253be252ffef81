"""The benchmark's output."""

import statistics

from benchmarks.chores.run import MODES, Score

_ROW = "{:<22} {:<6} {:>8} {:>5} {:>7} {:>7} {:>5} {:>5} {:>5} {:>5}"
HEADER = f"{'':<60}{'questions asked':^23}".rstrip() + "\n"
HEADER += _ROW.format("chore", "result", "commands", "steps", "tokens", "seconds", *MODES)


def _figures(score: Score) -> list[int]:
    attempt = score.attempt
    questions = [len(score.replays[mode].questions) if mode in score.replays else 0 for mode in MODES]
    return [len(attempt.commands), attempt.steps, attempt.tokens, round(attempt.seconds), *questions]


def _one_line(text: str) -> str:
    """A model wrote it, so it may hold anything."""
    return repr(text[:400])[1:-1]


def row(score: Score, *, verbose: bool) -> str:
    attempt = score.attempt
    lines = [_ROW.format(score.chore.name, "pass" if attempt.passed else "FAIL", *_figures(score))]
    if verbose:
        for cmd, output in zip(attempt.commands, attempt.outputs, strict=False):
            lines += [f"    $ {_one_line(cmd)}", f"      {_one_line(output[:100])}"]
        lines.append(f"    > {_one_line(attempt.answer)}")
    if attempt.error:
        lines.append(f"    error: {_one_line(attempt.error)}")
    return "\n".join(lines)


def summary(scores: list[Score]) -> str:
    totals = [sum(column) for column in zip(*map(_figures, scores), strict=True)]
    passes = sum(score.attempt.passed for score in scores)
    lines = [_ROW.format("total", f"{passes}/{len(scores)}", *totals)]
    if median := statistics.median(score.attempt.seconds for score in scores):
        lines.append(f"\nThe median chore took {median:.0f} s.")
    asked = dict(zip(MODES, totals[-len(MODES) :], strict=True))
    if asked["ask"] and "safe" in scores[0].replays:
        lines.append(f"\nsafe asks {1 - asked['safe'] / asked['ask']:.0%} fewer questions than ask.")
        for score in scores:
            for cmd, why in score.replays["safe"].questions:
                lines.append(f"  {score.chore.name}: {_one_line(cmd)}\n    {why}")
    return "\n".join(lines)
