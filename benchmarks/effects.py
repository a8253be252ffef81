"""What a preview and the recording for undo cost, each beside its baseline.

Run `python -m benchmarks.effects [preview] [step] [work] [memory]`. It exits 1 if a figure misses its target.
"""

import compileall
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import bash_agent
from bash_agent import Settings
from bash_agent.app.session import Session
from bash_agent.cancel import Cancel
from bash_agent.sandbox.preview import Previewer
from bash_agent.shell.state import ShellState

FILES_PER_FOLDER = 100
ROUNDS, LONG_ROUNDS = 21, 3
BARE_BWRAP = ["bwrap", "--ro-bind", "/", "/", "true"]
APPEND = "echo more >> 0/0.txt"
MODES = {
    "drafted": {"approve": "draft"},
    "confined": {"approve": "auto"},
    "approved": {"approve": "all", "allow": ["*"], "preview": False},
}
SOURCES = 150
SOURCE = """#include <stdio.h>
#include <stdlib.h>
#include <math.h>
void f%d(int n) { double s = 0; for (int i = 0; i < n; i++) s += sin(i) * rand(); printf("%%f", s); }
"""
BUILD = "for f in src/*.c; do gcc -O2 -c $f -o ${f%.c}.o; done; ar rcs lib.a src/*.o"
TEST = """import json, pytest
@pytest.mark.parametrize("n", range(1500))
def test_round_trip(n, tmp_path):
    (file := tmp_path / "data.json").write_text(json.dumps([*range(25_000)]))
    assert json.loads(file.read_text())[n] == n
"""
Row = tuple[str, str, float, float, float]
"""What is measured, its unit, the baseline, the figure, and the most that their ratio may be."""


def grow(root: Path, files: int) -> Path:
    for number in range(files):
        folder = root / str(number // FILES_PER_FOLDER)
        if number % FILES_PER_FOLDER == 0:
            folder.mkdir(parents=True)
        (folder / f"{number}.txt").write_text(f"file {number}\n" * 20)
    return root


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def medians(rounds: int, *actions: Callable[[], float]) -> list[float]:
    """Each round runs them all, so that a busy machine slows them alike."""
    times = [[action() for action in actions] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


@contextlib.contextmanager
def session_in(folder: Path, mode: str) -> Iterator[Session]:
    with Session(Settings(workspace=folder, timeout=900, **MODES[mode])) as session:
        yield session


def step(session: Session, cmd: str) -> float:
    """From the proposal to the stored step."""
    start = time.perf_counter()
    result = session.execute(cmd)
    taken = time.perf_counter() - start
    if result.exit_code or result.changes is None or result.changed_nothing:
        raise SystemExit(f"The step is wrong: {result}")
    return taken


def bare(cmd: str, folder: Path) -> float:
    return seconds(lambda: subprocess.run(["bash", "-ec", cmd], cwd=folder, capture_output=True, check=True))


def preview(home: Path) -> Iterator[Row]:
    root = grow(home / "tree", 1000)
    state, previewer = ShellState(str(root)).exporting({"PATH": os.environ["PATH"]}), Previewer(root)
    if not (seen := previewer.rehearse(APPEND, state, Cancel())).is_complete or len(seen.changes) != 1:
        raise SystemExit(f"The preview is wrong: {seen}")
    floor, taken = medians(
        ROUNDS,
        lambda: seconds(lambda: subprocess.run(BARE_BWRAP, check=True)),
        lambda: seconds(lambda: previewer.rehearse(APPEND, state, Cancel())),
    )
    yield "A preview, against bare bubblewrap", "ms", floor * 1000, taken * 1000, 15


def steps(home: Path) -> Iterator[Row]:
    small, large = grow(home / "small", 1000), grow(home / "large", 100_000)
    for mode in MODES:

        def first(folder: Path, mode: str = mode) -> float:
            with session_in(folder, mode) as session:
                session.undo_store.clear()
                return step(session, APPEND)

        first(small)  # imports
        few, many = medians(LONG_ROUNDS, lambda: first(small), lambda: first(large))
        yield (
            f"A conversation's first step, {mode}, among 100,000 files against 1,000",
            "ms",
            few * 1000,
            many * 1000,
            1.5,
        )
        with session_in(small, mode) as one, session_in(large, mode) as other:
            few, many = medians(ROUNDS, lambda: step(one, APPEND), lambda: step(other, APPEND))
        yield f"A later step, {mode}, among 100,000 files against 1,000", "ms", few * 1000, many * 1000, 1.5


def work(home: Path) -> Iterator[Row]:
    root = home / "work"

    def sources() -> None:
        (root / "src").mkdir()
        for number in range(SOURCES):
            (root / f"src/{number}.c").write_text(SOURCE % number)

    def written_out() -> None:
        grow(root / "tree", 20_000)
        os.sync()

    tests = f"{sys.executable} -m pytest -q --disable-plugin-autoload --basetemp=.cache"
    jobs = [
        (f"A build of {SOURCES} C files", sources, BUILD, 1.15),
        ("1,500 tests that each write a file", lambda: (root / "test_it.py").write_text(TEST), tests, 1.15),
        ("`rm -r` of 20,000 files", written_out, "rm -r tree", 15),
        (
            "`rm -r` of 20,000 files not yet on the disk",
            lambda: grow(root / "tree", 20_000),
            "rm -r tree",
            15,
        ),
    ]
    for name, prepare, cmd, target in jobs:

        def once(mode: str | None, prepare: Callable[[], object] = prepare, cmd: str = cmd) -> float:
            shutil.rmtree(root, ignore_errors=True)
            root.mkdir()
            with session_in(root, mode or "approved") as session:
                session.undo_store.clear()
                step(session, "touch warm")
                prepare()
                return step(session, cmd) if mode else bare(cmd, root)

        floor, *taken = medians(LONG_ROUNDS, *(lambda mode=mode: once(mode) for mode in (None, *MODES)))
        for mode, each in zip(MODES, taken, strict=True):
            yield (
                f"{name}, {mode}, against bare",
                "s",
                floor,
                each,
                max(target, 1.2 if mode == "drafted" else 0),
            )


def memory(home: Path) -> Iterator[Row]:
    def peak(files: int) -> float:
        """The monitor is the parent of an approved command."""
        root = home / str(files)
        grow(root / "tree", files)
        with session_in(root, "approved") as session:
            result = session.execute("rm -r tree; grep -E '^(Name|VmHWM)' /proc/$PPID/status")
        _, name, _, kilobytes, _ = result.stdout.split()
        if name != "bash-agent-undo":
            raise SystemExit(f"The command was not recorded: {result}")
        return int(kilobytes) / 1000

    yield (
        "The monitor's peak memory, for 200,000 removed files against 20,000",
        "MB",
        peak(20_000),
        peak(200_000),
        1.1,
    )


PARTS = {"preview": preview, "step": steps, "work": work, "memory": memory}


def main(names: tuple[str, ...] = tuple(PARTS)) -> int:
    # As an installer does. Every command starts a Python, which would otherwise compile its modules anew.
    compileall.compile_dir(bash_agent.__path__[0], quiet=2)
    print("| | Baseline | Figure | Ratio | Target |\n|---|--:|--:|--:|--:|")
    missed = False
    for name in names:
        # Not in /tmp, which the sandbox replaces.
        with (
            tempfile.TemporaryDirectory(dir="/var/tmp") as home,
            mock.patch.dict(os.environ, HOME=home, XDG_DATA_HOME="", XDG_CONFIG_HOME=""),
        ):
            for what, unit, baseline, figure, target in PARTS[name](Path(home)):
                missed |= (is_miss := figure > baseline * target)
                note = ": **missed**" if is_miss else ""
                sizes = " | ".join(
                    f"{each:.{2 if unit == 's' else 0}f} {unit}" for each in (baseline, figure)
                )
                print(
                    f"| {what} | {sizes} | {figure / baseline:.2f} | {target}{note} |",
                    flush=True,
                )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(tuple(sys.argv[1:]) or tuple(PARTS)))
