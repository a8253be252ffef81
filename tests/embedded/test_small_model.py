"""The main job on a real model: look, act, answer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.program import PROGRAM, json_lines

import bash_agent
from bash_agent import paths
from bash_agent.cancel import Cancel
from bash_agent.model.embedded.catalog import MODELS
from bash_agent.model.embedded.server import start
from benchmarks.chores.checks import says
from benchmarks.chores.chore import Chore
from benchmarks.chores.stage import staged

REQUEST = "Which city does trip.txt say we go to? Make a folder with that city's name."


def trip(work):
    (work / "trip.txt").write_text("We leave on Friday and take the night train to Ljubljana.\n")


def test_it_looks_acts_and_answers(model_cache, need):
    need("bwrap")
    if not MODELS["local:small"].gguf.exists():
        if not os.environ.get("CI"):
            pytest.skip("a download of 2 to 6 GB; run bash-agent --model local:small once to get it")
        start("local:small", context_window=None, progress=lambda *_: None, cancel=Cancel()).close()
    cache = str(paths.cache_dir())
    with staged(Chore("trip", trip, [], [says("Ljubljana")], ["[Ll]jubljana"])) as stage:
        walls = stage.walls(
            sys.prefix, Path(bash_agent.__file__).parents[1], MODELS["local:small"].gguf.resolve()
        )
        walls += [
            "--unshare-net",
            "--bind",
            cache,
            cache,
            "--setenv",
            "XDG_CACHE_HOME",
            os.path.dirname(cache),
        ]
        options = ["--model", "local:small", "--approve", "all", "--sandbox", "--json"]
        done = subprocess.run(
            [*walls, PROGRAM, "-p", REQUEST, *options], input="", capture_output=True, text=True
        )
        events = json_lines(done.stdout)
        assert done.returncode == 0 and stage.passed(events[-2]["text"]), done.stdout + done.stderr
        (folder,) = (path.name for path in (stage.home / "work").iterdir() if path.is_dir())
    first, *later = [event for event in events if event["type"] == "result"]
    assert "Ljubljana" in first["stdout"] and "changes" not in first and later
    assert folder.lower() == "ljubljana" and events[-1]["changes"] == [{"kind": "created", "path": folder}]
