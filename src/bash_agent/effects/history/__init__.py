"""The parts of undo: the store of earlier versions, and the work of filling it and restoring from it."""
