"""Taking back what a command did to files, with or without a sandbox.

`store` is the way in. Recording is `coverage` (what can be promised), `recorder` and `attribution`. Taking
back is `selection`, `reversal`, `triage` (what to do with each path) and `restore`.
"""

from bash_agent.effects.undo.attribution import Witnessed
from bash_agent.effects.undo.coverage import OUTSIDE, Plan
from bash_agent.effects.undo.database import UndoDiskFull, UndoError
from bash_agent.effects.undo.recorder import Recording
from bash_agent.effects.undo.reversal import Outcome, StepName
from bash_agent.effects.undo.selection import Selection
from bash_agent.effects.undo.store import Step, UndoStore, workspace_near

__all__ = [
    "OUTSIDE",
    "Outcome",
    "Plan",
    "Recording",
    "Selection",
    "Step",
    "StepName",
    "UndoDiskFull",
    "UndoError",
    "UndoStore",
    "Witnessed",
    "workspace_near",
]
