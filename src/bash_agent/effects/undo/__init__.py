"""Taking back what a command did to files, with or without a sandbox."""

from bash_agent.effects.undo.coverage import OUTSIDE, Plan
from bash_agent.effects.undo.database import UndoError
from bash_agent.effects.undo.store import Outcome, Recording, Step, UndoStore

__all__ = ["OUTSIDE", "Outcome", "Plan", "Recording", "Step", "UndoError", "UndoStore"]
