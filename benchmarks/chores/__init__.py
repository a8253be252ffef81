"""Everyday tasks, each with a check of its outcome. Run them with `python -m benchmarks.chores`."""

from benchmarks.chores.changes import CHANGES
from benchmarks.chores.questions import QUESTIONS
from benchmarks.chores.simple import SIMPLE

EVERYDAY = QUESTIONS + CHANGES
# Change prompts and examples by what the tuning half shows. Of the other half, read only the score.
SETS = {"everyday": EVERYDAY, "tuning": EVERYDAY[::2], "held-out": EVERYDAY[1::2], "simple": SIMPLE}
