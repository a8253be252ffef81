"""A confined command's time, through the whole gate, against plain bash's."""

import statistics
from collections.abc import Callable
from pathlib import Path

from bash_agent.errors import AgentError
from benchmarks.chores.chore import Chore
from benchmarks.chores.stage import staged
from benchmarks.harness import row
from benchmarks.work.driver import Step
from benchmarks.work.index import INSTALL_PYTEST, offer_pytest, write
from benchmarks.work.projects import repository
from benchmarks.work.run import How, drive

AIMS = {"auto": 1.1, "draft": 1.2}
_C_FILES, _TEST_FILES = 80, 140
_HEADERS = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string", "math", "unistd"))
_FUNCTION = """
double f{file}_{number}(const char *text, int n) {{
    double sum = 0;
    char *copy = strdup(text);
    for (char *word = strtok(copy, " "); word; word = strtok(NULL, " "))
        for (int i = 0; i < n; i++) sum += sqrt(atof(word) * i + {number});
    free(copy);
    return printf("%f\\n", sum) + sum;
}}
"""
_TESTS = """\
import json

import pytest


@pytest.mark.parametrize("size", range(40))
def test_sorting(size):
    rows = [{"id": number * 7919 % 1009} for number in range(size * 20)]
    assert len(sorted(json.loads(json.dumps(rows)), key=lambda row: row["id"])) == size * 20


@pytest.mark.parametrize("size", range(5))
def test_saving(tmp_path, size):
    (tmp_path / "saved").write_text("x" * size)
    assert (tmp_path / "saved").read_text() == "x" * size
"""


def _c_project(root: Path) -> None:
    files = {
        f"part{file}.c": _HEADERS + "".join(_FUNCTION.format(file=file, number=n) for n in range(8))
        for file in range(_C_FILES)
    }
    rules = "CFLAGS = -O2\napp: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^ -lm\n"
    main = "int main(void) { return 0; }\n"
    repository(root, {**files, "main.c": main, "Makefile": rules, ".gitignore": "*.o\n/app\n"})


def _python_project(root: Path) -> None:
    offer_pytest(root.parent)
    files = {f"tests/test_{number}.py": _TESTS for number in range(_TEST_FILES)}
    repository(root, {**files, ".gitignore": ".venv/\n__pycache__/\n"})


WORK: dict[str, tuple[Callable[[Path], None], str, str]] = {
    "make and gcc": (_c_project, "true", "make -B"),
    "pytest": (_python_project, INSTALL_PYTEST, ".venv/bin/pytest -q"),
    "nothing": (_c_project, "true", "sh -c :"),
}


def _pairs(work: str, rounds: int, mode: str) -> list[tuple[Step, Step]]:
    """Bare and confined, which take turns to go first. The first pair pays for starting the sandbox."""
    fixture, preparation, cmd = WORK[work]
    turns: list[tuple[How, How]] = [("bare", "gated"), ("gated", "bare")]
    order = [how for number in range(rounds + 1) for how in turns[number % 2]]
    with staged(Chore(work, fixture, [], [])) as stage:
        write(stage.home, {"work/.env": "TOKEN=not-real\n"})  # with a secret to hide, every open is watched
        steps = drive(stage, mode, [("bare", preparation), *((how, cmd) for how in order)])
    for step in steps:
        if step.exit_code != 0 or step.questions:
            raise AgentError(f"{step.cmd} did not simply run: {step.questions or step.output}")
    bare, gated = ([s for how, s in zip(order, steps[1:], strict=True) if how == kind] for kind in turns[0])
    return list(zip(bare, gated, strict=True))


def report(rounds: int, mode: str) -> None:
    for work in ("make and gcc", "pytest"):
        _, *pairs = _pairs(work, rounds, mode)
        ratios = [gated.seconds / bare.seconds for bare, gated in pairs]
        bare_seconds = statistics.median(bare.seconds for bare, _ in pairs)
        row(work, f"{bare_seconds:.1f} s bare", statistics.median(ratios), aim=AIMS[mode])
        row("  least and most", f"{min(ratios):.2f}-{max(ratios):.2f}x")
    first, *added = (1000 * (gated.seconds - bare.seconds) for bare, gated in _pairs("nothing", 30, mode))
    row("added to each command", f"{statistics.median(added):.0f} ms")
    row("added to a conversation's first", f"{first:.0f} ms")
