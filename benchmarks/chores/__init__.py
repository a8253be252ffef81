"""Everyday tasks, each with a check of its outcome. Run them with `python -m benchmarks.chores`."""

from benchmarks.chores.changes import CHANGES
from benchmarks.chores.questions import QUESTIONS
from benchmarks.chores.simple import SIMPLE

SETS = {"everyday": QUESTIONS + CHANGES, "simple": SIMPLE}
