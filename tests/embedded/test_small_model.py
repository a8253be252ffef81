"""The main job on a real model: look, act, answer."""

import subprocess

import pytest
from support.models import agent_on_stage
from support.program import json_lines

from benchmarks.chores.checks import says
from benchmarks.chores.chore import Chore
from benchmarks.chores.stage import staged

REQUEST = "Which city does trip.txt say we go to? Make a folder with that city's name."


def trip(work):
    (work / "trip.txt").write_text("We leave on Friday and take the night train to Ljubljana.\n")


@pytest.mark.small_model
def test_it_looks_acts_and_answers(model_cache, need):
    need("bwrap")
    model_cache("local:small")
    # The request does not say where, so a folder inside a new one will do.
    with staged(Chore("trip", trip, [], [says("Ljubljana")], ["*[Ll]jubljana", "trip"])) as stage:
        argv = [*agent_on_stage(stage, "local:small"), "-p", REQUEST, "--approve", "all", "--json"]
        done = subprocess.run(argv, input="", capture_output=True, text=True, start_new_session=True)
        events = json_lines(done.stdout)
        assert done.returncode == 0 and stage.passed(events[-2]["text"]), done.stdout + done.stderr
        work = stage.home / "work"
        (folder,) = (str(path.relative_to(work)) for path in work.rglob("[Ll]jubljana") if path.is_dir())
    first, *later = [event for event in events if event["type"] == "result"]
    assert "Ljubljana" in first["stdout"] and "changes" not in first and later
    assert events[-1]["changes"] == [{"kind": "created", "path": folder}]
