"""What a preview and undo's bookkeeping cost for a one-file change, against bare bwrap and find.

Run `python -m benchmarks.effects [--cpu] [FILES ...]`. It exits 1 if a figure misses its target.
`--cpu` counts CPU time, for a busy machine. It may miss some of a preview's processes.
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import bash_agent
from bash_agent.cancel import Cancel
from bash_agent.effects.preview import Previewer
from bash_agent.effects.undo import UndoStore
from bash_agent.shell.state import ShellState
from benchmarks.harness import cpu_seconds

SIZES = (1_000, 10_000, 100_000)
FILES_PER_FOLDER = 100
ROUNDS = 21
FIRST_ROUNDS = 3
PREVIEW_TARGET, UNDO_TARGET, FIRST_TARGET = 15, 4, 10
BARE_BWRAP = ["bwrap", "--ro-bind", "/", "/", "true"]
CMD = "echo more >> 0/0.txt"
BY_CPU = "--cpu" in sys.argv
clock = cpu_seconds if BY_CPU else time.perf_counter


def grow(root: Path, files: int) -> None:
    for number in range(files):
        folder = root / str(number // FILES_PER_FOLDER)
        if number % FILES_PER_FOLDER == 0:
            folder.mkdir(parents=True)
        (folder / f"{number}.txt").write_text(f"file {number}\n" * 20)


def seconds(action: Callable[[], object]) -> float:
    start = clock()
    action()
    return clock() - start


def measure(root: Path) -> dict[str, float]:
    """Medians of rounds that each run all four, so that a busy machine slows them alike."""
    state = ShellState(str(root)).exporting({"PATH": os.environ["PATH"]})
    previewer, store, cancel = Previewer(root), UndoStore(root), Cancel()
    tree_bytes = sum(file.stat().st_size for file in root.glob("*/*"))
    preview = previewer.rehearse(CMD, state, cancel)
    if not preview.complete or len(preview.changes) != 1:
        raise SystemExit(f"The preview is wrong: {preview}")

    def record() -> None:
        plan = store.plan(str(root), preview, cancel)
        with store.record(CMD, plan, cancel) as recording, open(root / "0/0.txt", "a") as file:
            file.write("more\n")
        if len(recording.changes) != 1:
            raise SystemExit(f"The recording is wrong: {recording}")

    def run(*argv: str) -> None:
        subprocess.run(argv, stdout=subprocess.DEVNULL, check=True)

    def resting_size() -> int:
        """Closing the store folds its journal into it."""
        nonlocal store
        store = UndoStore(root)
        return store.size()

    def first_step(*, early: bool) -> float:
        """With `early`, the model has thought for as long as the snapshot takes."""
        store.clear()
        if early:
            store.snapshot_early(str(root), cancel)
        taken = seconds(record)
        if store.size() < tree_bytes:
            raise SystemExit("The scan ran out of time, so the snapshot is partial. Use a quieter machine.")
        return taken

    firsts = {
        name: statistics.median(first_step(early=name == "early") for _ in range(FIRST_ROUNDS))
        for name in ("first", "early")
    }
    record()  # files younger than a clock tick are read a second time
    size = resting_size()
    actions: dict[str, Callable[[], object]] = {
        "bwrap": lambda: run(*BARE_BWRAP),
        "preview": lambda: previewer.rehearse(CMD, state, cancel),
        "find": lambda: run("find", str(root), "-printf", "%s %T@"),
        "undo": record,
    }
    rounds = [{name: seconds(action) for name, action in actions.items()} for _ in range(ROUNDS)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in actions}
    return medians | firsts | {"growth": (resting_size() - size) / ROUNDS}


def main(sizes: tuple[int, ...] = SIZES) -> int:
    # As an installer does. Every rehearsal starts a Python, which would otherwise compile its modules anew.
    compileall.compile_dir(bash_agent.__path__[0], quiet=2)
    undo_columns = "Step | Ratio | First step | Ratio | After an early snapshot | Stored per step"
    print(f"| Files | bwrap | Preview | Ratio | find | {undo_columns} |")
    print("|--:" * 11 + "|")
    missed = False
    for files in sizes:
        with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, HOME=home, XDG_DATA_HOME=""):
            grow(root := Path(home, "tree"), files)
            figures = measure(root)
        preview, undo = figures["preview"] / figures["bwrap"], figures["undo"] / figures["find"]
        first = figures["first"] / figures["find"]
        missed |= preview > PREVIEW_TARGET or undo > UNDO_TARGET or first > FIRST_TARGET
        ms = {name: f"{value * 1000:.1f} ms" for name, value in figures.items()}
        print(
            f"| {files:,} | {ms['bwrap']} | {ms['preview']} | {preview:.1f} | {ms['find']} | {ms['undo']} "
            f"| {undo:.1f} | {ms['first']} | {first:.1f} | {ms['early']} "
            f"| {figures['growth'] / 1000:.1f} kB |"
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(tuple(int(word) for word in sys.argv[1:] if word != "--cpu") or SIZES))
