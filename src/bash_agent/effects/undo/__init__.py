"""Taking back what a command did to files, with or without a sandbox.

`store` is the way in. The `recorder` makes a step of the `deeds` in a journal, or, where nothing can be
recorded, of what `scanning` finds. Taking back is `selection`, `reversal`, `triage` (what to do with each
path) and `restore`. All but `terms` is imported on first use, so that it can load during a rehearsal.
"""

import importlib
from typing import TYPE_CHECKING

from bash_agent.effects.undo.terms import OUTSIDE, Plan, Recording, UndoDiskFull, UndoError

if TYPE_CHECKING:
    from bash_agent.effects.undo.reversal import Outcome as Outcome
    from bash_agent.effects.undo.reversal import StepName as StepName
    from bash_agent.effects.undo.selection import Selection as Selection
    from bash_agent.effects.undo.store import Step as Step
    from bash_agent.effects.undo.store import UndoStore as UndoStore
    from bash_agent.effects.undo.store import workspace_near as workspace_near

__all__ = ["OUTSIDE", "Plan", "Recording", "UndoDiskFull", "UndoError"]
_HOMES = {
    "Outcome": "reversal",
    "StepName": "reversal",
    "Selection": "selection",
    "Step": "store",
    "UndoStore": "store",
    "workspace_near": "store",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
