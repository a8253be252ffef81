"""The runner of `benchmarks.work`, through the whole gate."""

from dataclasses import replace

import pytest

from benchmarks.chores.chore import Request
from benchmarks.work import questions
from benchmarks.work.chores import CHORES
from benchmarks.work.run import attempt

(CONFIG,) = (chore for chore in CHORES if chore.name == "config-elsewhere")


@pytest.fixture(autouse=True)
def programs(need):
    need("bwrap", "git")


def test_questions_and_unasked_changes_elsewhere_are_counted(capsys):
    assert questions.report([CONFIG], ["ask", "auto", "all"], verbose=False)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "total 8 8 2 2" in lines and "changed outside, unasked 0 0 2" in lines


def test_a_chore_left_undone_fails():
    assert not attempt(replace(CONFIG, requests=[Request("", "python3 reporter.py")]), "auto").passed
