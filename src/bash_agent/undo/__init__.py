"""Taking back what a command did to files, with or without a sandbox.

`store` is the way in. Before a command, `coverage` makes a `plan`. Afterwards the `recorder` makes a step
of what the `journal_reader` finds or, where nothing can be recorded, of what `scanning` finds. Taking back
is `selection`, `reversal`, `triage` (what to do with each path) and `restore`.
"""
